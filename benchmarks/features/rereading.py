"""Reading a bag again straight from its bytes, as parsing its file takes several times longer."""

import os

import numpy as np

from benchmarks.features.survey import BagInfo, signature_of

HEADER_BYTES = 2**14
SOUGHT_BYTES = 256


def find_offset(info: BagInfo, values: np.ndarray) -> int | None:
    """Where the file holds exactly these bytes, if it does: not compressed, chunked or cast."""
    expected = values.tobytes()
    try:
        with info.path.open("rb") as file:
            offset = file.read(HEADER_BYTES).find(expected[:SOUGHT_BYTES])
    except OSError:
        return None
    stored = np.empty_like(values, order="C")
    found = offset >= 0 and read_at(info, offset, stored) and stored.tobytes() == expected
    return offset if found else None


def read_at(info: BagInfo, offset: int, out: np.ndarray) -> bool:
    """Fill `out`. False if the file may have changed, which a full read must then look into."""
    try:
        with info.path.open("rb") as file:
            file.seek(offset)
            whole = file.readinto(out.data) == out.nbytes
            return whole and signature_of(os.fstat(file.fileno())) == info.signature
    except OSError:
        return False
