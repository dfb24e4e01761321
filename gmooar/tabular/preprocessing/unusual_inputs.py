"""Warn about rows that a model can answer, but that are unlike any it learned from."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from pydantic import BaseModel
from torch import Tensor

from gmooar.formatting import format_list
from gmooar.schema.description import format_significant
from gmooar.tabular.preprocessing.encoding import Encoding

_OTHER_UNIT_FACTOR = 30
"""The factor in size that suggests another unit. Percentages for shares exceed it, and most real shifts do not."""
CHANCE_OF_BLANKS, _CHANCE_OF_SIZES = 0.01, 0.001
_STEPS_PER_DOUBLING = 2
_STRAY_FACTOR = 10
"""How many times larger than every known value a single cell must be, at the least, to be taken for a mistake."""
_TAIL_CELLS = 50  # how many of a column's largest cells say how heavy its tail is
_NAMED_COLUMNS = 10  # the warnings must fit in an HTTP header


class UsualInputs(BaseModel):
    """A summary of the held-out rows' cells, which new rows are compared with.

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
        """Summarize the held-out rows.

        Args:
            encoding: The model's encoding.
            held: The encoded rows, shape (rows, cells + embedding dimensions).
        """
        held = held[:, : encoding.cell_count]
        counts = []
        for column in held[:, : len(encoding.numbers)].abs().T:
            steps, per_step = _to_steps(column[column > 0]).unique(return_counts=True)
            counts.append(dict(zip(steps.tolist(), per_step.tolist(), strict=True)))
        sizes = _compute_sizes(encoding, held).tolist()
        return cls(
            blank_shares=_find_blanks(encoding, held).float().mean(dim=0).tolist(),
            sizes=[None if math.isnan(size) else float(f"{size:.3g}") for size in sizes],
            size_counts=counts,
        )


def _to_steps(sizes: Tensor) -> Tensor:
    return (sizes.double().log2() * _STEPS_PER_DOUBLING).floor().long()


def _find_blanks(encoding: Encoding, rows: Tensor) -> Tensor:
    """Mark the cells that are blank or an unknown category."""
    blank_codes = torch.tensor([c.keys.index("") + 1 if "" in c.keys else 0 for c in encoding.categories])
    numbers, codes = rows.tensor_split([len(encoding.numbers)], dim=1)
    return torch.cat([numbers.isnan(), (codes == 0) | (codes == blank_codes)], dim=1)


def _compute_sizes(encoding: Encoding, rows: Tensor) -> Tensor:
    """Compute each number column's median size among the cells that are not 0, since 0 is the same in any unit."""
    has_unit = torch.tensor([each.kind == "number" and not each.knots for each in encoding.numbers], dtype=torch.bool)
    sizes = rows[:, : len(encoding.numbers)].abs()
    return sizes.where((sizes > 0) & has_unit, math.nan).nanmedian(dim=0).values


def _estimate_tail_chance(counts: Mapping[int, int], size: float) -> float:
    """Estimate the chance that a new cell is at least as large as `size`, which is beyond all that were counted.

    The largest cells are taken to follow a power law. The chance is averaged over the exponents that they allow, so it
    stays high if the tail is heavy, or if there are few cells to judge by.

    Args:
        counts: How many held-out cells lie in each step of the logarithmic scale.
        size: The cell's absolute value.
    """
    tail: dict[int, int] = {}
    for step in sorted(counts, reverse=True):
        tail[step] = counts[step]
        if sum(tail.values()) >= _TAIL_CELLS:
            break
    start, tail_cells = min(tail), sum(tail.values())
    total_excess = sum(count * (step + 0.5 - start) for step, count in tail.items())
    excess = math.log2(size) * _STEPS_PER_DOUBLING - start
    return tail_cells / sum(counts.values()) * math.pow(1 + excess / total_excess, -tail_cells)


