"""HDF5 files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from operator import setitem
from pathlib import Path

import h5py
import numpy as np

from benchmarks.features.arrays import Contents, StoredArray, Unusable


@contextmanager
def open_hdf5(path: Path) -> Iterator[Contents]:
    # Network disks often refuse locks. Each chunk is read once, so a chunk cache only costs a copy.
    with h5py.File(path, "r", locking=False, rdcc_nbytes=0) as file:
        arrays = {
            name: StoredArray(item.shape or (), partial(_read, item), item.attrs)
            for name, item in file.items()
            if isinstance(item, h5py.Dataset)
        }
        yield Contents(arrays, file.attrs)


def _read(dataset: h5py.Dataset) -> np.ndarray:
    # HDF5 would fill in zeros for whatever an interrupted writer left out.
    if dataset.chunks:
        grid = zip(dataset.shape, dataset.chunks, strict=True)
        written = dataset.id.get_num_chunks() >= math.prod(-(-size // step) for size, step in grid)
    else:
        written = dataset.id.get_storage_size() >= dataset.nbytes
    if not written:
        raise Unusable(f"declares shape {dataset.shape}, but not all of its values were written")
    return _read_rows(dataset) if _has_plain_row_chunks(dataset) else dataset[()]


def _has_plain_row_chunks(dataset: h5py.Dataset) -> bool:
    return (
        dataset.ndim == 2
        and dataset.chunks == (1, dataset.shape[1])
        and dataset.dtype.kind == "f"
        and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
        and dataset.id.get_create_plist().get_nfilters() == 0
        and dataset.file.userblock_size == 0
        and hasattr(dataset.id, "chunk_iter")
    )


def _read_rows(dataset: h5py.Dataset) -> np.ndarray:
    """CLAM and TRIDENT make each row a chunk, and HDF5 spends longer on a chunk than on its bytes.

    Most rows lie one after another in the file, so each such run is read in one call.
    """
    values = np.empty(dataset.shape, dtype=dataset.dtype)
    offsets = [0] * len(values)
    dataset.id.chunk_iter(lambda chunk: setitem(offsets, chunk.chunk_offset[0], chunk.byte_offset))
    breaks = (np.flatnonzero(np.diff(offsets) != values[0].nbytes) + 1).tolist()
    with Path(dataset.file.filename).open("rb") as stream:
        for start, stop in pairwise([0, *breaks, len(values)]):
            run = values[start:stop]
            stream.seek(offsets[start])
            if stream.readinto(run.view(np.uint8).data) != run.nbytes:
                raise EOFError("the file ends before its values do")
    return values
