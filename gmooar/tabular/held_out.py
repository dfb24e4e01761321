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
from gmooar.io.cells import as_text, format_cells
from gmooar.io.table import Profile, Table
from gmooar.tabular.fitted import FittedTable
from gmooar.tabular.preprocessing.design import Design
from gmooar.tabular.preprocessing.encoding import Encoding

_ROWS_FILE = "held-out.parquet"
_TENSORS_FILE = "held-out.safetensors"
_THUMBNAILS_FILE = "held-out-thumbnails.zip"
_THUMBNAIL_BYTES = 2**17


@dataclass(frozen=True)
class HeldOut:
    """The validation rows, followed by the test rows.

    Attributes:
        rows: Their cells.
        batch: Their encoded inputs and stacked targets.
        challengers: The challengers' outputs on them, shape (challengers, rows, outputs), once those are known.
        thumbnails: A zip file of their images' thumbnails, under the paths that the image cells hold.
    """

    rows: Table
    batch: Batch
    challengers: Tensor | None = None
    thumbnails: bytes | None = None

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], encoding: Encoding) -> Self | None:
        """Read the rows from a model's `files` and apply its `encoding`. Return None if it was saved without them."""
        if _ROWS_FILE not in files:
            return None
        rows, tensors = Table.from_parquet(files[_ROWS_FILE]), safetensors.torch.load(files[_TENSORS_FILE])
        inputs = encoding.encode_cells(rows.frame)
        if encoding.embedded:
            inputs = torch.cat([inputs, tensors["embeddings"]], dim=1)
        return cls(rows, Batch(inputs, tensors["targets"]), tensors.get("challengers"), files.get(_THUMBNAILS_FILE))

    def to_files(self, fitted: FittedTable) -> dict[str, bytes]:
        """Return the rows as files by name, with only the columns that `fitted` uses."""
        encoding, rows = fitted.encoding, _keep_columns_in_use(fitted, self.rows)
        tensors = {"targets": self.batch.targets}
        if self.challengers is not None:
            tensors["challengers"] = self.challengers
        if encoding.embedded:
            tensors["embeddings"] = self.batch.inputs[:, encoding.cell_count :].contiguous()
        files = {_ROWS_FILE: rows.to_parquet(), _TENSORS_FILE: safetensors.torch.save(tensors)}
        if self.thumbnails:
            files[_THUMBNAILS_FILE] = self.thumbnails
        return files

    @cached_property
    def _archive(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(io.BytesIO(self.thumbnails or b""))

    def read_thumbnail(self, path: str) -> bytes:
        """Return the thumbnail of the image whose cell holds `path`."""
        with self._archive.open(path) as file:
            return file.read(_THUMBNAIL_BYTES)


def list_used_rows(design: Design) -> np.ndarray:
    """Return the positions of a `design`'s training rows, then any other validation rows, then its test rows."""
    return pd.unique(np.concatenate(list(design.splits.values())))


def find_held_start(design: Design) -> int:
    """Return where the validation rows start among a `design`'s used rows. It is 0 if they are the training rows."""
    return len(list_used_rows(design)) - len(design.splits["validation"]) - len(design.splits["test"])


def make_table(rows: pd.DataFrame, profile: Profile) -> Table:
    """Make a table from some `rows` and the whole table's `profile`, without categories that only other rows hold."""
    frame = rows.reset_index(drop=True)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    return Table(frame, profile.model_copy(update={"thumbnails": []}))


def list_images(fitted: FittedTable, rows: pd.DataFrame) -> list[str]:
    """Return the image paths in `rows`, from the columns that `fitted` reads."""
    return [path for name, kind in fitted.encoding.kinds.items() if kind == "image" for path in rows[name]]


def _keep_columns_in_use(fitted: FittedTable, table: Table) -> Table:
    """Keep a table's inputs, labels and groups, and strip its profile of what quotes any other row or column."""
    frame = table.frame[[name for name in table.frame if name in fitted.columns_in_use]]
    listed_values = {}
    for column in table.profile.columns:
        if column.name in frame and column.values:
            present = {as_text(value) for value in format_cells(frame[column.name].dropna().unique(), column.kind)}
            known = fitted.filter_known(column.name, pd.Series(column.values, dtype="category"))
            listed_values[column.name] = present | known
    return make_table(frame, fitted.strip_profile(table.profile, listed_values))
