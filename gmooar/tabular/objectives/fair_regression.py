"""The gap between groups in a regression's mean prediction, or in its RMSE."""

from collections.abc import Mapping
from typing import Literal, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.tabular.analysis.bounds import MeanGap, RateCounts, RootMeanGap
from gmooar.tabular.analysis.intervals import compute_range_interval, compute_widest_gap, take_square_root
from gmooar.tabular.objective_specs.base import FEW_ROWS
from gmooar.tabular.objective_specs.fairness import RegressionFairness
from gmooar.tabular.objectives.base import Findings, Fitting
from gmooar.tabular.objectives.grouped import GroupedObjective, mark_widest_pair
from gmooar.tabular.objectives.regression import RegressionObjective
from gmooar.tabular.objectives.target import Target, as_divisor
from gmooar.tabular.results.evidence import RegressionGroup

_LEAST_SQUARE = 1e-12  # as a share of the labels' variance, since a square root has no gradient at 0


class FairRegression(GroupedObjective):
    """A fairness objective on a regression.

    Attributes:
        of: The regression.
        compares_errors: Whether the groups' RMSEs are compared, rather than their mean predictions.
    """

    type: Literal["fair regression"] = "fair regression"
    of: RegressionObjective
    compares_errors: bool

    @classmethod
    def fit(cls, spec: RegressionFairness, fitting: Fitting) -> Self:
        """Take the fitted regression, and the groups of the training rows."""
        groups, errors = list(fitting.targets[spec.name].cat.categories), spec.criterion == "error_parity"
        return cls(name=spec.name, of=fitting.tasks[spec.of], groups=groups, compares_errors=errors)

    @property
    def loss_scale(self) -> float:
        """The standard deviation of the training labels."""
        return self.of.scale

    def compute_reference(self, constant_loss: float) -> float:
        """Allow for two standard deviations, the most that the means of two groups of one size can lie apart."""
        return super().compute_reference(max(constant_loss, 2 * self.of.scale))

    @property
    def met_by_constant(self) -> list[str]:
        """The regression, if means are compared. A constant prediction does not make errors equal."""
        return [] if self.compares_errors else [self.of.name]

    def target(self, targets: pd.DataFrame) -> Tensor:
        """Encode each row's group as its index."""
        return torch.tensor(self.find_group_indices(targets).to_numpy(), dtype=torch.float32)

    def _measure_groups(self, outputs: Tensor, target: Target, parts: int) -> tuple[Tensor, Tensor]:
        """Compute each group's mean prediction or RMSE, in each of some interleaved `parts` of the rows.

        Returns:
            The figures, shape (vectors, parts, groups, 1), and whether each has rows, shape (1, parts, groups, 1).
        """
        if self.compares_errors:
            cells = self.of.squared_errors(outputs, target.tasks[self.of.name])
            target = target.restrict_to_labelled(self.of.name)
        else:
            cells = self.of.standardise(outputs[..., self.of.start]) * self.of.scale
        part_of_row = torch.arange(cells.shape[1], device=cells.device) % parts
        bins = part_of_row * len(self.groups) + target.values.long()

        def sum_by_bin(values: Tensor) -> Tensor:
            totals = values.new_zeros(len(values), parts * len(self.groups)).index_add(
                1, bins, target.apply_weights(values)
            )
            return totals.view(len(values), parts, -1, 1)

        sums, sizes = sum_by_bin(cells), sum_by_bin(torch.ones_like(cells[:1]))
        figures = sums / as_divisor(sizes)
        if self.compares_errors:
            figures = figures.clamp(min=_LEAST_SQUARE * self.of.scale**2).sqrt()
        return figures, sizes > 0

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the batch's gap, with a cross-fitted gradient.

        One half of the batch picks the highest and lowest groups, and the other half supplies the gradient. Otherwise
        a gap that is due to chance would be trained away too.
        """
        halves, known = self._measure_groups(outputs, target, 2)
        signs = mark_widest_pair(halves.detach(), known.all(dim=1, keepdim=True)).flip(1)
        cross_fitted_gap = (signs * halves).sum(dim=(1, 2, 3)) / 2
        gap = compute_widest_gap(*self._measure_groups(outputs.detach(), target, 1))[:, 0]
        return gap + (cross_fitted_gap - cross_fitted_gap.detach())

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the gap."""
        figures, known = self._measure_groups(outputs, target, 1)
        return {"gap": compute_widest_gap(figures, known)[:, 0]}

    def count_rates(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, RateCounts]:
        """Return the sums behind the gap."""
        if self.compares_errors:
            cells = self.of.squared_errors(outputs, target.tasks[self.of.name])
            target = target.restrict_to_labelled(self.of.name)
        else:
            cells = self.of.scores(outputs)[..., 0] - self.of.mean  # centred, or a variance could drown in rounding

        def sum_by_group(values: Tensor) -> Tensor:
            return values.new_zeros(len(values), len(self.groups)).index_add(1, target.values.long(), values)[..., None]

        kind = RootMeanGap if self.compares_errors else MeanGap
        *_, second_moments, _ = target.sum_hits(cells.square(), sum_by_group)
        sums = kind(*target.sum_hits(cells, sum_by_group), second_moments=second_moments)
        return dict.fromkeys([self.name, f"{self.name}.gap"], sums)

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """Return each group's figures, and the gap's interval if at least two groups have rows."""
        labels = target.tasks[self.of.name]
        predicted, errors = self.of.scores(outputs)[0, :, 0], self.of.squared_errors(outputs, labels)[0]
        groups = []
        for index, name in enumerate(self.groups):
            members = target.restrict_to(target.values == index)
            labelled, count = members.restrict_to_labelled(self.of.name), int(members.mask.sum())
            mean_prediction = members.estimate_mean(predicted) if count else None
            mean_label, rmse = None, None
            if labelled.mask.any():
                mean_label = float(labelled.mean(labels.values)) * self.of.scale + self.of.mean
                rmse = take_square_root(labelled.estimate_mean(errors))
            groups.append(
                RegressionGroup(
                    name=name, rows=count, mean_prediction=mean_prediction, mean_label=mean_label, rmse=rmse
                )
            )
        warnings = tuple(
            f"Group {group.name!r} has {group.rows:,} {rows} rows: too few for its figures to be sure."
            for group in groups
            if group.rows < FEW_ROWS
        )
        by_group = [group.rmse if self.compares_errors else group.mean_prediction for group in groups]
        known = [estimate for estimate in by_group if estimate is not None]
        estimates = {"gap": compute_range_interval(known)} if len(known) > 1 else {}
        return Findings(estimates, warnings=warnings, regression_groups=groups)
