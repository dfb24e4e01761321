"""Models and datasets, at any fsspec address."""

import contextlib

import fsspec


class Files:
    def __init__(self, url: str) -> None:
        self._system, self._root = fsspec.url_to_fs(url)

    def read(self, path: str) -> bytes:
        return self._system.cat_file(f"{self._root}/{path}")

    def write(self, path: str, data: bytes) -> None:
        self._system.makedirs(f"{self._root}/{path.rpartition('/')[0]}", exist_ok=True)
        self._system.pipe_file(f"{self._root}/{path}", data)

    def remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._system.rm(f"{self._root}/{path}", recursive=True)
