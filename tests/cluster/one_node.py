"""A real one-node Slurm on 127.0.0.1, with its config, key and state in one folder."""

import getpass
import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

LOOPBACK = "127.0.0.1"
MAX_ARRAY_SIZE = 2
CONFIG = """\
ClusterName=test
SlurmctldHost=localhost({address})
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
PlugStackConfig={folder}/plugstack.conf
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
AccountingStorageType=accounting_storage/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MaxArraySize={max_array_size}
ReturnToService=2
NodeName=node NodeHostname=localhost NodeAddr={address} CPUs=2 RealMemory=8000
PartitionName=main Nodes=node Default=YES PriorityTier=1 PreemptMode=REQUEUE
PartitionName=spot Nodes=node PriorityTier=1 PreemptMode=CANCEL
PartitionName=urgent Nodes=node PriorityTier=2 PreemptMode=OFF
"""


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.1)
    return value


def cancel_all():
    slurm("scancel", f"--user={getpass.getuser()}")
    until(lambda: not slurm("squeue", "--noheader"), 60)


@contextmanager
def one_node(folder):
    """SLURM_CONF must name `folder / "slurm.conf"`, so that no command reaches a real cluster."""
    assert os.environ["SLURM_CONF"] == str(folder / "slurm.conf")
    for name in ("state", "spool"):
        (folder / name).mkdir()
    (folder / "plugstack.conf").touch()
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would call on systemd
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "slurm.conf").write_text(
        CONFIG.format(
            folder=folder,
            address=LOOPBACK,
            ports=_free_ports(),
            user=getpass.getuser(),
            max_array_size=MAX_ARRAY_SIZE,
        )
    )
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with ExitStack() as stack:
        munged = ["munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        stack.enter_context(_daemon(folder, [*munged, f"--origin={LOOPBACK}"]))
        until((folder / "munge.socket").exists, 30)
        for command in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "node"]):
            daemon = stack.enter_context(_daemon(folder, command, _loopback_host_name()))
            assert until(lambda daemon=daemon: _listening(daemon), 30) == {LOOPBACK}
        until(lambda: slurm("sinfo", "-h", "-p", "main", "-o", "%t").strip() == "idle", 60)
        stack.callback(cancel_all)
        yield


def _loopback_host_name():
    """The daemons bind to whatever the host's name resolves to, so they may need another name."""
    with suppress(OSError):
        if socket.gethostbyname_ex(socket.gethostname())[2] == [LOOPBACK]:
            return []
    return ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "-"]


def _free_ports():
    with socket.create_server((LOOPBACK, 0)) as one, socket.create_server((LOOPBACK, 0)) as two:
        return one.getsockname()[1], two.getsockname()[1]


def _listening(daemon):
    assert daemon.poll() is None, f"{daemon.args} exited"
    return {c.laddr.ip for c in daemon.net_connections() if c.status == psutil.CONN_LISTEN}


@contextmanager
def _daemon(folder, command, prefix=()):
    log = folder / f"{command[0]}.out"
    with log.open("w") as output:
        daemon = psutil.Popen([*prefix, *command], stdout=output, stderr=output, cwd=folder)
    try:
        yield daemon
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            family = [daemon, *daemon.children(recursive=True)]
            daemon.terminate()
        for survivor in psutil.wait_procs(family, timeout=10)[1]:
            survivor.kill()
        print(log.read_text()[-3000:])
