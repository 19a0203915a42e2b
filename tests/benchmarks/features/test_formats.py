import json
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from benchmarks.features.bag import read_bag
from benchmarks.features.survey import BagInfo, Fault, survey
from tests.benchmarks.features.files import SUFFIXES, annotate, random_bag, write

every_format = pytest.mark.parametrize("suffix", SUFFIXES)


def fault_of(path, missing=False):
    (fault,) = survey([path])
    assert isinstance(fault, Fault)
    assert str(path) in fault.message
    assert fault.missing == missing
    return fault.message.replace(str(path), "")


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    values=arrays(
        np.float16,
        st.tuples(st.integers(1, 7), st.integers(1, 5)),
        elements=st.floats(-100, 100, width=16),
    ),
    dtype=st.sampled_from(["f2", "f4", "f8"]),
    leading_axis=st.booleans(),
)
def test_one_bag_is_the_same_in_every_format(tmp_path_factory, values, dtype, leading_axis):
    folder = tmp_path_factory.mktemp("bags")
    stored = values.astype(dtype)[None] if leading_axis else values.astype(dtype)
    paths = [write(folder / f"s{suffix}", stored) for suffix in SUFFIXES]
    for path in paths:
        read = read_bag(path).values
        assert read.dtype == (np.float16 if dtype == "f2" else np.float32)
        assert np.array_equal(read, values)
    plain = write(folder / "plain.npy", values.astype(np.float32))
    found = {(info.patches, info.width, info.digest) for info in survey([*paths, plain])}
    assert [entry[:2] for entry in found] == [values.shape]


def test_digest_tells_values_and_shapes_apart(tmp_path):
    bag = random_bag(4, 6)
    nudged = bag.copy()
    nudged[-1, -1] = np.nextafter(nudged[-1, -1], np.float32(9))
    bags = [bag, nudged, bag.reshape(6, 4)]
    infos = survey([write(tmp_path / f"{n}.npy", values) for n, values in enumerate(bags)])
    assert len({info.digest for info in infos}) == 3


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("trident.pt", lambda bag, path: torch.save(bag, path)),
        ("fortran.pt", lambda bag, path: torch.save(np.asfortranarray(bag), path)),
        ("grad.pt", lambda bag, path: torch.save(torch.nn.Parameter(torch.tensor(bag)), path)),
        ("view.pt", lambda bag, path: torch.save(torch.tensor(bag.T.copy()).T, path)),
        ("dict.pt", lambda bag, path: torch.save({"features": bag, "slide": "s"}, path)),
        (
            "torch-1.5.pt",
            lambda bag, path: torch.save(
                torch.tensor(bag), path, _use_new_zipfile_serialization=False
            ),
        ),
        ("big-endian.npy", lambda bag, path: np.save(path, bag.astype(">f4"))),
        ("unnamed.npz", lambda bag, path: np.savez(path, bag)),
        ("stamp.h5", lambda bag, path: write(path, bag, "feats", coords=bag[:, :2])),
        ("stamp-plain.h5", lambda bag, path: write(path, bag, "patch_embeddings")),
        ("other-name.h5", lambda bag, path: write(path, bag, "x", coords=bag[:, :2])),
    ],
)
def test_ways_of_saving(tmp_path, name, save):
    bag = random_bag()
    save(bag, tmp_path / name)
    assert np.array_equal(read_bag(tmp_path / name).values, bag)
    ours, plain = survey([tmp_path / name, write(tmp_path / "plain.npy", bag)])
    assert ours.digest == plain.digest


def test_array_pickled_by_numpy_1(tmp_path):
    torch.save(random_bag(), tmp_path / "new.pt")
    with (
        zipfile.ZipFile(tmp_path / "new.pt") as new,
        zipfile.ZipFile(tmp_path / "s.pt", "w") as old,
    ):
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    assert np.array_equal(read_bag(tmp_path / "s.pt").values, random_bag())


