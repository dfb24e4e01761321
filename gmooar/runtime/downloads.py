"""Public data files: found in the data folder, or downloaded into it once."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from gmooar.errors import InputError

Report = Callable[[str, float], None]
"""Is told what is being done, such as "Downloading x", and the share of it that is done."""

TIMEOUT_SECONDS = 15


class Remote(NamedTuple):
    path: str
    """Within the data folder."""
    url: str
    checksum: str


def unreported(activity: str, share: float) -> None:
    pass


def home_folder() -> Path:
    return Path(os.environ.get("GMOOAR_HOME") or "~/.gmooar").expanduser()


def data_folder() -> Path:
    return Path(os.environ.get("GMOOAR_DATA") or home_folder() / "data").expanduser()


class _Bar:
    """The progress bar that pooch expects."""

    def __init__(self, name: str, report: Report) -> None:
        self.total, self._received, self._name, self._report = 0, 0, name, report

    def update(self, size: int) -> None:
        self._received += size
        self._report(self._name, min(self._received / self.total, 1) if self.total else 0)

    def reset(self) -> None:
        self._received = 0

    def close(self) -> None:
        self._report(self._name, 1)


def local_copy(remote: Remote, report: Report = unreported) -> Path:
    """A file that is there already, gzipped or not, is taken as it is: only a download is held to the checksum."""
    path = data_folder() / remote.path
    plain = path.with_name(path.name.removesuffix(".gz"))
    if found := next((p for p in (plain, plain.with_name(f"{plain.name}.gz")) if p.is_file()), None):
        return found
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