class UnusualInputs:
    """A comparison of new rows with the held-out ones. A few rows often look odd, so what chance explains passes.

    Args:
        encoding: The model's encoding.
        usual: The summary of the held-out rows.
        score_knots: By the index of its cell, the knots of each `score_column`'s calibration.
    """

    def __init__(self, encoding: Encoding, usual: UsualInputs, score_knots: Mapping[int, Sequence[float]]) -> None:
        self._encoding, self._score_knots = encoding, score_knots
        self._size_counts = usual.size_counts
        self._names = list(encoding.cell_kinds)
        self._number_count = len(encoding.numbers)
        self._blank_shares = torch.tensor(usual.blank_shares)
        self._usual_sizes = torch.tensor([math.nan if size is None else size for size in usual.sizes])
        self._stray_sizes = torch.tensor([self._compute_stray_size(column) for column in range(self._number_count)])

    def list_warnings(self, rows: Tensor) -> list[str]:
        """Warn about the columns of the encoded `rows` that are all blank, in another unit, or have a stray number."""
        rows = rows[:, : len(self._names)]
        findings = self._find_stray_numbers(rows) | self._find_rescaled_scores(rows)
        beyond_chance = self._blank_shares ** len(rows) < CHANCE_OF_BLANKS
        blank = _find_blanks(self._encoding, rows).all(dim=0) & beyond_chance
        for column in blank.nonzero().flatten().tolist():
            what = "blank" if column < self._number_count else "blank, or a category that training never saw,"
            findings[column] = f"is {what} in every row, so the predictions do without it."
        sizes = _compute_sizes(self._encoding, rows)
        far_off = (sizes / self._usual_sizes).log().abs() >= math.log(_OTHER_UNIT_FACTOR)
        for column in far_off.nonzero().flatten().tolist():
            size, usual = float(sizes[column]), float(self._usual_sizes[column])
            if self._estimate_chance(column, size, larger=size > usual, rows=rows) < _CHANCE_OF_SIZES:
                findings[column] = (
                    f"is typically {format_significant(size)} here, and was {format_significant(usual)} in training: "
                    "is it in another unit?"
                )
        columns = sorted(findings)
        warnings = [f"{format_list([self._names[column]])} {findings[column]}" for column in columns[:_NAMED_COLUMNS]]
        others = [self._names[column] for column in columns[_NAMED_COLUMNS:]]
        if others:
            warnings.append(
                f"Also blank throughout, or far from their usual size: {format_list(others, _NAMED_COLUMNS)}."
            )
        return warnings

    def _find_stray_numbers(self, rows: Tensor) -> dict[int, str]:
        """Describe, by column, the largest cell if no tail like the column's own would give one in as many rows."""
        if not len(rows):
            return {}
        numbers = rows[:, : self._number_count].nan_to_num(nan=0)
        sizes, places = numbers.abs().max(dim=0)
        findings = {}
        for column in (sizes >= self._stray_sizes).nonzero().flatten().tolist():
            chance = _estimate_tail_chance(self._size_counts[column], float(sizes[column]))
            if chance * numbers.numel() < _CHANCE_OF_SIZES:
                value = format_significant(float(numbers[places[column], column]))
                findings[column] = f"holds {value}, which is far beyond its values in training: is it a mistake?"
        return findings

    def _compute_stray_size(self, column: int) -> float:
        """Compute the least size at which a cell may be a mistake. A column with no unit has none."""
        if self._usual_sizes[column].isnan():
            return math.inf
        held_out_end = math.pow(2, (max(self._size_counts[column]) + 1) / _STEPS_PER_DOUBLING)
        # The bins' edges come from the training rows, which may hold a rare code that no held-out row does.
        training_end = max(map(abs, self._encoding.numbers[column].edges), default=0.0)
        return _STRAY_FACTOR * max(held_out_end, training_end)

    def _find_rescaled_scores(self, rows: Tensor) -> dict[int, str]:
        """Describe, by column, the scores that lie mostly beyond their outer knots."""
        findings = {}
        for column, knots in self._score_knots.items():
            share = float(((rows[:, column] < knots[0]) | (rows[:, column] > knots[-1])).float().mean())
            # A knot is the mean of an equal part of the rows, so about one part lies outside. The bound is Hoeffding's.
            chance = math.exp(-2 * len(rows) * (share - 1 / len(knots)) ** 2)
            if share > 0.5 and chance < _CHANCE_OF_SIZES:
                findings[column] = (
                    f"lies outside {format_significant(knots[0])} to {format_significant(knots[-1])}, where most "
                    f"scores lay in training, in {share:.0%} of the rows: is it on another scale?"
                )
        return findings

    def _estimate_chance(self, column: int, size: float, larger: bool, rows: Tensor) -> float:
        """Estimate the chance that half of as many held-out cells as `rows` fill would be as far out as `size`."""
        counts = self._size_counts[column]
        size_step = int(_to_steps(torch.tensor(size)))
        if larger:
            as_far = sum(count for step, count in counts.items() if step >= size_step)
        else:
            as_far = sum(count for step, count in counts.items() if step <= size_step)
        nonzero = int((rows[:, column].abs() > 0).sum())
        return (as_far / sum(counts.values())) ** math.ceil(nonzero / 2)
