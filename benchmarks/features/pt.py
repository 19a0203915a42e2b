"""PyTorch's .pt files, read without running anything that they name."""

import io
import pickle
import pickletools
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.features.arrays import UNNAMED, Contents, StoredArray, Unusable, refuse_oversized

_HEADER_BYTES = 16_384
_INTEGERS = {"BININT", "BININT1", "BININT2", "LONG1"}
_TUPLES = {"TUPLE2": 2, "TUPLE3": 3}


@contextmanager
def open_pt(path: Path) -> Iterator[Contents]:
    for shape in _declared_shapes(_start_of_pickle(path)):
        refuse_oversized(shape)

    import torch

    _allow_numpy_arrays()
    try:
        # From a stream, so that no setting of torch's makes the values a live map of the file.
        with path.open("rb") as stream:
            held = torch.load(stream, map_location="cpu", weights_only=True, mmap=False)
    except pickle.UnpicklingError as error:
        # torch's own message advises loading the file unsafely.
        named = re.search(r"GLOBAL (\S+)", str(error))
        raise Unusable(
            f"holds a pickled {named[1]}; only tensors and arrays are loaded"
            if named
            else "is damaged or holds other objects; only tensors and arrays are loaded"
        ) from error

    entries = held if isinstance(held, dict) else {UNNAMED: held}
    arrays = {
        str(key): StoredArray(tuple(value.shape), partial(as_numpy, value))
        for key, value in entries.items()
        if isinstance(value, torch.Tensor | np.ndarray)
    }
    if not arrays:
        raise Unusable(f"holds a {type(held).__name__} where an (N, D) tensor is expected")
    yield Contents(arrays, {key: value for key, value in entries.items() if key not in arrays})


def as_numpy(values: Any) -> np.ndarray:
    """A tensor's values, with the float types that NumPy lacks widened to float32."""
    import torch

    if isinstance(values, np.ndarray):
        return values
    if values.is_floating_point() and values.dtype not in (torch.float16, torch.float64):
        values = values.float()
    return values.numpy(force=True)


@cache
def _allow_numpy_arrays() -> None:
    """TRIDENT saves arrays. Object arrays stay refused, as their dtype is not listed."""
    import torch

    rebuild: Any = np.empty(0).__reduce__()[0]
    dtypes = {type(np.dtype(code)) for code in "efd" + np.typecodes["AllInteger"]}
    numpy_1_name = (rebuild, "numpy.core.multiarray._reconstruct")
    # torch.save spells an empty array's data as a call of bytes().
    empty_data = (bytes, "builtins.bytes")
    torch.serialization.add_safe_globals(
        [rebuild, numpy_1_name, empty_data, np.ndarray, np.dtype, *dtypes]
    )


def _start_of_pickle(path: Path) -> bytes:
    with path.open("rb") as stream:
        start = stream.read(_HEADER_BYTES)
        if not start.startswith(b"PK"):  # Before torch 1.6: pickles, then the values.
            return start
        with zipfile.ZipFile(stream) as archive:
            for name in archive.namelist():
                if name.endswith("/data.pkl"):
                    with archive.open(name) as member:
                        return member.read(_HEADER_BYTES)
    raise Unusable("is a zip archive that torch.save did not write")


def _declared_shapes(start: bytes) -> list[tuple[int, ...]]:
    """The shapes that a pickle names ahead of its values, found without unpickling it.

    torch.load has no way to do this for an array, whose values lie inside the pickle. A shape is
    the only tuple that directly follows an integer: a tensor's offset, or an array's version.
    """
    shapes = []
    integers: list[Any] = []
    stream = io.BytesIO(start)
    with suppress(ValueError):  # Raised where `start` ends.
        while True:
            for opcode, argument, _ in pickletools.genops(stream):
                if opcode.name in _INTEGERS:
                    integers.append(argument)
                    continue
                if _TUPLES.get(opcode.name) == len(integers) - 1:
                    shapes.append(tuple(integers[1:]))
                integers = []
    return shapes