def test_bfloat16_is_widened(tmp_path):
    bag = torch.tensor(random_bag()).bfloat16() * 1e10
    torch.save(bag, tmp_path / "s.pt")
    safetensors.torch.save_file({"features": bag}, tmp_path / "s.safetensors")
    for name in ("s.pt", "s.safetensors"):
        assert np.array_equal(read_bag(tmp_path / name).values, bag.float().numpy())


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8"])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_row_chunks_written_out_of_order(tmp_path, dtype, compression, libver):
    bag = random_bag(300, 16)
    with h5py.File(tmp_path / "s.h5", "w", libver=libver) as file:
        options = {"chunks": (1, 16), "maxshape": (None, 16), "compression": compression}
        both = [
            file.create_dataset(name, bag.shape, dtype, **options) for name in ("features", "x")
        ]
        for start in (200, 0, 100):
            for sign, dataset in zip((1, -1), both, strict=True):
                dataset[start : start + 100] = sign * bag[start : start + 100]
                file.flush()
    assert np.array_equal(read_bag(tmp_path / "s.h5").values, bag)


def test_recorded_encoders(tmp_path):
    bag = random_bag()
    slideflow = write(tmp_path / "slideflow" / "s.pt", bag)
    config = {"extractor": {"class": "slideflow.UNIFeatures", "kwargs": {}}}
    (slideflow.parent / "bags_config.json").write_text(json.dumps(config))
    paths = [
        annotate(write(tmp_path / "a.h5", bag), "features", encoder="uni_v1"),
        annotate(write(tmp_path / "b.h5", bag), "features", encoder="None"),
        annotate(
            write(tmp_path / "c.h5", bag, "feats"), extractor="uni2-0a1b2c3d", feat_type="tile"
        ),
        write(tmp_path / "d.h5", bag),
        slideflow,
    ]
    encoders = [info.encoder for info in survey(paths)]
    assert encoders == ["uni_v1", None, "uni2", None, "slideflow.UNIFeatures"]


@every_format
@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.ones(8, "f4"), "pooled vector"),
        (np.ones((5, 2), "i8"), "coordinates but no features"),
        (np.ones((2, 5, 3), "f4"), "shape (2, 5, 3)"),
        (np.ones((5, 0), "f4"), "shape (5, 0)"),
        (np.ones((5, 3), bool), "bool values"),
        (np.array([[0, 1, 2], [3, np.nan, 5]], "f4"), "first in row 1"),
        (np.array([[0, 1, -np.inf]], "f2"), "non-finite"),
        (np.array([[0, 1, 1e39]], "f8"), "beyond float32"),
        (np.zeros((1, 16_385), "f2"), "limit is 16,384"),
    ],
)
def test_arrays_that_are_no_bag(tmp_path, suffix, values, cause):
    assert cause in fault_of(write(tmp_path / f"s{suffix}", values))


@every_format
@pytest.mark.parametrize("shape", [(0,), (0, 8), (1, 0, 8)])
def test_no_patches_counts_as_missing(tmp_path, suffix, shape):
    assert "no patches" in fault_of(write(tmp_path / f"s{suffix}", np.ones(shape, "f4")), True)


def test_trident_array_without_patches(tmp_path):
    torch.save(np.ones((0, 8), "f4"), tmp_path / "s.pt")
    assert "no patches" in fault_of(tmp_path / "s.pt", True)


def test_named_arrays_that_are_no_bag(tmp_path):
    patches = write(tmp_path / "patches.h5", np.ones((5, 2), "i4"), "coords")
    assert "pt_files" in fault_of(patches)
    pooled = annotate(write(tmp_path / "pooled.h5", random_bag(1), "feats"), feat_type="slide")
    assert "pooled vector" in fault_of(pooled)
    assert "it holds a, b" in fault_of(write(tmp_path / "s.npz", random_bag(), "a", b=random_bag()))


