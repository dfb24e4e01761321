"""The validation rows and then the test rows, as a model keeps them."""

import io
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from torch import Tensor

from gmooar.core.tensor_problem import Batch
from gmooar.io.cells import as_text, spelt
from gmooar.io.table import Profile, Table
from gmooar.tabular.fitted import Fitted
from gmooar.tabular.preprocessing.design import Design
from gmooar.tabular.preprocessing.encoding import Encoding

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
    def from_files(cls, files: Mapping[str, bytes], encoding: Encoding) -> Self | None:
        """Gives None if the model was saved without its rows."""
        if _ROWS not in files:
            return None
        rows, tensors = Table.from_parquet(files[_ROWS]), safetensors.torch.load(files[_TENSORS])
        inputs = encoding.tensor(rows.frame)
        if encoding.embedded:
            inputs = torch.cat([inputs, tensors["embeddings"]], dim=1)
        return cls(rows, Batch(inputs, tensors["targets"]), tensors.get("challengers"), files.get(_THUMBNAILS))

    def to_files(self, fitted: Fitted) -> dict[str, bytes]:
        """Gives the rows as files, in the columns that the model uses."""
        encoding, rows = fitted.encoding, _keep_columns_in_use(fitted, self.rows)
        tensors = {"targets": self.batch.targets}
        tensors |= {} if self.challengers is None else {"challengers": self.challengers}
        tensors |= {"embeddings": self.batch.inputs[:, encoding.cells :].contiguous()} if encoding.embedded else {}
        files = {_ROWS: rows.to_parquet(), _TENSORS: safetensors.torch.save(tensors)}
        return files | ({_THUMBNAILS: self.thumbnails} if self.thumbnails else {})

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(self.thumbnails or b""))

    def thumbnail(self, path: str) -> bytes:
        with self._archive.open(path) as file:
            return file.read(_THUMBNAIL_BYTES)


def list_used_rows(design: Design) -> np.ndarray:
    """Gives the positions of the training rows, then the validation rows, then the test rows."""
    return np.concatenate(list(design.splits.values()))


def make_table(rows: pd.DataFrame, profile: Profile) -> Table:
    """Makes a table of some rows, whose categorical columns list no other row's cells."""
    frame = rows.reset_index(drop=True)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    return Table(frame, profile.model_copy(update={"thumbnails": []}))


def list_images(fitted: Fitted, rows: pd.DataFrame) -> list[str]:
    """Gives the paths of the images that the model reads in some rows."""
    return [path for name, kind in fitted.encoding.kinds.items() if kind == "image" for path in rows[name]]


def _keep_columns_in_use(fitted: Fitted, table: Table) -> Table:
    """Keeps a table's inputs, labels and groups, and takes from its profile what quotes any other row or column."""
    frame = table.frame[[name for name in table.frame if name in fitted.columns_in_use]]
    listed_values = {}
    for column in table.profile.columns:
        if column.name in frame and column.values:
            present = {as_text(value) for value in spelt(frame[column.name].dropna().unique(), column.kind)}
            known = fitted.filter_known(column.name, pd.Series(column.values, dtype="category"))
            listed_values[column.name] = present | known
    return make_table(frame, fitted.strip_profile(table.profile, listed_values))
