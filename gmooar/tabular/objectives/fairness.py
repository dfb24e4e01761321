"""The gap between groups in a classification's decisions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from gmooar.formatting import format_list
from gmooar.schema.base import Spec
from gmooar.schema.results import Split
from gmooar.tabular.analysis.bounds import RateCounts, RateGap, RateRatio
from gmooar.tabular.analysis.intervals import compute_gap_interval, compute_ratio_interval, compute_widest_gap
from gmooar.tabular.objective_specs.base import POOLED
from gmooar.tabular.objective_specs.fairness import Criterion, Fairness
from gmooar.tabular.objectives.base import Findings, Fitting
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.group_rates import measure_group_rates, warn_of_small_groups
from gmooar.tabular.objectives.grouped import GroupedObjective, mark_widest_pair
from gmooar.tabular.objectives.target import Target, as_divisor
from gmooar.tabular.results.evidence import GAP, RATE, CutOff, Group

_SELECTION_RATES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# A solution is lopsided if it makes its rarer decision less than this share as often as the most accurate one does.
_LOPSIDED_SHARE = 2 / 3
_LEAST_NARROWING_TO_WARN = 0.02


class Surrogate(Spec):
    """The settings of the soft decisions that give the gap a gradient.

    Attributes:
        temperature: What a margin is divided by before the sigmoid.
        rare_share: Of two classes, one is rare if its share is below this.
        rare_gap_weight: With a rare class, the factor on the gap's gradient.
        rare_error_weight: With a rare class, the weight of the error rate's gradient, which is added to it.
    """

    temperature: float
    rare_share: float
    rare_gap_weight: float
    rare_error_weight: float


class FairnessObjective(GroupedObjective):
    """A fairness objective on a classification.

    A *cell* is a group together with a label, favourable or not. A row is *selected* if it gets the favourable outcome.

    Attributes:
        of: The classification.
        criterion: Which rates are compared between groups.
        reference_group: The group that `ratio` divides by, in place of the highest.
        min_group_size: The fewest rows that a group needs to count in `ratio`.
        covers_every_class: Whether, with over two classes, the gap is the widest of any class, each against the rest.
            If not, it is the favourable one's. The ratio is always that class's.
        surrogate: The recipe's settings for the loss. They are not stored, since a saved model needs no loss.
    """

    type: Literal["fairness"] = "fairness"
    of: ClassificationObjective
    criterion: Criterion
    reference_group: str | None = None
    min_group_size: int | None = None
    covers_every_class: bool = False
    surrogate: Surrogate | None = Field(None, exclude=True)

    @classmethod
    def fit(cls, spec: Fairness, fitting: Fitting) -> Self:
        """Take the fitted classification, and the groups of the training rows."""
        return cls(
            name=spec.name,
            of=fitting.tasks[spec.of],
            criterion=spec.criterion,
            groups=list(fitting.targets[spec.name].cat.categories),
            reference_group=spec.reference,
            min_group_size=spec.min_group_size,
            covers_every_class=len(fitting.tasks[spec.of].constant_outputs) > 1,
            surrogate=Surrogate(**fitting.settings),
        )

    @cached_property
    def favourable(self) -> int:
        """The index of the favourable class."""
        assert self.of.favourable is not None
        return self.of.favourable

    def target(self, targets: pd.DataFrame) -> Tensor:
        """Encode each row's cell: twice its group's index, plus 1 if its label is the favourable one."""
        groups = torch.tensor(self.find_group_indices(targets).to_numpy(), dtype=torch.float32)
        return 2 * groups + (self.of.target(targets) == self.favourable)

    def find_groups(self, target: Target) -> Tensor:
        """Return the group of each row's cell."""
        return target.values.long() // 2

    @property
    def counted_labels(self) -> list[tuple[bool, bool]]:
        """All rows, or those with the label and, for equalized odds, those without it."""
        if self.criterion == "demographic_parity":
            return [(True, True)]
        return [(False, True)] if self.criterion == "equal_opportunity" else [(True, False), (False, True)]

    def _restrict_to_compared(self, target: Target) -> Target:
        """Keep the rows that the criterion compares: all for demographic parity, and else the labelled ones."""
        return target if self.criterion == "demographic_parity" else target.restrict_to_labelled(self.of.name)

    def is_selected(self, outputs: Tensor) -> Tensor:
        """Return whether `outputs` give each row the favourable outcome, shape (vectors, rows)."""
        return self.of.decisions(outputs) == self.favourable

    def sum_by_cell(self, selected: Tensor, cells: Tensor) -> Tensor:
        """Sum values by cell.

        Args:
            selected: A value for each row, shape (vectors, rows).
            cells: Each row's cell, shape (rows,).

        Returns:
            Shape (vectors, groups, 2), with the unfavourable label first.
        """
        totals = selected.new_zeros(len(selected), 2 * len(self.groups)).index_add(1, cells.long(), selected)
        return totals.unflatten(1, (-1, 2))

    def to_compared_rates(self, by_cell: Tensor) -> Tensor:
        """Turn counts `by_cell`, shape (..., groups, 2), into counts by compared rate, shape (..., groups, rates)."""
        if self.criterion == "demographic_parity":
            return by_cell.sum(dim=-1, keepdim=True)
        return by_cell[..., 1:] if self.criterion == "equal_opportunity" else by_cell

    def _compute_gap(self, selected: Tensor, sizes: Tensor) -> Tensor:
        """Return the gap, from the selected weight and the whole weight in each cell."""
        sizes = self.to_compared_rates(sizes)
        return compute_widest_gap(self.to_compared_rates(selected) / as_divisor(sizes), sizes > 0)

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the gap in hard decisions, with a gradient that narrows it through soft ones.

        Hard decisions pick the highest and lowest groups, since the soft gap reaches zero in the wrong place. The
        gradient is cross-fitted: one half of the batch picks the groups, and the other half supplies the gradient.
        Otherwise a batch's chance gap would be trained away too, which only a constant answer can do.
        """
        if not self.covers_every_class:
            return self._compute_class_loss(self.of.margin(outputs, self.favourable), target)
        first_cells, labels = target.values - target.values % 2, target.tasks[self.of.name].values
        by_class = [
            self._compute_class_loss(
                self.of.margin(outputs, label), replace(target, values=first_cells + (labels == label))
            )
            for label, name in enumerate(self.of.classes)
            if name != POOLED
        ]
        # The value is the widest gap. Every class gives a gradient, since the widest in a batch is mostly chance.
        losses = torch.stack(by_class)
        return losses.detach().amax(dim=0) + (losses - losses.detach()).sum(dim=0) / 2

    def _compute_class_loss(self, margin: Tensor, target: Target) -> Tensor:
        """Return the loss for one class, given its `margin` and the target as if it were the favourable one."""
        surrogate = self.surrogate
        assert surrogate is not None
        target, cells = self._restrict_to_compared(target), target.values.long()
        bins = cells * 2 + torch.arange(len(cells), device=cells.device) % 2  # by cell, and by half of the batch
        with torch.no_grad():
            # The sizes are counted in the same pass, as the decisions of one more model, which selects everyone.
            hard = functional.pad((margin > 0).to(margin.dtype), (0, 0, 0, 1), value=1)
            by_bin = hard.new_zeros(len(hard), 4 * len(self.groups)).index_add_(1, bins, target.apply_weights(hard))
            by_half = by_bin.unflatten(1, (-1, 2, 2)).movedim(3, 0)  # (halves, vectors + 1, groups, labels)
            whole_batch, by_rate = by_half.sum(dim=0), self.to_compared_rates(by_half)
            hits, sizes = by_rate[:, :-1], by_rate[:, -1:]
            divisors = as_divisor(sizes)
            signs = mark_widest_pair(hits / divisors, sizes > 0)
            # A slope is what selecting a row adds to the gap between the groups that the other half picked.
            cell_slopes = self.to_cells(signs.flip(0) / (2 * divisors))
            slopes = target.apply_weights(cell_slopes.movedim(0, 3).flatten(1).index_select(1, bins))
            is_rare = len(self.of.classes) == 2 and min(self.of.shares) < surrogate.rare_share
            if is_rare and self.of.held_shares is None:
                error_slopes = self._compute_error_slopes(target)
                slopes = surrogate.rare_gap_weight * slopes + surrogate.rare_error_weight * error_slopes
        soft_gap = (slopes * (margin / surrogate.temperature).sigmoid()).sum(dim=1)
        return self._compute_gap(whole_batch[:-1], whole_batch[-1:]) + (soft_gap - soft_gap.detach())

    def _compute_error_slopes(self, target: Target) -> Tensor:
        """Return what selecting each row adds to the error rate. The threshold weighs the two kinds of error.

        Giving a rare outcome to nobody closes any gap, and costs little cross-entropy. So the loss charges for errors.
        """
        weights = target.restrict_to_labelled(self.of.name).apply_weights(torch.ones_like(target.values))
        return 2 * (self.of.threshold - target.values % 2) * weights / as_divisor(weights.sum())

    def to_cells(self, by_rate: Tensor) -> Tensor:
        """Spread values `by_rate`, shape (..., groups, rates), over the cells.

        Each cell gets the value of the rate that it counts towards, or 0 if there is none. This is the transpose of
        `to_compared_rates`.
        """
        if self.criterion == "equal_opportunity":
            return functional.pad(by_rate, (1, 0))
        return by_rate.expand(*by_rate.shape[:-1], 2)

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the gap."""
        by_class = [self._measure_gap(*pair) for pair in self._iterate_compared_classes(outputs, target)]
        return {"gap": torch.stack(by_class).amax(dim=0)}

    def _iterate_compared_classes(self, outputs: Tensor, target: Target) -> Iterator[tuple[Tensor, Target]]:
        """Yield, for each class in the gap, which rows get it and the target as if that class were the favourable."""
        decisions = self.of.decisions(outputs)
        if not self.covers_every_class:
            yield (decisions == self.favourable).to(outputs.dtype), target
            return
        first_cells, labels = target.values - target.values % 2, target.tasks[self.of.name].values
        for label, name in enumerate(self.of.classes):
            if name != POOLED:  # too few rows have that label for a rate among them
                yield (decisions == label).to(outputs.dtype), replace(target, values=first_cells + (labels == label))

    def _sum_hits(self, selected: Tensor, target: Target) -> list[np.ndarray]:
        """Return the sums behind the compared rates of some decisions, each with the axes (..., groups, rates)."""
        return self._restrict_to_compared(target).sum_hits(
            selected, lambda rows: self.to_compared_rates(self.sum_by_cell(rows, target.values))
        )

    def _sum_weights(self, selected: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        """Return the selected weight in each cell, and the cell's whole weight."""
        rows = self._restrict_to_compared(target)
        hits = self.sum_by_cell(rows.apply_weights(selected), target.values)
        sizes = self.sum_by_cell(rows.apply_weights(torch.ones_like(selected[:1])), target.values)
        return hits, sizes

    def _measure_gap(self, selected: Tensor, target: Target) -> Tensor:
        """Return the gap in some decisions, which have shape (vectors, rows)."""
        return self._compute_gap(*self._sum_weights(selected, target))

    def _is_measurable(self, target: Target) -> bool:
        """Return whether each rate is known for two groups. If not, a gap of 0 would pass for fairness."""
        sizes = self.to_compared_rates(self.sum_by_cell(self._restrict_to_compared(target).mask[None], target.values))
        return bool(((sizes > 0).sum(dim=1) > 1).all())

    def _is_in_ratio(self, target: Target) -> Tensor:
        """Return whether each group has enough rows to count in the ratio."""
        return self.sum_by_cell(target.mask[None], target.values)[0].sum(dim=1) >= (self.min_group_size or 1)

    def compute_slow_metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the lowest group's rate over the highest's, or over the reference group's.

        With two compared rates, the lower ratio counts. It is NaN without two groups, or where the denominator is 0.
        """
        hits, sizes = map(
            self.to_compared_rates, self._sum_weights(self.is_selected(outputs).to(outputs.dtype), target)
        )
        known = (sizes > 0) & self._is_in_ratio(target)[:, None]
        rates = (hits / sizes).where(known, math.nan)
        if self.reference_group is None:
            denominators = rates.nan_to_num(0).amax(dim=1)
        else:
            denominators = rates[:, self.groups.index(self.reference_group)]
        ratios = (rates.nan_to_num(1).amin(dim=1) / denominators).where(known.sum(dim=1) > 1, math.nan)
        return {"ratio": ratios.nan_to_num(1).amin(dim=1).where(~ratios.isnan().all(dim=1), math.nan)}

    def count_rates(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, RateCounts]:
        """Return the counts behind the gap and, if `whole` has two groups to divide, behind the ratio."""
        by_class = [self._sum_hits(*pair) for pair in self._iterate_compared_classes(outputs, target)]
        gap = RateGap(*(np.concatenate(arrays, axis=-1) for arrays in zip(*by_class, strict=True)))
        by_key: dict[str, RateCounts] = dict.fromkeys([self.name, f"{self.name}.gap"], gap)
        sums = self._sum_hits(self.is_selected(outputs), target) if self.covers_every_class else by_class[0]
        in_ratio = self._is_in_ratio(whole).numpy()
        may_divide = in_ratio & [self.reference_group in (None, name) for name in self.groups]
        numerators, denominators = np.nonzero(np.outer(in_ratio, may_divide) & ~np.eye(len(in_ratio), dtype=bool))
        if len(numerators):
            by_key[f"{self.name}.ratio"] = RateRatio(*sums, pairs=(numerators, denominators))
        return by_key

    def _measure_at_rates(self, outputs: Tensor, target: Target, rates: Sequence[float]) -> list[CutOff]:
        """Measure the first solution's gap with its threshold moved to give about each of these selection `rates`."""
        margins = self.of.margin(outputs[0], self.favourable)
        ranked, order = margins.sort(descending=True)
        weights = target.all_rows.apply_weights(torch.ones_like(margins))[order]
        first_refused = torch.searchsorted(weights.cumsum(0) - weights / 2, margins.new_tensor(rates) * weights.sum())
        thresholds = functional.pad(ranked, (0, 1), value=-math.inf)[first_refused, None]
        selected = (margins > thresholds).double()
        pairs = zip(target.all_rows.mean(selected).tolist(), self._measure_gap(selected, target).tolist(), strict=True)
        return [CutOff(selection_rate=rate, gap=gap) for rate, gap in pairs]

    def find_warnings(self, outputs: Tensor, target: Target, split: Split) -> list[str]:
        """Warn if the gap cannot be measured, or is narrow mainly because nearly everyone gets the same answer."""
        selected = self.is_selected(outputs).double()
        if not self._is_measurable(target):
            return [
                f"On {split}, fewer than two groups have rows to compare, so the gap of {self.name!r} says nothing."
            ]
        rate, accurate_rate = target.all_rows.mean(selected).tolist()
        gap, accurate_gap = self._measure_gap(selected, target).tolist()
        is_lopsided = min(rate, 1 - rate) < _LOPSIDED_SHARE * min(accurate_rate, 1 - accurate_rate)
        narrowing = accurate_gap - gap
        if not is_lopsided or narrowing <= _LEAST_NARROWING_TO_WARN:
            return []
        (at_same_rate,) = self._measure_at_rates(outputs, target, [accurate_rate])
        if at_same_rate.gap - gap <= narrowing / 2:
            return []
        return [
            f"On {split}, this model narrows the gap of {self.name!r} mainly by giving "
            f"{self.of.classes[self.favourable]!r} to nearly {'everyone' if rate > 0.5 else 'no one'}: it selects "
            f"{RATE.format(rate)}, and the most accurate one {RATE.format(accurate_rate)}. If it selected that share, "
            f"its gap would be {GAP.format(at_same_rate.gap)}, not {GAP.format(gap)}."
        ]

    def compute_reference(self, constant_loss: float) -> float:
        """Return 1, the widest gap there can be."""
        return 1.0

    @property
    def met_by_constant(self) -> list[str]:
        """The classification, since one answer for everyone leaves no gap."""
        return [self.of.name]

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """Return each group's rates, the intervals of the gap and the ratio, and the gap at other selection rates."""
        probability = self.of.probabilities(outputs)[0, :, self.favourable]
        groups = measure_group_rates(
            self.groups, self.is_selected(outputs)[0], probability, target, target.restrict_to_labelled(self.of.name)
        )
        if self.covers_every_class:
            self._add_class_shares(groups, outputs, target)
        warnings = warn_of_small_groups(groups, rows, self.of.classes[self.favourable])
        small = [group.name for group in groups if 0 < group.rows < (self.min_group_size or 0)]
        if small:
            cause = f"fewer than {self.min_group_size:,} {rows} rows"
            warnings.append(f"The ratio of {self.name!r} leaves out {format_list(small, 5)}: {cause}.")
        if not self._is_measurable(target):
            return Findings({}, groups, tuple(warnings))
        counts = self.count_rates(outputs, target, target)
        gap, ratio = counts[f"{self.name}.gap"], counts.get(f"{self.name}.ratio")
        estimates = {"gap": compute_gap_interval(torch.tensor(gap.rates[0]), torch.tensor(gap.rows[0]))}
        if isinstance(ratio, RateRatio) and "ratio" in figures:
            estimates["ratio"] = compute_ratio_interval(figures["ratio"], ratio)
        cut_offs = None if self.covers_every_class else self._measure_at_rates(outputs, target, _SELECTION_RATES)
        return Findings(estimates, groups, tuple(warnings), cut_offs)

    def _add_class_shares(self, groups: Sequence[Group], outputs: Tensor, target: Target) -> None:
        """Give each of the `groups` the share of its rows that the first solution puts in each class."""
        decided = functional.one_hot(self.of.decisions(outputs)[0], len(self.of.classes)).T.to(outputs.dtype)
        totals = self.sum_by_cell(target.apply_weights(decided), target.values).sum(dim=2)
        for group, by_class in zip(groups, totals.T, strict=True):
            if by_class.any():
                group.class_shares = dict(zip(self.of.classes, (by_class / by_class.sum()).tolist(), strict=True))
