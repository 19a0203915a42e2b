"""The feature loader, and each command as users start it, imports included."""

import itertools
import os
import subprocess
import sys

import pytest
import torch

import benchmarks
from benchmarks.data.demo import demo_table
from benchmarks.features.store import BagStore
from benchmarks.features.survey import survey
from tests.speed import workloads

BAGS = 200


@pytest.fixture(scope="module")
def bag_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    sizes = workloads.log_normal_sizes(BAGS, *workloads.COHORT_BATCHES["panda"][1:])
    for number, size in enumerate(sizes):
        torch.save(torch.randn(size, workloads.FEATURE_DIM), folder / f"{number}.pt")
    os.sync()
    return sorted(folder.iterdir())


def evict_from_page_cache(files):
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@pytest.mark.benchmark(group=f"loader: an epoch of {BAGS} PANDA-like bags")
@pytest.mark.parametrize("source", ["disk", "page cache", "own cache"])
def test_loader(benchmark, bag_files, device, source):
    store = BagStore(survey(bag_files), 10**9 if source == "own cache" else 0, device)

    def epoch():
        return sum(map(len, store.batches([[i] for i in range(BAGS)])))

    setup = (lambda: evict_from_page_cache(bag_files)) if source == "disk" else None
    assert benchmark.pedantic(epoch, setup=setup, rounds=3, warmup_rounds=1) == BAGS


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("results")
    return benchmarks.run(["abmil"], ["demo"], out=out).finished[0]


@pytest.mark.benchmark(group="commands on the demo")
@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "list",
        "check demo",
        "add cohort{fresh} --table {table} --features {features}",
        "run --all --dry-run",
        "run --model abmil --out results{fresh}",
        "run --model abmil --out {out}",
        "tune --model abmil --trials 2 --out results{fresh}",
        "score {run}/predictions.csv --dataset demo",
        "predict {run} {features} --out predictions{fresh}.csv",
    ],
)
def test_command(benchmark, finished_run, tmp_path, command):
    table, fresh = demo_table(), itertools.count()
    places = {"table": table, "features": table.parent / "features"}
    places |= {"run": finished_run, "out": finished_run.parents[3]}

    def start():
        words = [word.format(fresh=next(fresh), **places) for word in command.split()]
        program = [sys.executable, "-m", "benchmarks", *words]
        return subprocess.run(program, cwd=tmp_path, capture_output=True, text=True)

    done = benchmark.pedantic(start, rounds=2)
    assert done.returncode == 0, done.stderr
