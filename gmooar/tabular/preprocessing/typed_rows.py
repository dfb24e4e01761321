"""Encode JSON rows whose cells already have their column's type, without the cost of parsing a table."""

import math
import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import torch
from torch import Tensor

from gmooar.io.cells import EPOCH, as_text
from gmooar.io.datasets import Cell, Row
from gmooar.io.inputs import is_number
from gmooar.io.reading import name_key
from gmooar.tabular.preprocessing.encoding import Encoding

_ISO_DAY = re.compile(r"(19|20)[0-9]{2}-[0-9]{2}-[0-9]{2}")


def _to_float(cell: Cell, kind: str) -> float:
    """Convert a number or an ISO day to a float, and raise ValueError for a cell that needs the parser."""
    if cell is None:
        return math.nan
    if kind == "date" and isinstance(cell, str) and _ISO_DAY.fullmatch(cell):
        return (datetime.fromisoformat(cell) - EPOCH).days
    if kind == "number" and is_number(cell):
        return float(cell)
    raise ValueError


class TypedRows:
    """The fast path for encoding JSON rows.

    Args:
        encoding: The model's encoding.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._numbers, self._names = encoding.numbers, set(encoding.cell_kinds)
        self._name_keys = set(map(name_key, self._names))
        self._code_finders = {category.name: category.build_code_finder() for category in encoding.categories}

    def encode(self, rows: Sequence[Row]) -> Tensor | None:
        """Encode the numbers and categories of `rows`.

        Returns:
            A tensor of shape (rows, cells), or None if any name or cell needs the parser to interpret or refuse it.
        """
        others = {name for row in rows for name in row} - self._names
        if not self._name_keys.isdisjoint(map(name_key, others)):
            return None
        try:
            cells = np.array([self._encode_row(row) for row in rows], float)
        except (KeyError, TypeError, ValueError):
            return None
        for index, number in enumerate(self._numbers):
            if number.knots:
                cells[:, index] = number.encode(cells[:, index])
        return torch.from_numpy(cells.astype(np.float32))

    def _encode_row(self, row: Row) -> list[float]:
        numbers = [_to_float(row[number.name], number.kind) for number in self._numbers]
        return numbers + [find_code(as_text(row[name])) for name, find_code in self._code_finders.items()]
