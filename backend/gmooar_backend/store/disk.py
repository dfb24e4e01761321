"""Detection of a full disk, and a reserve of space that lets deletes work on one."""

import random
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gmooar.runtime.private_files import make_private_file

_FULL_BELOW = 2**20
_RESERVE_BYTES = 4 * 2**20


def _measure_free_bytes(path: Path) -> int:
    nearest_existing = next(place for place in (path, *path.parents) if place.exists())
    return shutil.disk_usage(nearest_existing).free


def is_full(path: Path | None) -> bool:
    """Return whether the disk of `path` has less than 1 MiB free. None stands for a remote store, and gives False."""
    return path is not None and _measure_free_bytes(path) < _FULL_BELOW


def is_nearly_full(path: Path | None) -> bool:
    """Return whether the disk of `path` has less room than twice the reserve. None gives False."""
    return path is not None and _measure_free_bytes(path) < 2 * _RESERVE_BYTES


@contextmanager
def use_disk_reserve(database_file: Path | None) -> Iterator[None]:
    """Free reserved disk space for the block if the disk is almost full, and reserve it again afterwards.

    SQLite needs room even to delete rows, so a file beside the database holds some back.

    Args:
        database_file: The SQLite file, or None for another database, which needs no reserve.
    """
    if database_file is None:
        yield
        return
    reserve = database_file.with_name(f"{database_file.name}-reserve")
    if _measure_free_bytes(reserve) < _RESERVE_BYTES:
        reserve.unlink(missing_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):  # as much of it as fits
            make_private_file(reserve)
            with reserve.open("ab", buffering=0) as file:
                missing = max(_RESERVE_BYTES - file.tell(), 0)
                file.write(random.Random(missing).randbytes(missing))  # zeros might be compressed
