"""The state of runs on disk. A lock per run lets several commands share a results folder."""

import gc
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

import torch
from filelock import FileLock, Timeout

from benchmarks.console import messages
from benchmarks.sweeps.execution import Workbench, execute
from benchmarks.sweeps.plan import Job
from benchmarks.training.checkpoint import checkpoint_path
from reports.record import HISTORY, OUTPUTS, PREDICTIONS, VALIDATION, RunRecord
from reports.runs import read_record, run_folders
from splits.errors import InputError
from splits.files import write_text
from splits.split_files import write_record

TRACEBACK = "error.txt"


@dataclass(frozen=True)
class Outcome:
    state: Literal["finished", "skipped", "failed", "busy"]
    error: str | None = None


def stored_record(folder: Path) -> RunRecord | None:
    try:
        return read_record(folder)
    except InputError:
        return None


def is_finished(job: Job) -> bool:
    record = stored_record(job.folder)
    results = (job.folder / name for name in (PREDICTIONS, VALIDATION, HISTORY, OUTPUTS))
    return record is not None and record.status == "finished" and all(map(Path.exists, results))


def died_before_saving(job: Job) -> bool:
    """Its last process was killed early, perhaps by this very run taking all the memory."""
    record = stored_record(job.folder)
    running = record is not None and record.status == "running"
    return running and not checkpoint_path(job.folder).exists()


def _lock(job: Job, wait: bool) -> FileLock:
    name = f"{job.record.fingerprint}-{job.record.seed}.lock"
    return FileLock(job.out / ".locks" / name, timeout=-1 if wait else 0, poll_interval=0.5)


def _mark(job: Job, status: str, error: str | None = None) -> None:
    job.record.model_copy(update={"status": status, "error": error}).write(job.folder)


def announce(jobs: Sequence[Job], out: Path) -> None:
    """Record the splits, show runs to come as holes, and make finished ones the latest again."""
    latest: dict[Path, tuple[datetime, str]] = {}
    for folder in run_folders(out):
        if record := stored_record(folder):
            mine = record.requested_at, record.config
            latest[folder.parent] = max(mine, latest.get(folder.parent, mine))
    for dataset in {job.dataset.digest: job.dataset for job in jobs}.values():
        cohort = dataset.cohort
        path = out / "data" / f"{cohort.name}-{dataset.digest[:12]}.split.csv"
        if not path.exists():
            write_record(path, cohort.slides["slide_id"].tolist(), cohort.folds)
    for job in jobs:
        with suppress(Timeout), _lock(job, wait=False):
            if not is_finished(job):
                _mark(job, "pending")
            elif job.folder.parent in latest and latest[job.folder.parent][1] != job.record.config:
                renewed = {"requested_at": job.record.requested_at}
                read_record(job.folder).model_copy(update=renewed).write(job.folder)


def fail(job: Job, error: str) -> Outcome:
    """Record a failure that happened outside `attempt`."""
    with suppress(Timeout, OSError), _lock(job, wait=False):
        if not is_finished(job):
            _mark(job, "failed", error)
    return Outcome("failed", error)


def attempt(job: Job, bench: Workbench, wait: bool = False) -> Outcome:
    """Do the run unless it is done, or, without `wait`, being done by another process."""
    lock = _lock(job, wait)
    try:
        lock.acquire()
    except Timeout:
        return Outcome("busy")
    try:
        return Outcome("skipped") if is_finished(job) else _attempt(job, bench)
    finally:
        lock.release()
        gc.collect()  # networks hold cycles, and the next run needs their memory
        torch.cuda.empty_cache()


def _attempt(job: Job, bench: Workbench) -> Outcome:
    messages.print(f"{job.label}: training on {bench.device} in {job.record.precision}")
    try:
        for folder in (job.folder, checkpoint_path(job.folder).parent):
            for leftover in (*folder.glob(".*.partial"), *folder.glob(".tmp*")):
                leftover.unlink()
        (job.folder / TRACEBACK).unlink(missing_ok=True)
        _mark(job, "running")
        execute(job, bench)
    except KeyboardInterrupt:
        if not is_finished(job):
            _mark(job, "pending")
        raise
    except (Exception, SystemExit) as error:
        known = isinstance(error, InputError)
        cause = str(error) if known else f"{type(error).__name__}: {error}"
        with suppress(OSError):  # the cause may be a full disk
            _mark(job, "failed", cause)
            write_text(job.folder / TRACEBACK, traceback.format_exc())
        return Outcome("failed", cause)
    return Outcome("finished")
