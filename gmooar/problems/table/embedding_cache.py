"""What a frozen encoder gave for each image or text, kept on this machine so that nothing is encoded twice."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import numpy as np

from gmooar.errors import TrainingError
from gmooar.machine.downloads import home_folder
from gmooar.spec.encoders import UsedEncoder

_VERSION = 1  # of how an input is prepared and an output is pooled
_BUSY_SECONDS = 120


def key_of(content: bytes | str) -> bytes:
    return hashlib.blake2b(content.encode() if isinstance(content, str) else content, digest_size=16).digest()


class EmbeddingCache:
    """By the content's hash, so another split, upload or file name finds the same entry."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, numbers BLOB NOT NULL)")

    def __contains__(self, key: bytes) -> bool:
        return self._database.execute("SELECT 1 FROM embeddings WHERE key = ?", (key,)).fetchone() is not None

    def add(self, keys: Sequence[bytes], embeddings: np.ndarray) -> None:
        """Each batch counts at once, so a run that is stopped loses none."""
        with self._database:
            rows = zip(keys, (row.astype("<f4").tobytes() for row in embeddings), strict=True)
            self._database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)

    def read_into(self, rows: np.ndarray, keys: Iterable[bytes]) -> None:
        for row, key in zip(rows, keys, strict=True):
            (numbers,) = self._database.execute("SELECT numbers FROM embeddings WHERE key = ?", (key,)).fetchone()
            row[:] = np.frombuffer(numbers, "<f4")


@contextmanager
def embedding_cache(encoder: UsedEncoder) -> Iterator[EmbeddingCache]:
    path = home_folder() / "embeddings" / f"{encoder.checksum[:32]}-{encoder.size}-{_VERSION}.db"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, _BUSY_SECONDS)) as database:
            yield EmbeddingCache(database)
    except (sqlite3.Error, OSError) as error:
        raise TrainingError(f"The cache {path} cannot be used ({error}). Make room for it, or delete it.") from error
