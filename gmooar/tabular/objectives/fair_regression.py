"""The gap between groups in a regression's mean prediction, or in its RMSE."""

from collections.abc import Mapping
from typing import Literal, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.tabular.analysis.intervals import range_interval, root_of, widest_gap
from gmooar.tabular.objective_specs.base import FEW_ROWS
from gmooar.tabular.objective_specs.fairness import RegressionFairness
from gmooar.tabular.objectives.base import Findings, Fitting
from gmooar.tabular.objectives.grouped import GroupedObjective, widest_pair
from gmooar.tabular.objectives.regression import RegressionObjective
from gmooar.tabular.objectives.target import Target, divisor
from gmooar.tabular.results.evidence import RegressionGroup

_LEAST_SQUARE = 1e-12  # of the labels' variance: a root has no gradient at 0


class FairRegression(GroupedObjective):
    type: Literal["fair regression"] = "fair regression"
    of: RegressionObjective
    compares_errors: bool

    @classmethod
    def fit(cls, spec: RegressionFairness, fitting: Fitting) -> Self:
        groups, errors = list(fitting.targets[spec.name].cat.categories), spec.criterion == "error_parity"
        return cls(name=spec.name, of=fitting.tasks[spec.of], groups=groups, compares_errors=errors)

    @property
    def loss_scale(self) -> float:
        return self.of.scale

    def reference(self, constant_loss: float) -> float:
        """The means of two groups of one size lie at most two standard deviations apart."""
        return super().reference(max(constant_loss, 2 * self.of.scale))

    @property
    def met_by_constant(self) -> list[str]:
        return [] if self.compares_errors else [self.of.name]

    def target(self, targets: pd.DataFrame) -> Tensor:
        return torch.tensor(self.group_numbers(targets).to_numpy(), dtype=torch.float32)

    def _by_group(self, outputs: Tensor, target: Target, parts: int) -> tuple[Tensor, Tensor]:
        """The figure in each of some interleaved parts of the rows, shape (vectors, parts, groups, 1), and if known."""
        cells = outputs[..., self.of.start] * self.of.scale
        if self.compares_errors:
            cells, target = (
                self.of.squared_errors(outputs, target.tasks[self.of.name]),
                target.labelled_for(self.of.name),
            )
        places = torch.arange(cells.shape[1], device=cells.device) % parts * len(self.groups) + target.values.long()
        sums, sizes = (
            each.new_zeros(len(each), parts * len(self.groups))
            .index_add(1, places, target.weighed(each))
            .view(len(each), parts, -1, 1)
            for each in (cells, torch.ones_like(cells[:1]))
        )
        means = sums / divisor(sizes)
        return means.clamp(min=_LEAST_SQUARE * self.of.loss_scale).sqrt() if self.compares_errors else means, sizes > 0

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Each half of the batch says which groups the other draws together, or a chance gap would be trained away."""
        halves, known = self._by_group(outputs, target, 2)
        signs = widest_pair(halves.detach(), known.all(dim=1, keepdim=True)).flip(1)
        narrowing = (signs * halves).sum(dim=(1, 2, 3)) / 2
        return widest_gap(*self._by_group(outputs.detach(), target, 1))[:, 0] + (narrowing - narrowing.detach())

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        figures, known = self._by_group(outputs, target, 1)
        return {"gap": widest_gap(figures, known)[:, 0]}

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        labels, groups = target.tasks[self.of.name], []
        predicted, errors = self.of.scores(outputs)[0, :, 0], self.of.squared_errors(outputs, labels)[0]
        for number, name in enumerate(self.groups):
            members = target.only(target.values == number)
            labelled, count = members.labelled_for(self.of.name), int(members.counted.sum())
            has_labels = bool(labelled.counted.any())
            groups.append(
                RegressionGroup(
                    name=name,
                    rows=count,
                    mean_prediction=members.interval(predicted) if count else None,
                    mean_label=float(labelled.mean(labels.values)) * self.of.scale + self.of.mean
                    if has_labels
                    else None,
                    rmse=root_of(labelled.interval(errors)) if has_labels else None,
                )
            )
        warnings = tuple(
            f"Group {group.name!r} has {group.rows:,} {rows} rows: too few for its figures to be sure."
            for group in groups
            if group.rows < FEW_ROWS
        )
        compared = [each for group in groups if (each := group.rmse if self.compares_errors else group.mean_prediction)]
        estimates = {"gap": range_interval(compared)} if len(compared) > 1 else {}
        return Findings(estimates, warnings=warnings, regression_groups=groups)
