"""An attempt's temporary folder, and the removal of those that a killed worker left.

Uploads never go there, but checkpoints, embeddings and the finished model pass through on their way to the store.
"""

import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from gmooar.runtime.private_files import make_private_folder

EMBEDDINGS = "embeddings"
"""The subfolder that is the training processes' cache."""

_LOCK_NAME = re.compile(r"gmooar-attempt-[0-9a-f]{16}\.lock")
_OLD_FOLDER_NAME = re.compile(r"gmooar-[a-z0-9_]{8}")
_OLD_FILE_NAME = re.compile(r"table|test|upload|model|meeting|checkpoint(-\d+-\d+\.safetensors)?")
_OLD_FOLDER_IDLE_SECONDS = 86_400


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a new private folder, and remove it afterwards.

    A lock file beside it shows that it is in use. The system releases the lock however its holder dies.
    """
    folder = Path(tempfile.gettempdir(), f"gmooar-attempt-{secrets.token_hex(8)}")
    with _lock_and_remove(folder, wait=True):  # a sweep may take the new lock for a moment
        make_private_folder(folder)
        yield folder


@contextmanager
def _lock_and_remove(folder: Path, wait: bool) -> Iterator[None]:
    """Hold the folder's lock in the block, then remove both. Without `wait`, raise TimeoutError if the lock is held."""
    lock_file = folder.with_suffix(".lock")
    with FileLock(lock_file, blocking=wait, mode=0o600):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    if not folder.exists():  # or the next sweep tries again
        with suppress(OSError):
            lock_file.unlink()


def remove_abandoned_scratch() -> None:
    """Remove the temporary folders of this user's workers that were killed."""
    for path in Path(tempfile.gettempdir()).glob("gmooar-*"):
        with suppress(OSError):  # it is in use, another user's, or has just gone
            if _LOCK_NAME.fullmatch(path.name):
                with _lock_and_remove(path.with_suffix(""), wait=False):
                    pass
            elif _is_left_by_earlier_release(path):
                shutil.rmtree(path)


def _is_left_by_earlier_release(folder: Path) -> bool:
    """Return whether a folder is an earlier release's abandoned scratch folder.

    Those had no lock, so one counts only if it holds a table and nothing but an attempt's files, and is long idle.
    """
    if not (_OLD_FOLDER_NAME.fullmatch(folder.name) and (folder / "table").is_file()):
        return False
    is_idle = time.time() - folder.stat().st_mtime > _OLD_FOLDER_IDLE_SECONDS
    return is_idle and all(_OLD_FILE_NAME.fullmatch(file.name) for file in folder.iterdir())
