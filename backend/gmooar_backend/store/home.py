"""The home folder, which only its owner may read."""

import stat
from contextlib import suppress
from pathlib import Path

from gmooar.runtime.private_files import make_private_folder, restrict


def secure_home(home: Path) -> None:
    """Make the folder `home` private if it exists, and remove the embeddings that an earlier release cached in it.

    Those belong to no known dataset, so no delete would ever remove them.
    """
    if not home.is_dir():
        return
    # A sticky folder, such as /tmp, is meant for everyone. What we keep in it is private all the same.
    if not home.stat().st_mode & stat.S_ISVTX:
        restrict(home)
    old_cache = home / "embeddings"
    with suppress(OSError):  # it is absent, or holds something else too
        for file in old_cache.glob(f"{'[0-9a-f]' * 32}-*-1.db*"):
            file.unlink()
        old_cache.rmdir()


def create_home(home: Path) -> None:
    """Create the folder `home` if it is missing, and secure it."""
    make_private_folder(home)
    secure_home(home)
