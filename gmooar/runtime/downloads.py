"""Public data files: found in the data folder, or downloaded into it once."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gmooar.errors import InputError

ProgressCallback = Callable[[str, float], None]
"""A progress callback. It takes the activity, such as "Downloading x", and the share of it that is done."""

TIMEOUT_SECONDS = 15


class Remote(NamedTuple):
    """A public file that can be downloaded.

    Attributes:
        path: Where it is kept, relative to the data folder.
        url: Where it is downloaded from.
        checksum: Its hash, such as "sha256:..." or "md5:...".
    """

    path: str
    url: str
    checksum: str


def ignore_progress(activity: str, share: float) -> None:
    """Ignore the progress `share` of an `activity`. This is the default `ProgressCallback`."""


def get_home_folder() -> Path:
    """Return the folder that GMOOAR_HOME names, by default `~/.gmooar`."""
    return Path(os.environ.get("GMOOAR_HOME") or "~/.gmooar").expanduser()


def get_data_folder() -> Path:
    """Return the folder that GMOOAR_DATA names, by default `data` in the home folder."""
    return Path(os.environ.get("GMOOAR_DATA") or get_home_folder() / "data").expanduser()


class _Bar:
    """The progress bar that pooch expects."""

    def __init__(self, name: str, report: ProgressCallback) -> None:
        self.total = 0
        self._received = 0
        self._name = name
        self._report = report

    def update(self, size: int) -> None:
        self._received += size
        self._report(self._name, min(self._received / self.total, 1) if self.total else 0)

    def reset(self) -> None:
        self._received = 0

    def close(self) -> None:
        self._report(self._name, 1)


def fetch_file(remote: Remote, report: ProgressCallback = ignore_progress) -> Path:
    """Return the path of a public file in the data folder, and download the file if it is not there.

    A file that is there already, gzipped or not, is taken as it is. Only a download is verified against the checksum.

    Args:
        remote: The file.
        report: A callback for the download's progress.

    Raises:
        InputError: If the download fails, or has the wrong checksum.
    """
    path = get_data_folder() / remote.path
    unzipped = path.with_name(path.name.removesuffix(".gz"))
    for candidate in (unzipped, unzipped.with_name(f"{unzipped.name}.gz")):
        if candidate.is_file():
            return candidate
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(
        _Bar(f"Downloading {path.name}", report), chunk_size=2**18, timeout=TIMEOUT_SECONDS
    )
    try:
        return Path(pooch.retrieve(remote.url, remote.checksum, path.name, path.parent, downloader=downloader))
    except (OSError, ValueError) as error:
        reason = "its checksum was wrong" if not isinstance(error, OSError) else type(error).__name__
        cause = f"{path.name} could not be downloaded ({reason}). Get it from {remote.url} and put it at {path}"
        raise InputError("problem", f"{cause}, or point GMOOAR_DATA at a folder that has {remote.path}") from error
