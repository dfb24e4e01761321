"""What the objectives that compare groups share."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from torch import Tensor

from gmooar.tabular.analysis.intervals import FAR
from gmooar.tabular.objective_specs.base import OTHER
from gmooar.tabular.objectives.base import TableObjective
from gmooar.tabular.objectives.target import Target


class GroupedObjective(TableObjective):
    """Its value is its metric `gap`: the highest group's figure less the lowest's, among groups that have rows."""

    ideal_is_zero = True
    groups: list[str]

    def over(self, targets: pd.DataFrame) -> Self:
        return self.model_copy(update={"groups": list(targets[self.name].cat.categories)})

    def group_numbers(self, targets: pd.DataFrame) -> pd.Series:
        """Returns each row's place among `groups`, or NaN. A group that it does not name counts as the pooled one."""
        groups, places = targets[self.name], {name: place for place, name in enumerate(self.groups)}
        numbers = [places.get(name, places.get(OTHER, np.nan)) for name in groups.cat.categories]
        return pd.Series(np.array([*numbers, np.nan])[groups.cat.codes], groups.index)

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        return metrics["gap"]


def widest_pair(figures: Tensor, known: Tensor) -> Tensor:
    """+1 at the higher figure of `widest_gap`, -1 at the lower and 0 elsewhere. Ties share, so equals give 0."""
    high, low = figures.where(known, -FAR), figures.where(known, FAR)
    highest, lowest = high.amax(dim=-2, keepdim=True), low.amin(dim=-2, keepdim=True)
    gaps = highest - lowest
    top, bottom, widest = high == highest, low == lowest, gaps == gaps.amax(dim=-1, keepdim=True)
    signs = top / top.sum(dim=-2, keepdim=True) - bottom / bottom.sum(dim=-2, keepdim=True)
    return signs * widest / widest.sum(dim=-1, keepdim=True)
