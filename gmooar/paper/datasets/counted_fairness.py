"""The paper's fairness measure, kept only so that its figures can be reproduced.

It subtracts two groups' *counts* of true positives and divides by all rows, where equal opportunity subtracts their
*rates*. So it is lowest when the larger group's true positive rate is pushed far below the smaller group's.
"""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor

from gmooar.tabular.analysis.bounds import RateCounts
from gmooar.tabular.objectives.fairness import FairnessObjective
from gmooar.tabular.objectives.target import Target

_BATCH_SIZE = 256


class CountedFairness(FairnessObjective):
    """The difference between two groups' counts of true positives, divided by the number of rows."""

    type: Literal["counted"] = "counted"  # type: ignore[assignment]

    def _compute_difference(self, selected: Tensor, cells: Tensor) -> Tensor:
        first, second = self.sum_by_cell(selected, cells)[..., 1].unbind(1)
        return (first - second).abs() / len(cells)

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Compute the difference with each decision relaxed to `tanh(sigmoid(margin))`."""
        return self._compute_difference(self.of.margin(outputs, self.favourable).sigmoid().tanh(), target.values)

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Add `count_difference`, which is a mean over batches of 256 rows, as published."""
        selected = self.is_selected(outputs).to(outputs.dtype)
        batches = map(self._compute_difference, selected.split(_BATCH_SIZE, dim=1), target.values.split(_BATCH_SIZE))
        return super().metrics(outputs, target) | {"count_difference": torch.stack(list(batches)).mean(dim=0)}

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        """Return `count_difference` as the objective's value."""
        return metrics["count_difference"]

    def count_rates(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, RateCounts]:
        """Leave out the counts for the objective itself, which is not a gap between rates."""
        return {key: tally for key, tally in super().count_rates(outputs, target, whole).items() if key != self.name}
