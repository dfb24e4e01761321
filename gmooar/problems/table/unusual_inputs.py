"""Warnings about rows that a model can answer, but that are unlike any it learned from."""

import math

import torch
from torch import Tensor

from gmooar.problems.table.encoding import Encoding
from gmooar.spec.description import significant
from gmooar.spec.wording import listed

_OTHER_UNIT = 30
"""Times larger or smaller: percentages for shares are beyond it, and most shifts in a population are not."""
CHANCE_OF_BLANKS, _CHANCE_OF_SIZES = 0.01, 0.001
_NAMED_COLUMNS = 10  # the warnings travel in a header


class UnusualInputs:
    """Compares encoded rows with the held-out ones. A few rows often look odd, so what chance explains is let pass."""

    def __init__(self, encoding: Encoding, held: Tensor) -> None:
        self._names, self._numbers = list(encoding.cell_kinds), len(encoding.numbers)
        self._blank_codes = torch.tensor([c.keys.index("") + 1 if "" in c.keys else 0 for c in encoding.categories])
        has_unit = [number.kind == "number" and not number.knots for number in encoding.numbers]
        self._has_unit = torch.tensor(has_unit, dtype=torch.bool)
        self._held = held = held[:, : encoding.cells]
        self._blank_shares = self._blank(held).float().mean(dim=0)
        self._usual_sizes = self._typical_sizes(held)

    def _blank(self, rows: Tensor) -> Tensor:
        numbers, codes = rows.tensor_split([self._numbers], dim=1)
        return torch.cat([numbers.isnan(), (codes == 0) | (codes == self._blank_codes)], dim=1)

    def _typical_sizes(self, rows: Tensor) -> Tensor:
        """Of the cells that are not 0, which is the same in any unit."""
        sizes = rows[:, : self._numbers].abs()
        return sizes.where((sizes > 0) & self._has_unit, math.nan).nanmedian(dim=0).values

    def warnings(self, rows: Tensor) -> list[str]:
        found, rows = {}, rows[:, : len(self._names)]
        blank = self._blank(rows).all(dim=0) & (self._blank_shares ** len(rows) < CHANCE_OF_BLANKS)
        for column in blank.nonzero().flatten().tolist():
            what = "blank" if column < self._numbers else "blank, or a category that training never saw,"
            found[column] = f"is {what} in every row, so the predictions do without it."
        sizes = self._typical_sizes(rows)
        for column in ((sizes / self._usual_sizes).log().abs() >= math.log(_OTHER_UNIT)).nonzero().flatten().tolist():
            size, usual = float(sizes[column]), float(self._usual_sizes[column])
            if self._chance(column, size, larger=size > usual, rows=rows) < _CHANCE_OF_SIZES:
                found[column] = (
                    f"is typically {significant(size)} here, and was {significant(usual)} in training: "
                    "is it in another unit?"
                )
        columns = sorted(found)
        warnings = [f"{listed([self._names[column]])} {found[column]}" for column in columns[:_NAMED_COLUMNS]]
        if others := [self._names[column] for column in columns[_NAMED_COLUMNS:]]:
            warnings.append(f"Also blank throughout, or far from their usual size: {listed(others, _NAMED_COLUMNS)}.")
        return warnings

    def _chance(self, column: int, size: float, larger: bool, rows: Tensor) -> float:
        """Roughly, that half of so many held-out cells would be as far out."""
        held, given = (sizes[sizes > 0] for sizes in (self._held[:, column].abs(), rows[:, column].abs()))
        return float((held >= size if larger else held <= size).float().mean()) ** math.ceil(len(given) / 2)
