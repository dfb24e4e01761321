"""Encode a caller's rows for a trained model, however they are given."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.datasets import ReadOptions
from gmooar.io.inputs import ParsedInputs, array_to_frame, frame_to_grids, read_inputs, rows_to_grid
from gmooar.io.layout import Grid
from gmooar.io.table import Profile
from gmooar.tabular.encoders.column_encoder import Cells
from gmooar.tabular.encoders.embedder import Embedder, extract_cells
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.preprocessing.typed_rows import TypedRows

_NAMED_ROWS = 5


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
        score_columns: The columns of an existing model's scores, in which no row may be blank.
    """

    def __init__(
        self, encoding: Encoding, learned_from: Profile, embedder: Embedder, score_columns: Sequence[str]
    ) -> None:
        self._encoding = encoding
        self._score_columns = score_columns
        self._learned_from = learned_from
        self._typed_rows = TypedRows(encoding)
        self._embedder = embedder

    def parse(self, grid: Grid, options: ReadOptions, loc: str) -> ParsedInputs:
        """Parse the model's columns in `grid` with the caller's `options`. Errors point to `loc`."""
        return read_inputs(grid, self._encoding.kinds, options, self._learned_from.conventions, loc)

    def encode_parsed(
        self, rows: pd.DataFrame, images: Mapping[str, bytes], vector: Tensor | None = None
    ) -> EncodedRows:
        """Encode a file's rows, which are already parsed.

        Args:
            rows: The parsed cells, under the model's column names. Their index is their row numbers.
            images: The files that the image cells name, by path.
            vector: A reference vector, shape (objectives,), if the rows will be used with that one alone.

        Raises:
            InputError: If a score is blank.
        """
        cells = self._encoding.encode_cells(rows)
        self._require_scores(cells, rows.index, "file")
        columns = {
            each.name: Cells.from_series(rows[each.name], each.encoder.kind, images) for each in self._encoding.embedded
        }
        return self._append_embeddings(EncodedRows(cells, []), columns, vector)

    def read(self, inputs: Any, vector: Tensor | None = None) -> EncodedRows:
        """Parse and encode a caller's rows.

        Args:
            inputs: A DataFrame, an array, a tensor, or a list with a dict for each row.
            vector: A reference vector, shape (objectives,), if the rows will be used with that one alone.

        Raises:
            InputError: If there is no row, a column is absent, a cell cannot be read or a score is blank.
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
        cells = self._encode_cells(inputs)
        self._require_scores(cells.encoded, range(1, len(inputs) + 1), "inputs")
        return self._append_embeddings(cells, columns, vector)

    def _require_scores(self, cells: Tensor, row_numbers: pd.Index | range, loc: str) -> None:
        """Raise InputError at `loc` if a row of the encoded `cells` has no score to decide by."""
        for name in self._score_columns:
            blank = cells[:, list(self._encoding.cell_kinds).index(name)].isnan().nonzero()[:, 0].tolist()
            if blank:
                named = format_list([str(row_numbers[row]) for row in blank], _NAMED_ROWS, str)
                where = f"rows {named}" if len(blank) > 1 else f"row {named}"
                raise InputError(loc, f"there is no score in {name!r} to decide by, in {where}: give every row a score")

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

    def _encode_grid(self, grid: Grid) -> EncodedRows:
        parsed = read_inputs(grid, self._encoding.cell_kinds, ReadOptions(), self._learned_from.conventions, "inputs")
        return EncodedRows(self._encoding.encode_cells(parsed.rows), parsed.warnings)
