"""A disk that fills up."""

import random
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gmooar.runtime.private_files import make_private_file

_FULL_BELOW = 2**20
_RESERVE_BYTES = 4 * 2**20


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free


def is_full(path: Path | None) -> bool:
    return path is not None and _free_bytes(path) < _FULL_BELOW


def is_nearly_full(path: Path | None) -> bool:
    """Whether there is little more room than the reserve gives."""
    return path is not None and _free_bytes(path) < 2 * _RESERVE_BYTES


@contextmanager
def making_room(database_file: Path | None) -> Iterator[None]:
    """SQLite needs room even to delete. A file beside it holds some back, and gives it up within this block."""
    if database_file is None:
        yield
        return
    reserve = database_file.with_name(f"{database_file.name}-reserve")
    if _free_bytes(reserve) < _RESERVE_BYTES:
        reserve.unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):  # as much of it as fits
            make_private_file(reserve)
            with reserve.open("ab", buffering=0) as file:
                missing = max(_RESERVE_BYTES - file.tell(), 0)
                file.write(random.Random(missing).randbytes(missing))  # zeros might be compressed