@every_format
def test_damaged_files(tmp_path, suffix):
    path = tmp_path / f"s{suffix}"
    assert "does not exist" in fault_of(path, True)
    whole = write(path, random_bag(50)).read_bytes()
    for length in (3, 40, len(whole) // 2, len(whole) - 30):
        path.write_bytes(whole[:length])
        assert "damaged" in fault_of(path)
    path.write_bytes(b"")
    assert "0 bytes" in fault_of(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n")
    assert "Git LFS" in fault_of(path)


@pytest.mark.parametrize("chunks", [None, (1, 6), (2, 3)])
def test_hdf5_values_that_were_never_written(tmp_path, chunks):
    with h5py.File(tmp_path / "s.h5", "w") as file:
        dataset = file.create_dataset("features", (5, 6), "f4", chunks=chunks)
        if chunks:
            dataset[:4] = 1
    assert "not all of its values" in fault_of(tmp_path / "s.h5")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("s.pt", lambda held, path: torch.save({"features": torch.ones(2, 3), "x": held}, path)),
        ("array.pt", lambda held, path: torch.save(np.array([[held]]), path)),
        ("plain.pt", lambda held, path: path.write_bytes(pickle.dumps(held, protocol=2))),
        ("s.npy", lambda held, path: np.save(path, np.array([[held]]))),
        ("s.npz", lambda held, path: np.savez(path, features=np.array([[held]]))),
    ],
)
def test_pickled_objects_are_never_built(tmp_path, name, save):
    save(Touches(tmp_path / "touched"), tmp_path / name)
    assert "only tensors and arrays" in fault_of(tmp_path / name)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_oversized_pt_is_refused_before_loading(tmp_path, monkeypatch, convert, zipped):
    values = convert(np.zeros((1, 2_000_001, 1), "f2"))
    torch.save(values, tmp_path / "s.pt", _use_new_zipfile_serialization=zipped)
    monkeypatch.delattr(torch, "load")
    assert "2,000,001 patches" in fault_of(tmp_path / "s.pt")


def test_bags_at_the_limits_are_read(tmp_path):
    shapes = [(2_000_000, 1), (1, 2, 16_384)]
    paths = [write(tmp_path / f"{n}.pt", np.zeros(shape, "f2")) for n, shape in enumerate(shapes)]
    assert all(isinstance(info, BagInfo) for info in survey(paths))


UNDER_A_CAP = """
import resource, sys
from pathlib import Path
import psutil
from benchmarks.features.survey import survey
cap = psutil.Process().memory_info().vms + 2**27
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for fault in survey([Path(name) for name in sys.argv[1:]]):
    print(fault.message)
assert "torch" not in sys.modules
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's address-space limit")
def test_huge_declarations_under_a_memory_cap(tmp_path):
    def npy_header(stream, shape):
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(stream, header)

    shape = (3_000_000, 1024)
    paths = [tmp_path / f"s{suffix}" for suffix in SUFFIXES]
    pt, h5, npy, npz, safe = paths
    torch.save(torch.zeros(1).expand(shape), pt)
    with h5py.File(h5, "w") as file:
        file.create_dataset("features", shape, "f4", compression="gzip")
    with npy.open("wb") as stream:
        npy_header(stream, shape)
    with zipfile.ZipFile(npz, "w") as archive, archive.open("features.npy", "w") as stream:
        npy_header(stream, shape)
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * shape[0] * shape[1]]}
    header = json.dumps({"features": entry}).encode()
    safe.write_bytes(len(header).to_bytes(8, "little") + header)
    within_limits = tmp_path / "large.npy"
    with within_limits.open("wb") as stream:
        npy_header(stream, (100_000, 1024))

    command = [sys.executable, "-c", UNDER_A_CAP, *paths, within_limits]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    assert ["declares 3,000,000 patches" in line for line in lines] == [True] * 5 + [False]
    assert "does not fit in the memory" in lines[-1]
