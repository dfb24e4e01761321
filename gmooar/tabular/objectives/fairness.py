"""The gap between groups in a classification's decisions."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from gmooar.formatting import listed
from gmooar.schema.base import Spec
from gmooar.schema.results import Split
from gmooar.tabular.analysis.bounds import RateGap, RateRatio, Tally
from gmooar.tabular.analysis.intervals import gap_interval, ratio_interval, widest_gap
from gmooar.tabular.objective_specs.fairness import Criterion, Fairness
from gmooar.tabular.objectives.base import Findings, Fitting
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.group_rates import group_rates, too_few_rows
from gmooar.tabular.objectives.grouped import GroupedObjective, widest_pair
from gmooar.tabular.objectives.target import Target, divisor
from gmooar.tabular.results.evidence import GAP, RATE, CutOff

_CUT_OFFS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_SQUEEZED = 2 / 3  # of how often the most accurate model makes its rarer decision
_WORTH_A_CAUTION = 0.02


class Surrogate(Spec):
    """What gives hard decisions a gradient."""

    temperature: float
    rare_share: float
    rare_gap_weight: float
    rare_error_weight: float


class FairnessObjective(GroupedObjective):
    type: Literal["fairness"] = "fairness"
    of: ClassificationObjective
    criterion: Criterion
    reference_group: str | None = None
    min_group_size: int | None = None
    surrogate: Surrogate | None = Field(None, exclude=True)
    """From the recipe. A saved model has no need of it."""

    @classmethod
    def fit(cls, spec: Fairness, fitting: Fitting) -> Self:
        return cls(
            name=spec.name,
            of=fitting.tasks[spec.of],
            criterion=spec.criterion,
            groups=list(fitting.targets[spec.name].cat.categories),
            reference_group=spec.reference,
            min_group_size=spec.min_group_size,
            surrogate=Surrogate(**fitting.settings),
        )

    @cached_property
    def favourable(self) -> int:
        assert self.of.favourable is not None
        return self.of.favourable

    def target(self, targets: pd.DataFrame) -> Tensor:
        """Each row's cell: twice its group's number, plus 1 if its label is the favourable one."""
        groups = torch.tensor(self.group_numbers(targets).to_numpy(), dtype=torch.float32)
        return 2 * groups + (self.of.target(targets) == self.favourable)

    def _rows_compared(self, target: Target) -> Target:
        """Parity needs no label."""
        return target if self.criterion == "demographic_parity" else target.labelled_for(self.of.name)

    def selected(self, outputs: Tensor) -> Tensor:
        return self.of.decisions(outputs) == self.favourable

    def counts(self, selected: Tensor, cells: Tensor) -> Tensor:
        """Sums `selected`, of shape (vectors, rows), to shape (vectors, groups, 2): unfavourable labels first."""
        totals = selected.new_zeros(len(selected), 2 * len(self.groups)).index_add(1, cells.long(), selected)
        return totals.unflatten(1, (-1, 2))

    def compared(self, counts: Tensor) -> Tensor:
        """The counts behind each rate that the criterion compares, shape (..., groups, rates)."""
        if self.criterion == "demographic_parity":
            return counts.sum(dim=-1, keepdim=True)
        return counts[..., 1:] if self.criterion == "equal_opportunity" else counts

    def _gap(self, selected: Tensor, sizes: Tensor) -> Tensor:
        sizes = self.compared(sizes)
        return widest_gap(self.compared(selected) / divisor(sizes), sizes > 0)

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """The gap in hard decisions, with a gradient that narrows it through soft ones.

        Hard decisions say which groups to draw together, since the soft gap reaches zero in the wrong place. Each
        half of the batch says so for the other half: judged on its own rows, a batch's chance gap would be trained
        away too, and the only cure for that is to give everyone the same answer.
        """
        margin, surrogate = self.of.margin(outputs, self.favourable), self.surrogate
        assert surrogate is not None
        target, cells = self._rows_compared(target), target.values.long()
        half_cells = cells * 2 + torch.arange(len(cells), device=cells.device) % 2
        with torch.no_grad():
            # The sizes are counted in the same pass, as the decisions of one more model, which selects everyone.
            hard = functional.pad((margin > 0).to(margin.dtype), (0, 0, 0, 1), value=1)
            by_half = hard.new_zeros(len(hard), 4 * len(self.groups)).index_add_(1, half_cells, target.weighed(hard))
            by_half = by_half.unflatten(1, (-1, 2, 2)).movedim(3, 0)
            whole, compared = by_half.sum(dim=0), self.compared(by_half)
            sizes = compared[:, -1:]
            divisors = divisor(sizes)
            signs = widest_pair(compared[:, :-1] / divisors, sizes > 0)
            by_cell = self.to_cells(signs.flip(0) / (2 * divisors))
            slopes = target.weighed(by_cell.movedim(0, 3).flatten(1).index_select(1, half_cells))
            if len(self.of.classes) == 2 and min(self.of.shares) < surrogate.rare_share:
                slopes = surrogate.rare_gap_weight * slopes + surrogate.rare_error_weight * self._errors_added(target)
        soft_gap = (slopes * (margin / surrogate.temperature).sigmoid()).sum(dim=1)
        return self._gap(whole[:-1], whole[-1:]) + (soft_gap - soft_gap.detach())

    def _errors_added(self, target: Target) -> Tensor:
        """What selecting each row adds to the error rate, with the two kinds of error weighed by the threshold.

        Giving a rare outcome to nobody closes any gap, and costs little cross-entropy. So errors are charged for.
        """
        weights = target.labelled_for(self.of.name).weighed(torch.ones_like(target.values))
        return 2 * (self.of.threshold - target.values % 2) * weights / divisor(weights.sum())

    def to_cells(self, by_rate: Tensor) -> Tensor:
        """The transpose of `compared`: each cell gets the value of the rate that it counts towards, or 0."""
        if self.criterion == "equal_opportunity":
            return functional.pad(by_rate, (1, 0))
        return by_rate.expand(*by_rate.shape[:-1], 2)

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        return {"gap": self._gap_in(self.selected(outputs).to(outputs.dtype), target)}

    def _totals(self, selected: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        """The weight that is selected in each cell, and all of its weight."""
        weighed = self._rows_compared(target).weighed
        return self.counts(weighed(selected), target.values), self.counts(
            weighed(torch.ones_like(selected[:1])), target.values
        )

    def _gap_in(self, selected: Tensor, target: Target) -> Tensor:
        return self._gap(*self._totals(selected, target))

    def _is_measurable(self, target: Target) -> bool:
        """Whether each rate is known for two groups. If not, a gap of 0 would pass for fairness."""
        sizes = self.compared(self.counts(self._rows_compared(target).counted[None], target.values))
        return bool(((sizes > 0).sum(dim=1) > 1).all())

    def _in_ratio(self, target: Target) -> Tensor:
        """Whether each group has rows enough."""
        return self.counts(target.counted[None], target.values)[0].sum(dim=1) >= (self.min_group_size or 1)

    def further_metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """With two rates, the lower ratio. It has no value without two groups, or where the divisor is 0."""
        hits, sizes = map(self.compared, self._totals(self.selected(outputs).to(outputs.dtype), target))
        known = (sizes > 0) & self._in_ratio(target)[:, None]
        rates = (hits / sizes).where(known, math.nan)
        highest = rates.nan_to_num(0).amax(dim=1)
        below = highest if self.reference_group is None else rates[:, self.groups.index(self.reference_group)]
        ratios = (rates.nan_to_num(1).amin(dim=1) / below).where(known.sum(dim=1) > 1, math.nan)
        return {"ratio": ratios.nan_to_num(1).amin(dim=1).where(~ratios.isnan().all(dim=1), math.nan)}

    def tallies(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, Tally]:
        sums = self._rows_compared(target).sums(
            self.selected(outputs), lambda rows: self.compared(self.counts(rows, target.values))
        )
        tallies: dict[str, Tally] = dict.fromkeys([self.name, f"{self.name}.gap"], RateGap(*sums))
        kept = self._in_ratio(whole).numpy()
        below = kept & [self.reference_group in (None, name) for name in self.groups]
        above, under = np.nonzero(np.outer(kept, below) & ~np.eye(len(kept), dtype=bool))
        return tallies | ({f"{self.name}.ratio": RateRatio(*sums, pairs=(above, under))} if len(above) else {})

    def _at_rates(self, outputs: Tensor, target: Target, rates: Sequence[float]) -> list[CutOff]:
        """The first vector's ranking, cut so as to select about these shares of the rows."""
        margins = self.of.margin(outputs[0], self.favourable)
        ranked, order = margins.sort(descending=True)
        weights = target.weighed(torch.ones_like(margins))[order]
        ends = torch.searchsorted(weights.cumsum(0) - weights / 2, margins.new_tensor(rates) * weights.sum())
        selected = (margins > functional.pad(ranked, (0, 1), value=-math.inf)[ends, None]).double()
        pairs = zip(target.mean(selected).tolist(), self._gap_in(selected, target).tolist(), strict=True)
        return [CutOff(selection_rate=rate, gap=gap) for rate, gap in pairs]

    def cautions(self, outputs: Tensor, target: Target, split: Split) -> list[str]:
        selected = self.selected(outputs).double()
        if not self._is_measurable(target):
            return [
                f"On {split}, fewer than two groups have rows to compare, so the gap of {self.name!r} says nothing."
            ]
        (rate, usual_rate), (gap, usual_gap) = target.mean(selected).tolist(), self._gap_in(selected, target).tolist()
        squeezed, closed = min(rate, 1 - rate) < _SQUEEZED * min(usual_rate, 1 - usual_rate), usual_gap - gap
        if not squeezed or closed <= _WORTH_A_CAUTION:
            return []
        (recut,) = self._at_rates(outputs, target, [usual_rate])
        if recut.gap - gap <= closed / 2:
            return []
        return [
            f"On {split}, this model narrows the gap of {self.name!r} mainly by giving "
            f"{self.of.classes[self.favourable]!r} to nearly {'everyone' if rate > 0.5 else 'no one'}: it selects "
            f"{RATE.format(rate)}, and the most accurate one {RATE.format(usual_rate)}. If it selected that share, its "
            f"gap would be {GAP.format(recut.gap)}, not {GAP.format(gap)}."
        ]

    def reference(self, constant_loss: float) -> float:
        return 1.0  # the widest gap there can be

    @property
    def met_by_constant(self) -> list[str]:
        return [self.of.name]

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        probability = self.of.scores(outputs)[0, :, 0]
        groups = group_rates(
            self.groups, self.selected(outputs)[0], probability, target, target.labelled_for(self.of.name)
        )
        warnings = too_few_rows(groups, rows, self.of.classes[self.favourable])
        if self.min_group_size and (small := [group.name for group in groups if 0 < group.rows < self.min_group_size]):
            cause = f"fewer than {self.min_group_size:,} {rows} rows"
            warnings.append(f"The ratio of {self.name!r} leaves out {listed(small, 5)}: {cause}.")
        if not self._is_measurable(target):
            return Findings({}, groups, tuple(warnings))
        tallies = self.tallies(outputs, target, target)
        gap, ratio = tallies[f"{self.name}.gap"], tallies.get(f"{self.name}.ratio")
        estimates = {"gap": gap_interval(torch.tensor(gap.rates[0]), torch.tensor(gap.rows[0]))}
        if isinstance(ratio, RateRatio) and "ratio" in figures:
            estimates["ratio"] = ratio_interval(figures["ratio"], ratio)
        return Findings(estimates, groups, tuple(warnings), self._at_rates(outputs, target, _CUT_OFFS))
