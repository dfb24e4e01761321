"""A caller's rows as a trained model takes them, however they are given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.problems.table.encoding import Encoding
from gmooar.problems.table.typed_rows import TypedRows
from gmooar.spec.datasets import ReadOptions, Row
from gmooar.tables.inputs import Inputs, frame_of_array, grid_of_rows, grids_of_frame, read_inputs
from gmooar.tables.layout import Grid
from gmooar.tables.table import Profile


class RowReader:
    def __init__(self, encoding: Encoding, learned_from: Profile) -> None:
        self._encoding, self._learned_from, self._typed_rows = encoding, learned_from, TypedRows(encoding)

    def parse(self, grid: Grid, options: ReadOptions, loc: str) -> Inputs:
        return read_inputs(grid, self._encoding.kinds, options, self._learned_from.conventions, loc)

    def encode(self, inputs: Any) -> Tensor:
        if inputs is None or len(inputs) == 0:
            raise InputError("inputs", "give at least one row, as an object with a value for each column")
        kinds = self._encoding.kinds
        if isinstance(inputs, np.ndarray | Tensor):
            inputs = frame_of_array(np.asarray(inputs), [column.name for column in self._learned_from.columns], kinds)
        if isinstance(inputs, pd.DataFrame):
            return torch.cat([self._encoded(grid) for grid in grids_of_frame(inputs, kinds)])
        if not all(isinstance(row, Mapping) for row in inputs):
            raise InputError("inputs", "give a DataFrame, a NumPy array, or a list with a dict for each row")
        if any(isinstance(cell, list) for row in inputs for cell in row.values()):
            raise InputError("inputs", "a table's cell cannot be a list")
        typed = self._typed_rows.tensor(inputs)
        return self.interpreted(inputs) if typed is None else typed

    def interpreted(self, rows: Sequence[Row]) -> Tensor:
        """Rows encoded as the same cells in a file would be."""
        return self._encoded(grid_of_rows(rows, self._encoding.kinds))

    def _encoded(self, grid: Grid) -> Tensor:
        return self._encoding.tensor(self.parse(grid, ReadOptions(), "inputs").rows)
