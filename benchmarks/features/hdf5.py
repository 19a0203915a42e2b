"""HDF5 files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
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
    return dataset[()]
