"""Encodes JSON rows whose cells already have their column's type, with none of the cost of reading a table."""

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


def _measure(cell: Cell, kind: str) -> float:
    if cell is None:
        return math.nan
    if kind == "date" and isinstance(cell, str) and _ISO_DAY.fullmatch(cell):
        return (datetime.fromisoformat(cell) - EPOCH).days
    if kind == "number" and is_number(cell):
        return float(cell)
    raise ValueError


class TypedRows:
    def __init__(self, encoding: Encoding) -> None:
        self._numbers, self._names = encoding.numbers, set(encoding.cell_kinds)
        self._name_keys = set(map(name_key, self._names))
        self._codes = {category.name: category.code_finder() for category in encoding.categories}

    def tensor(self, rows: Sequence[Row]) -> Tensor | None:
        """None if any name or cell has to be interpreted, or explained in a message."""
        others = {name for row in rows for name in row} - self._names
        if not self._name_keys.isdisjoint(map(name_key, others)):
            return None
        try:
            cells = np.array([self._encoded(row) for row in rows], float)
        except (KeyError, TypeError, ValueError):
            return None
        for place, number in enumerate(self._numbers):
            if number.knots:
                cells[:, place] = number.cells(cells[:, place])
        return torch.from_numpy(cells.astype(np.float32))

    def _encoded(self, row: Row) -> list[float]:
        numbers = [_measure(row[number.name], number.kind) for number in self._numbers]
        return numbers + [code_of(as_text(row[name])) for name, code_of in self._codes.items()]
