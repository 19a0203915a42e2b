import os
import pickle
import time

import pytest

from benchmarks.features import survey as surveying
from benchmarks.features.bag import read_bag
from benchmarks.features.survey import BagInfo, Fault, survey
from tests.benchmarks.features.files import random_bag, write


@pytest.fixture
def reads(monkeypatch):
    """The files read so far. Files count as settled from the moment they are written."""
    seen = []
    monkeypatch.setattr(surveying, "SETTLING_SECONDS", 0)
    monkeypatch.setattr(surveying, "read_bag", lambda path: seen.append(path) or read_bag(path))
    return seen


@pytest.fixture
def paths(tmp_path):
    return [write(tmp_path / f"{n}.npy", random_bag(n + 1, seed=n)) for n in range(3)]


def test_results_keep_order_and_list_every_fault(paths, tmp_path):
    (tmp_path / "link.npy").symlink_to(tmp_path / "gone")
    results = survey([paths[2], tmp_path / "no.pt", paths[0], tmp_path / "link.npy", tmp_path])
    assert [type(result) for result in results] == [BagInfo, Fault, BagInfo, Fault, Fault]
    assert [results[0].patches, results[2].patches] == [3, 1]
    assert "broken link" in results[3].message
    assert pickle.loads(pickle.dumps(results)) == results
    assert survey([]) == []


def test_unchanged_files_are_read_once(paths, reads):
    assert survey(paths[:2]) + survey(paths[2:]) == survey(paths)
    assert reads == paths


def test_rewrite_with_the_same_size_and_time_is_noticed(paths, reads):
    before, status = survey(paths), paths[1].stat()
    time.sleep(0.02)  # One tick of the clock for file times.
    write(paths[1], random_bag(2, seed=9))
    os.utime(paths[1], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [old == new for old, new in zip(before, survey(paths), strict=True)] == [1, 0, 1]
    assert reads == [*paths, paths[1]]


def test_files_just_written_are_not_remembered(paths, reads, monkeypatch):
    monkeypatch.setattr(surveying, "SETTLING_SECONDS", 3600)
    assert survey(paths) == survey(paths)
    assert reads == paths * 2


def test_lock_counts_even_for_a_remembered_file(paths, reads):
    survey(paths)
    paths[0].with_name("0.npy.lock").touch()
    fault = survey(paths)[0]
    assert "unfinished" in fault.message
    assert not fault.missing


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:30], lambda data: b"{}", lambda data: data[:60] + b"?" + data[61:]],
)
def test_damaged_cache_is_rebuilt(paths, reads, cache, damage):
    before = survey(paths)
    (file,) = cache.rglob("*.gz")
    file.write_bytes(damage(file.read_bytes()))
    assert survey(paths) == before == survey(paths)
    assert reads == paths * 2


def test_unwritable_cache_only_costs_time(paths, reads, monkeypatch):
    monkeypatch.setenv("TAXOMIL_CACHE", str(paths[0]))
    assert survey(paths) == survey(paths)
    assert reads == paths * 2


def test_interrupted_survey_keeps_its_progress(paths, reads, monkeypatch):
    counting = surveying.read_bag

    def interrupt_at_last(path):
        if path == paths[-1]:
            raise KeyboardInterrupt
        return counting(path)

    monkeypatch.setattr(surveying, "read_bag", interrupt_at_last)
    with pytest.raises(KeyboardInterrupt):
        survey(paths)
    monkeypatch.setattr(surveying, "read_bag", counting)
    survey(paths)
    assert reads == paths
