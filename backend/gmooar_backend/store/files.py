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
    """A remote store passes on its own client's errors, such as botocore's for a refused connection."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(str(error)) from error


class Files:
    """Every method raises OSError when the store fails. In a local folder, only the owner can read what is stored."""

    def __init__(self, url: str) -> None:
        if "://" in url:
            # Other processes write here too, so a remembered listing would be wrong.
            self._system, root = fsspec.url_to_fs(url, use_listings_cache=False)
        else:  # in an address, :: would chain two stores
            self._system, root = LocalFileSystem(), Path(url).expanduser().absolute().as_posix()
        self._root = root.rstrip("/")
        self.folder = Path(root) if isinstance(self._system, LocalFileSystem) else None

    def restrict(self) -> None:
        """Close to other users what an earlier release stored in a local folder, which may hold others' files too."""
        if self.folder:
            for name in _OWN_FOLDERS:
                restrict_tree(self.folder / name)

    @_as_os_error()
    def read(self, path: str) -> bytes:
        return self._system.cat_file(f"{self._root}/{path}")

    @_as_os_error()
    def write(self, path: str, data: bytes) -> None:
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
        """Remove a file or a folder, if it exists. A `*` in the last part of `path` stands for any text."""
        parent, _, name = f"{self._root}/{path}".rpartition("/")
        targets = [f"{parent}/{name}"]
        if "*" in name:  # not fsspec's own patterns, which would take the root's name for one too
            listed = self._system.ls(parent, detail=False) if self._system.exists(parent) else []
            targets = [each for each in listed if fnmatchcase(each.rstrip("/").rpartition("/")[2], name)]
        for target in targets:
            with suppress(FileNotFoundError, NotADirectoryError):
                self._system.rm(target, recursive=True)


def pointed_to(locate: Callable[[], str], read: Callable[[str], T]) -> T:
    """Reads at the path that a row holds, which may be deleted or replaced meanwhile: `locate` then says so."""
    path = locate()
    while True:
        try:
            return read(path)
        except FileNotFoundError:
            if path == (path := locate()):
                raise
