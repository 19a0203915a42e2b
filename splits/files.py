"""Users' paths, and writing files so that a reader never meets half of one."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def expand_home(path: str | Path) -> Path:
    """An unknown `~user` stays as written, where `Path.expanduser` would raise."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def scratch_path(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{uuid.uuid4().hex}.partial")


def scratch_files(folder: Path) -> Iterator[Path]:
    """Those that `replacing` is writing, or that a killed process left."""
    return folder.glob(f".*.{'[0-9a-f]' * 32}.partial")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once it is written and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = scratch_path(path)
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")
