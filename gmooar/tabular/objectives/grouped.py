"""What the objectives that compare groups share."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor

from gmooar.tabular.analysis.intervals import FAR
from gmooar.tabular.objective_specs.base import POOLED
from gmooar.tabular.objectives.base import TableObjective
from gmooar.tabular.objectives.target import Target


class GroupedObjective(TableObjective):
    """An objective that compares groups.

    Its value is its metric `gap`: the highest group's figure less the lowest's, among the groups that have rows.

    Attributes:
        groups: The groups' names.
    """

    ideal_is_zero = True
    groups: list[str]

    def adapt_to(self, targets: pd.DataFrame) -> Self:
        """Return a copy whose groups are those of `targets`."""
        return self.model_copy(update={"groups": list(targets[self.name].cat.categories)})

    def find_group_indices(self, targets: pd.DataFrame) -> pd.Series:
        """Return each row's index in `groups`, or NaN. An unknown group in `targets` counts as the pooled one."""
        groups = targets[self.name]
        indices = {name: index for index, name in enumerate(self.groups)}
        index_by_code = [indices.get(name, indices.get(POOLED, np.nan)) for name in groups.cat.categories]
        # A blank has the code -1, and so picks the NaN at the end.
        return pd.Series(np.array([*index_by_code, np.nan])[groups.cat.codes], groups.index)

    def find_groups(self, target: Target) -> Tensor:
        """Return each row's index in `groups` from a `target`. A row without a group gets 0, and has no weight."""
        return target.values.long()

    @property
    def counted_labels(self) -> list[tuple[bool, bool]]:
        """For each rate that is compared: whether rows with another label count in it, and whether those with it do."""
        return [(True, True)]

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        """Return the gap."""
        return metrics["gap"]


def mark_widest_pair(figures: Tensor, known: Tensor) -> Tensor:
    """Mark the two groups that lie furthest apart, which gives the gradient of the widest gap.

    Args:
        figures: Each group's figures, shape (..., groups, rates).
        known: Whether each figure has rows behind it, in a shape that broadcasts to the same.

    Returns:
        +1 at the higher figure, -1 at the lower and 0 elsewhere. Ties share their mark, so equal figures give 0.
    """
    for_highest, for_lowest = figures.where(known, -FAR), figures.where(known, FAR)
    highest, lowest = for_highest.amax(dim=-2, keepdim=True), for_lowest.amin(dim=-2, keepdim=True)
    gaps = highest - lowest
    is_highest, is_lowest = for_highest == highest, for_lowest == lowest
    is_widest = gaps == gaps.amax(dim=-1, keepdim=True)
    signs = is_highest / is_highest.sum(dim=-2, keepdim=True) - is_lowest / is_lowest.sum(dim=-2, keepdim=True)
    return signs * is_widest / is_widest.sum(dim=-1, keepdim=True)
