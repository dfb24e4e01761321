"""Models, checkpoints and datasets, at any fsspec address."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from gmooar.runtime.private_files import make_private_folder, open_private, restrict_tree

T = TypeVar("T")

_OWN_FOLDERS = ("datasets", "descriptions", "embeddings", "runs")


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Raise any error as OSError. A remote store raises its client's own, such as botocore's connection errors."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(str(error)) from error


class Files:
    """The file store. Paths are relative to its root, and a failed read, write, listing or removal raises OSError.

    In a local folder, only the owner can read what is stored.

    Args:
        url: A local folder, or an fsspec address such as `s3://bucket/prefix`.

    Attributes:
        folder: The root if the store is local, and otherwise None.
    """

    def __init__(self, url: str) -> None:
        if "://" in url:
            # Other processes write here too, so a cached listing would go stale.
            self._system, root = fsspec.url_to_fs(url, use_listings_cache=False)
        else:  # not parsed by fsspec, which would read :: in a folder's name as a chain of two stores
            self._system, root = LocalFileSystem(), Path(url).expanduser().absolute().as_posix()
        self._root = root.rstrip("/")
        self.folder = Path(root) if isinstance(self._system, LocalFileSystem) else None

    def restrict(self) -> None:
        """Make private what an earlier release stored in a local folder. Other files in that folder are left alone."""
        if self.folder:
            for name in _OWN_FOLDERS:
                restrict_tree(self.folder / name)

    @_as_os_error()
    def read(self, path: str) -> bytes:
        """Return the content of the file at `path`."""
        return self._system.cat_file(f"{self._root}/{path}")

    @_as_os_error()
    def write(self, path: str, data: bytes) -> None:
        """Write `data` to the file at `path`, creating its folders."""
        if self.folder:
            file = Path(f"{self._root}/{path}")
            make_private_folder(file.parent)
            with open_private(file) as opened:
                opened.write(data)
            return
        # A bucket has no folders, and asking for one would create a bucket whose name is mistyped.
        if self._root.startswith("/"):
            self._system.makedirs(f"{self._root}/{path.rpartition('/')[0]}", exist_ok=True)
        self._system.pipe_file(f"{self._root}/{path}", data)

    @contextmanager
    def remove_on_failure(self, path: str) -> Iterator[None]:
        """Remove `path` if the block raises. This is for files that count only once a row points to them."""
        try:
            yield
        except Exception:
            with suppress(OSError):
                self.remove(path)
            raise

    @_as_os_error()
    def list_files(self, folder: str) -> list[str]:
        """Return the paths of all files in `folder`, at any depth."""
        return [path.removeprefix(f"{self._root}/") for path in self._system.find(f"{self._root}/{folder}")]

    @_as_os_error()
    def remove(self, path: str) -> None:
        """Remove a file or a folder, if it exists. A `*` in the last part of `path` stands for any text."""
        parent, _, name = f"{self._root}/{path}".rpartition("/")
        targets = [f"{parent}/{name}"]
        if "*" in name:  # fsspec's glob would also treat the root's name as a pattern
            entries = self._system.ls(parent, detail=False) if self._system.exists(parent) else []
            targets = [entry for entry in entries if fnmatchcase(entry.rstrip("/").rpartition("/")[2], name)]
        for target in targets:
            with suppress(FileNotFoundError, NotADirectoryError):
                self._system.rm(target, recursive=True)


def read_with_retry(locate: Callable[[], str], read: Callable[[str], T]) -> T:
    """Read the file that a row points to, and retry if the row is changed meanwhile.

    Args:
        locate: Returns the path that the row holds now, and raises if the row has been deleted.
        read: Reads a path.

    Returns:
        What `read` returns.

    Raises:
        FileNotFoundError: If the file is missing although the row still points to it.
    """
    path = locate()
    while True:
        try:
            return read(path)
        except FileNotFoundError:
            current_path = locate()
            if current_path == path:
                raise
            path = current_path
