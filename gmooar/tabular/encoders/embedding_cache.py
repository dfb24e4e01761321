"""A cache of a frozen encoder's embeddings, so that no image or text is encoded twice.

An embedding gives away much of its text or image. So unless `GMOOAR_EMBEDDING_CACHE` names a folder, the cache is a
temporary file with no name, which ends with the process however that ends.

A file is a series of records of one size: the content's hash, the numbers, and a checksum. In a folder, each writer
starts a file of its own and no file is ever changed, so caches are merged by putting their files together.
"""

import atexit
import hashlib
import os
import secrets
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gmooar.errors import TrainingError
from gmooar.runtime.private_files import make_private_folder, open_private
from gmooar.schema.pretrained import UsedEncoder

CACHE_VARIABLE = "GMOOAR_EMBEDDING_CACHE"
_VERSION = 2  # of how an input is prepared, an output is pooled and a record is laid out
_KEY_BYTES, _CHECKSUM_BYTES = 16, 4
_file_lock = threading.Lock()
"""Threads share the temporary file, and so the position in it."""


def hash_content(content: bytes | str) -> bytes:
    """Hash the `content` of an image or a text into its key in the cache."""
    return hashlib.blake2b(content.encode() if isinstance(content, str) else content, digest_size=_KEY_BYTES).digest()


def _compute_checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)


class EmbeddingCache:
    """Embeddings by their content's hash, so that another split or file name finds the same entry.

    Args:
        width: The number of floats in an embedding.
        files: The open files of records that exist already.
        open_for_adding: Opens the file for new records. It is called once, when the first is added.
    """

    def __init__(self, width: int, files: Iterable[BinaryIO], open_for_adding: Callable[[], BinaryIO]) -> None:
        self._record_bytes = _KEY_BYTES + 4 * width + _CHECKSUM_BYTES
        self._open_for_adding = cache(open_for_adding)
        self._locations: dict[bytes, tuple[BinaryIO, int]] = {}
        for file in files:
            self._index(file)

    def _index(self, file: BinaryIO) -> None:
        """Note where each record is, passing over any that a kill or a power cut has damaged."""
        with _file_lock:
            offset = file.seek(0)
            while len(record := file.read(self._record_bytes)) == self._record_bytes:
                if _compute_checksum(record[:-_CHECKSUM_BYTES]) == record[-_CHECKSUM_BYTES:]:
                    self._locations[record[:_KEY_BYTES]] = file, offset
                offset += self._record_bytes

    def __contains__(self, key: bytes) -> bool:
        return key in self._locations

    def add(self, keys: Sequence[bytes], embeddings: np.ndarray) -> None:
        """Store `embeddings` of shape (rows, width) under `keys`, flushing at once so that a stopped run loses none."""
        file = self._open_for_adding()
        with _file_lock:
            offset = file.seek(0, os.SEEK_END) // self._record_bytes * self._record_bytes
            file.seek(offset)  # over any half record that an interrupted write left
            for key, row in zip(keys, embeddings, strict=True):
                body = key + row.astype("<f4").tobytes()
                file.write(body + _compute_checksum(body))
                self._locations[key] = file, offset
                offset += self._record_bytes
            file.flush()

    def read_into(self, rows: np.ndarray, keys: Iterable[bytes]) -> None:
        """Fill `rows`, of shape (rows, width), with the embeddings that are stored under `keys`."""
        with _file_lock:
            for row, key in zip(rows, keys, strict=True):
                file, offset = self._locations[key]
                file.seek(offset + _KEY_BYTES)
                row[:] = np.frombuffer(file.read(4 * len(row)), "<f4")


@cache
def _open_temporary_file(name: str, process_id: int) -> BinaryIO:
    """Open one file for each encoder and process. A forked process would otherwise share its parent's position."""
    file = tempfile.TemporaryFile(prefix="gmooar-embeddings-")  # noqa: SIM115 (it lasts as long as the process)
    atexit.register(file.close)
    return file


def _open_folder_cache(folder: Path, name: str, width: int, opened: ExitStack) -> EmbeddingCache:
    def start_file() -> BinaryIO:
        make_private_folder(folder)
        path = folder / f"{name}-{secrets.token_hex(6)}.embeddings"
        open_private(path).close()
        return opened.enter_context(path.open("r+b"))

    files = [opened.enter_context(path.open("rb")) for path in sorted(folder.glob(f"{name}-*.embeddings"))]
    return EmbeddingCache(width, files, start_file)


@contextmanager
def open_embedding_cache(encoder: UsedEncoder) -> Iterator[EmbeddingCache]:
    """Open the cache of one `encoder`.

    Raises:
        TrainingError: If the cache cannot be read or written.
    """
    name = f"{encoder.checksum[:32]}-{encoder.size}-{encoder.width}-{_VERSION}"
    folder = os.environ.get(CACHE_VARIABLE)
    try:
        if folder:
            with ExitStack() as opened:
                yield _open_folder_cache(Path(folder).expanduser(), name, encoder.width, opened)
        else:
            file = _open_temporary_file(name, os.getpid())
            yield EmbeddingCache(encoder.width, [file], lambda: file)
    except OSError as error:
        place = folder or tempfile.gettempdir()
        raise TrainingError(f"The cache of embeddings in {place} cannot be used ({error}). Make room there.") from error
