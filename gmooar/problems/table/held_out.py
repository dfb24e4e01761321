"""The validation rows and then the test rows, as a model keeps them."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from gmooar.problems.table.encoding import Encoding
from gmooar.problems.tensors import Batch
from gmooar.tables.table import Table

_ROWS, _TENSORS, _THUMBNAILS = "held-out.parquet", "held-out.safetensors", "held-out-thumbnails.zip"
_THUMBNAIL_BYTES = 2**17


@dataclass(frozen=True)
class HeldOut:
    rows: Table
    batch: Batch
    challengers: Tensor | None = None
    """Their outputs, once they are known."""
    thumbnails: bytes | None = None
    """A zip file, under the paths that the image cells hold."""

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], encoding: Encoding) -> Self:
        rows, tensors = Table.from_parquet(files[_ROWS]), safetensors.torch.load(files[_TENSORS])
        inputs = encoding.tensor(rows.frame)
        if encoding.embedded:
            inputs = torch.cat([inputs, tensors["embeddings"]], dim=1)
        return cls(rows, Batch(inputs, tensors["targets"]), tensors.get("challengers"), files.get(_THUMBNAILS))

    def to_files(self, encoding: Encoding) -> dict[str, bytes]:
        tensors = {"targets": self.batch.targets}
        tensors |= {} if self.challengers is None else {"challengers": self.challengers}
        tensors |= {"embeddings": self.batch.inputs[:, encoding.cells :].contiguous()} if encoding.embedded else {}
        files = {_ROWS: self.rows.to_parquet(), _TENSORS: safetensors.torch.save(tensors)}
        return files | ({_THUMBNAILS: self.thumbnails} if self.thumbnails else {})

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(self.thumbnails or b""))

    def thumbnail(self, path: str) -> bytes:
        with self._archive.open(path) as file:
            return file.read(_THUMBNAIL_BYTES)
