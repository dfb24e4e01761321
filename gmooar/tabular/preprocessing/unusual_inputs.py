"""Warnings about rows that a model can answer, but that are unlike any it learned from."""

import math
from typing import Self

import torch
from pydantic import BaseModel
from torch import Tensor

from gmooar.formatting import listed
from gmooar.schema.description import significant
from gmooar.tabular.preprocessing.encoding import Encoding

_OTHER_UNIT = 30
"""Times larger or smaller: percentages for shares are beyond it, and most shifts in a population are not."""
CHANCE_OF_BLANKS, _CHANCE_OF_SIZES = 0.01, 0.001
_STEPS_PER_DOUBLING = 2
_NAMED_COLUMNS = 10  # the warnings travel in a header


class UsualInputs(BaseModel):
    """What the held-out rows' cells are like, in aggregate.

    Attributes:
        blank_shares: For each column, the share of cells that are blank or an unseen category.
        sizes: For each column of numbers, its typical size to three digits. None if it has no unit, or is all 0.
        size_counts: For each column of numbers, how many cells lie in each step of a logarithmic scale.
    """

    blank_shares: list[float]
    sizes: list[float | None]
    size_counts: list[dict[int, int]]

    @classmethod
    def fit(cls, encoding: Encoding, held: Tensor) -> Self:
        """Summarizes encoded rows."""
        held = held[:, : encoding.cells]
        counts = []
        for column in held[:, : len(encoding.numbers)].abs().T:
            steps, per_step = _to_steps(column[column > 0]).unique(return_counts=True)
            counts.append(dict(zip(steps.tolist(), per_step.tolist(), strict=True)))
        return cls(
            blank_shares=_find_blanks(encoding, held).float().mean(dim=0).tolist(),
            sizes=[
                None if math.isnan(size) else float(f"{size:.3g}") for size in _compute_sizes(encoding, held).tolist()
            ],
            size_counts=counts,
        )


def _to_steps(sizes: Tensor) -> Tensor:
    return (sizes.double().log2() * _STEPS_PER_DOUBLING).floor().long()


def _find_blanks(encoding: Encoding, rows: Tensor) -> Tensor:
    blank_codes = torch.tensor([c.keys.index("") + 1 if "" in c.keys else 0 for c in encoding.categories])
    numbers, codes = rows.tensor_split([len(encoding.numbers)], dim=1)
    return torch.cat([numbers.isnan(), (codes == 0) | (codes == blank_codes)], dim=1)


def _compute_sizes(encoding: Encoding, rows: Tensor) -> Tensor:
    """Gives each number column's median size among the cells that are not 0, since 0 is the same in any unit."""
    has_unit = torch.tensor([each.kind == "number" and not each.knots for each in encoding.numbers], dtype=torch.bool)
    sizes = rows[:, : len(encoding.numbers)].abs()
    return sizes.where((sizes > 0) & has_unit, math.nan).nanmedian(dim=0).values


class UnusualInputs:
    """Compares encoded rows with the held-out ones. A few rows often look odd, so what chance explains is let pass."""

    def __init__(self, encoding: Encoding, usual: UsualInputs) -> None:
        self._encoding, self._size_counts = encoding, usual.size_counts
        self._names, self._numbers = list(encoding.cell_kinds), len(encoding.numbers)
        self._blank_shares = torch.tensor(usual.blank_shares)
        self._usual_sizes = torch.tensor([math.nan if size is None else size for size in usual.sizes])

    def warnings(self, rows: Tensor) -> list[str]:
        found, rows = {}, rows[:, : len(self._names)]
        blank = _find_blanks(self._encoding, rows).all(dim=0) & (self._blank_shares ** len(rows) < CHANCE_OF_BLANKS)
        for column in blank.nonzero().flatten().tolist():
            what = "blank" if column < self._numbers else "blank, or a category that training never saw,"
            found[column] = f"is {what} in every row, so the predictions do without it."
        sizes = _compute_sizes(self._encoding, rows)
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
        counts, step = self._size_counts[column], int(_to_steps(torch.tensor(size)))
        as_far = sum(count for own, count in counts.items() if (own >= step if larger else own <= step))
        given = int((rows[:, column].abs() > 0).sum())
        return (as_far / sum(counts.values())) ** math.ceil(given / 2)
