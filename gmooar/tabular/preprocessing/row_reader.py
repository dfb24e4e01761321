"""A caller's rows as a trained model takes them, however they are given."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions, Row
from gmooar.io.inputs import Inputs, frame_of_array, grid_of_rows, grids_of_frame, read_inputs
from gmooar.io.layout import Grid
from gmooar.io.table import Profile
from gmooar.tabular.encoders.column_encoder import Cells
from gmooar.tabular.encoders.embedder import Embedder, given_cells
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.preprocessing.typed_rows import TypedRows


class ReadRows(NamedTuple):
    encoded: Tensor
    warnings: list[str]


class RowReader:
    def __init__(self, encoding: Encoding, learned_from: Profile, embedder: Embedder) -> None:
        self._encoding, self._learned_from, self._typed_rows = encoding, learned_from, TypedRows(encoding)
        self._embedder = embedder

    def parse(self, grid: Grid, options: ReadOptions, loc: str) -> Inputs:
        return read_inputs(grid, self._encoding.kinds, options, self._learned_from.conventions, loc)

    def of_file(self, rows: pd.DataFrame, images: Mapping[str, bytes], vector: Tensor | None = None) -> ReadRows:
        """Parsed rows. With `vector`, they need serve only its solution."""
        columns = {each.name: Cells.of(rows[each.name], each.encoder.kind, images) for each in self._encoding.embedded}
        return self._joined(ReadRows(self._encoding.tensor(rows), []), columns, vector)

    def read(self, inputs: Any, vector: Tensor | None = None) -> ReadRows:
        if inputs is None or len(inputs) == 0:
            raise InputError("inputs", "give at least one row, as an object with a value for each column")
        if isinstance(inputs, np.ndarray | Tensor):
            names = [column.name for column in self._learned_from.columns]
            inputs = frame_of_array(np.asarray(inputs), names, self._encoding.kinds)
        if not isinstance(inputs, pd.DataFrame):
            if not all(isinstance(row, Mapping) for row in inputs):
                raise InputError("inputs", "give a DataFrame, a NumPy array, or a list with a dict for each row")
            if any(isinstance(cell, list) for row in inputs for cell in row.values()):
                raise InputError("inputs", "a table's cell cannot be a list")
        columns = {each.name: given_cells(inputs, each.name, each.encoder.kind) for each in self._encoding.embedded}
        return self._joined(self._cells(inputs), columns, vector)

    def _joined(self, cells: ReadRows, columns: dict[str, Cells], vector: Tensor | None) -> ReadRows:
        if not columns:
            return cells
        embeddings = self._embedder.embedded(columns, vector)
        return ReadRows(
            torch.cat([cells.encoded, embeddings], dim=1), cells.warnings + self._embedder.warnings(columns)
        )

    def _cells(self, inputs: Any) -> ReadRows:
        if not (kinds := self._encoding.cell_kinds):
            return ReadRows(torch.zeros(len(inputs), 0), [])
        if isinstance(inputs, pd.DataFrame):
            parts = [self._encoded(grid) for grid in grids_of_frame(inputs, kinds)]
            return ReadRows(torch.cat([part.encoded for part in parts]), [w for part in parts for w in part.warnings])
        typed = self._typed_rows.tensor(inputs)
        return self._encoded(grid_of_rows(inputs, kinds)) if typed is None else ReadRows(typed, [])

    def interpreted(self, rows: Sequence[Row]) -> Tensor:
        """Rows encoded as the same cells in a file would be."""
        return self._encoded(grid_of_rows(rows, self._encoding.cell_kinds)).encoded

    def _encoded(self, grid: Grid) -> ReadRows:
        parsed = read_inputs(grid, self._encoding.cell_kinds, ReadOptions(), self._learned_from.conventions, "inputs")
        return ReadRows(self._encoding.tensor(parsed.rows), parsed.warnings)
