"""Files and folders that only their owner can read. Windows has no such modes, and keeps a folder's own rules."""

import logging
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

logger = logging.getLogger(__name__)

_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_private_folder(folder: Path) -> None:
    """Create `folder` and its missing parents for their owner alone. A folder that exists is left as it is."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def open_private(file: Path) -> BinaryIO:
    """Open `file` for writing from its start. Nobody else can read it at any moment."""
    file.unlink(missing_ok=True)  # a file that exists would keep its mode, and whoever has it open
    return open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))


def make_private_file(file: Path) -> None:
    """Create `file` empty, for a library that would let everyone read it. If it exists, restrict it."""
    try:
        # Never opens a file that exists: closing it would drop the locks that SQLite holds on it in this process.
        file.touch(mode=0o600, exist_ok=False)
    except FileExistsError:
        restrict(file)


def restrict(path: Path) -> None:
    """Take away other users' rights to `path`, if it exists. Where the system refuses, log a warning."""
    if not _is_open_to_others(path):
        return
    try:
        with suppress(FileNotFoundError):
            path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_OTHERS)
    except OSError as error:
        logger.warning("Other users may read %s, since its mode cannot be changed: %s", path, error.strerror)


def restrict_tree(folder: Path) -> None:
    """Restrict `folder` and all in it, following no link within it. One that is private already is not walked."""
    if not _is_open_to_others(folder):
        return
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            with suppress(OSError):  # the folder itself is restricted below, or warned of
                if not path.is_symlink():
                    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_OTHERS)
    restrict(folder)


def _is_open_to_others(path: Path) -> bool:
    try:
        return os.name == "posix" and bool(path.stat().st_mode & _OTHERS)
    except (FileNotFoundError, NotADirectoryError):
        return False
