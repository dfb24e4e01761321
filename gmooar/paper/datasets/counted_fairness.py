"""The paper's fairness measure, kept only so that its figures can be reproduced.

It subtracts two groups' *counts* of true positives and divides by all rows, where equal opportunity subtracts their
*rates*. So it is lowest when the larger group's true positive rate is pushed far below the smaller group's.
"""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor

from gmooar.tabular.analysis.bounds import Tally
from gmooar.tabular.objectives.fairness import FairnessObjective
from gmooar.tabular.objectives.target import Target

_ROWS_A_BATCH = 256


class CountedFairness(FairnessObjective):
    type: Literal["counted"] = "counted"  # type: ignore[assignment]

    def _difference(self, selected: Tensor, cells: Tensor) -> Tensor:
        first, second = self.counts(selected, cells)[..., 1].unbind(1)
        return (first - second).abs() / len(cells)

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        return self._difference(self.of.margin(outputs, self.favourable).sigmoid().tanh(), target.values)

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """The reported value is a mean over batches, as published."""
        selected = self.selected(outputs).to(outputs.dtype)
        batches = map(self._difference, selected.split(_ROWS_A_BATCH, dim=1), target.values.split(_ROWS_A_BATCH))
        return super().metrics(outputs, target) | {"count_difference": torch.stack(list(batches)).mean(dim=0)}

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        return metrics["count_difference"]

    def tallies(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, Tally]:
        return {key: tally for key, tally in super().tallies(outputs, target, whole).items() if key != self.name}
