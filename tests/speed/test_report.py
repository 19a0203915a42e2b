"""`report` as users start it, imports included."""

import subprocess
import sys

import pytest

from tests.reports.fake_runs import write_sweep


@pytest.mark.benchmark(group="report")
@pytest.mark.parametrize(("datasets", "seeds", "slides"), [(1, 1, 100), (3, 5, 1000)])
def test_report_of_twenty_models(benchmark, tmp_path, datasets, seeds, slides):
    write_sweep(tmp_path, datasets=datasets, seeds=seeds, slides=slides)
    command = [sys.executable, "-m", "benchmarks", "report", tmp_path]
    done = benchmark.pedantic(subprocess.run, (command,), {"capture_output": True}, rounds=3)
    assert done.returncode == 0, done.stderr
    assert len(list((tmp_path / "report").glob("figure3-*.svg"))) == datasets
