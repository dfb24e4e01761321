"""Encode a caller's rows for a trained model, however they are given."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions, Row
from gmooar.io.inputs import ParsedInputs, array_to_frame, frame_to_grids, read_inputs, rows_to_grid
from gmooar.io.layout import Grid
from gmooar.io.table import Profile
from gmooar.tabular.encoders.column_encoder import Cells
from gmooar.tabular.encoders.embedder import Embedder, extract_cells
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.preprocessing.typed_rows import TypedRows


class EncodedRows(NamedTuple):
    """Rows that are ready for the network.

    Attributes:
        encoded: The rows, shape (rows, cells + embedding dimensions).
        warnings: On how their cells were read.
    """

    encoded: Tensor
    warnings: list[str]


class RowReader:
    """A reader that parses and encodes new rows as a model's training rows were.

    Args:
        encoding: The model's encoding.
        learned_from: The training table's profile.
        embedder: Embeds the images and texts.
    """

    def __init__(self, encoding: Encoding, learned_from: Profile, embedder: Embedder) -> None:
        self._encoding = encoding
        self._learned_from = learned_from
        self._typed_rows = TypedRows(encoding)
        self._embedder = embedder

    def parse(self, grid: Grid, options: ReadOptions, loc: str) -> ParsedInputs:
        """Parse the model's columns in `grid` with the caller's `options`. Errors point to `loc`."""
        return read_inputs(grid, self._encoding.kinds, options, self._learned_from.conventions, loc)

    def encode_parsed(
        self, rows: pd.DataFrame, images: Mapping[str, bytes], vector: Tensor | None = None
    ) -> EncodedRows:
        """Encode rows that are already parsed.

        Args:
            rows: The parsed cells, under the model's column names.
            images: The files that the image cells name, by path.
            vector: A reference vector, shape (objectives,), if the rows will be used with that one alone.
        """
        columns = {
            each.name: Cells.from_series(rows[each.name], each.encoder.kind, images) for each in self._encoding.embedded
        }
        return self._append_embeddings(EncodedRows(self._encoding.encode_cells(rows), []), columns, vector)

    def read(self, inputs: Any, vector: Tensor | None = None) -> EncodedRows:
        """Parse and encode a caller's rows.

        Args:
            inputs: A DataFrame, an array, a tensor, or a list with a dict for each row.
            vector: A reference vector, shape (objectives,), if the rows will be used with that one alone.

        Raises:
            InputError: If there is no row, a column is absent or a cell cannot be read.
        """
        if inputs is None or len(inputs) == 0:
            raise InputError("inputs", "give at least one row, as an object with a value for each column")
        if isinstance(inputs, np.ndarray | Tensor):
            names = [column.name for column in self._learned_from.columns]
            inputs = array_to_frame(np.asarray(inputs), names, self._encoding.kinds)
        if not isinstance(inputs, pd.DataFrame):
            if not all(isinstance(row, Mapping) for row in inputs):
                raise InputError("inputs", "give a DataFrame, a NumPy array, or a list with a dict for each row")
            if any(isinstance(cell, list) for row in inputs for cell in row.values()):
                raise InputError("inputs", "a table's cell cannot be a list")
        columns = {each.name: extract_cells(inputs, each.name, each.encoder.kind) for each in self._encoding.embedded}
        return self._append_embeddings(self._encode_cells(inputs), columns, vector)

    def _append_embeddings(self, cells: EncodedRows, columns: dict[str, Cells], vector: Tensor | None) -> EncodedRows:
        if not columns:
            return cells
        embeddings = self._embedder.embed(columns, vector)
        encoded = torch.cat([cells.encoded, embeddings], dim=1)
        return EncodedRows(encoded, cells.warnings + self._embedder.list_warnings(columns))

    def _encode_cells(self, inputs: Any) -> EncodedRows:
        kinds = self._encoding.cell_kinds
        if not kinds:
            return EncodedRows(torch.zeros(len(inputs), 0), [])
        if isinstance(inputs, pd.DataFrame):
            parts = [self._encode_grid(grid) for grid in frame_to_grids(inputs, kinds)]
            warnings = [warning for part in parts for warning in part.warnings]
            return EncodedRows(torch.cat([part.encoded for part in parts]), warnings)
        typed = self._typed_rows.encode(inputs)
        return self._encode_grid(rows_to_grid(inputs, kinds)) if typed is None else EncodedRows(typed, [])

    def parse_and_encode(self, rows: Sequence[Row]) -> Tensor:
        """Encode the numbers and categories of JSON `rows` through the file parser, bypassing the fast path."""
        return self._encode_grid(rows_to_grid(rows, self._encoding.cell_kinds)).encoded

    def _encode_grid(self, grid: Grid) -> EncodedRows:
        parsed = read_inputs(grid, self._encoding.cell_kinds, ReadOptions(), self._learned_from.conventions, "inputs")
        return EncodedRows(self._encoding.encode_cells(parsed.rows), parsed.warnings)
