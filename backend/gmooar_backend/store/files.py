"""Models, checkpoints and datasets, at any fsspec address."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

T = TypeVar("T")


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
        if "://" in url:
            # Other processes write here too, so a remembered listing would be wrong.
            self._system, root = fsspec.url_to_fs(url, use_listings_cache=False)
        else:  # in an address, :: would chain two stores
            self._system, root = LocalFileSystem(), Path(url).expanduser().absolute().as_posix()
        self._root = root.rstrip("/")
        self.folder = Path(root) if isinstance(self._system, LocalFileSystem) else None

    @_as_os_error()
    def read(self, path: str) -> bytes:
        return self._system.cat_file(f"{self._root}/{path}")

    @_as_os_error()
    def write(self, path: str, data: bytes) -> None:
        # A bucket has no folders, and asking for one would create a bucket whose name is mistyped.
        if self.folder or self._root.startswith("/"):
            self._system.makedirs(f"{self._root}/{path.rpartition('/')[0]}", exist_ok=True)
        self._system.pipe_file(f"{self._root}/{path}", data)

    @contextmanager
    def removed_on_failure(self, path: str) -> Iterator[None]:
        """For files that count only once a row points to them."""
        try:
            yield
        except Exception:
            with suppress(OSError):
                self.remove(path)
            raise

    @_as_os_error()
    def under(self, folder: str) -> list[str]:
        return [path.removeprefix(f"{self._root}/") for path in self._system.find(f"{self._root}/{folder}")]

    @_as_os_error()
    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._system.rm(f"{self._root}/{path}", recursive=True)


def pointed_to(locate: Callable[[], str], read: Callable[[str], T]) -> T:
    """Reads at the path that a row holds, which may be deleted or replaced meanwhile: `locate` then says so."""
    path = locate()
    while True:
        try:
            return read(path)
        except FileNotFoundError:
            if path == (path := locate()):
                raise
