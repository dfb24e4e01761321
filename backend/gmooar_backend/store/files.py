"""Models, checkpoints and datasets, at any fsspec address."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import fsspec


@contextmanager
def _as_os_error() -> Iterator[None]:
    """A remote store passes on its own client's errors, such as botocore's for a refused connection."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(str(error)) from error


class Files:
    """Every method raises OSError when the store fails."""

    def __init__(self, url: str) -> None:
        # Other processes write here too, so a remembered listing would be wrong.
        self._system, root = fsspec.url_to_fs(url, use_listings_cache=False)
        self._root = root.rstrip("/")

    @_as_os_error()
    def read(self, path: str) -> bytes:
        return self._system.cat_file(f"{self._root}/{path}")

    @_as_os_error()
    def write(self, path: str, data: bytes) -> None:
        self._system.makedirs(f"{self._root}/{path.rpartition('/')[0]}", exist_ok=True)
        self._system.pipe_file(f"{self._root}/{path}", data)

    @_as_os_error()
    def under(self, folder: str) -> list[str]:
        return [path.removeprefix(f"{self._root}/") for path in self._system.find(f"{self._root}/{folder}")]

    @_as_os_error()
    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._system.rm(f"{self._root}/{path}", recursive=True)
