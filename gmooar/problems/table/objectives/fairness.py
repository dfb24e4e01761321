"""The gap between groups in a classification's decisions."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, Self

import pandas as pd
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from gmooar.pareto.bounds import RateGap, Tally
from gmooar.pareto.intervals import gap_interval, rate_interval, widest_gap
from gmooar.problems.table.objectives.base import Findings, Fitting, TableObjective
from gmooar.problems.table.objectives.classification import ClassificationObjective
from gmooar.spec.base import Spec
from gmooar.spec.evidence import GAP, RATE, CutOff, Group
from gmooar.spec.objectives.fairness import Criterion, Fairness
from gmooar.spec.results import Point, Split
from gmooar.tables.advice import FEW_ROWS

_CALIBRATION_BANDS = 10
_CUT_OFFS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_SQUEEZED = 2 / 3  # of how often the most accurate model makes its rarer decision
_WORTH_A_CAUTION = 0.02


class Surrogate(Spec):
    """What gives hard decisions a gradient."""

    temperature: float
    rare_share: float
    rare_gap_weight: float
    rare_error_weight: float


class FairnessObjective(TableObjective):
    """The gap is the highest group's rate less the lowest's. A group with no row to take a rate over is left out."""

    ideal_is_zero = True
    type: Literal["fairness"] = "fairness"
    of: ClassificationObjective
    criterion: Criterion
    groups: list[str]
    surrogate: Surrogate | None = Field(None, exclude=True)
    """From the recipe. A saved model has no need of it."""

    @classmethod
    def fit(cls, spec: Fairness, fitting: Fitting) -> Self:
        groups, surrogate = list(fitting.targets[spec.name].cat.categories), Surrogate(**fitting.settings)
        return cls(
            name=spec.name, of=fitting.tasks[spec.of], criterion=spec.criterion, groups=groups, surrogate=surrogate
        )

    @cached_property
    def favourable(self) -> int:
        assert self.of.favourable is not None
        return self.of.favourable

    def target(self, targets: pd.DataFrame) -> Tensor:
        """Each row's cell: twice its group's number, plus 1 if its label is the favourable one."""
        cells = 2 * targets[self.name].cat.codes.astype(int) + (targets[self.of.name].cat.codes == self.favourable)
        return torch.tensor(cells.to_numpy(), dtype=torch.float32)

    def selected(self, outputs: Tensor) -> Tensor:
        return self.of.decisions(outputs) == self.favourable

    def counts(self, selected: Tensor, target: Tensor) -> Tensor:
        """Sums `selected`, of shape (vectors, rows), to shape (vectors, groups, 2): unfavourable labels first."""
        totals = selected.new_zeros(len(selected), 2 * len(self.groups)).index_add(1, target.long(), selected)
        return totals.unflatten(1, (-1, 2))

    def compared(self, counts: Tensor) -> Tensor:
        """The counts behind each rate that the criterion compares, shape (..., groups, rates)."""
        if self.criterion == "demographic_parity":
            return counts.sum(dim=-1, keepdim=True)
        return counts[..., 1:] if self.criterion == "equal_opportunity" else counts

    def _gap(self, selected: Tensor, sizes: Tensor) -> Tensor:
        sizes = self.compared(sizes)
        return widest_gap(self.compared(selected) / sizes.clamp(min=1), sizes > 0)

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The gap in hard decisions, with a gradient that narrows it through soft ones.

        Hard decisions say which groups to draw together, since the soft gap reaches zero in the wrong place. Each
        half of the batch says so for the other half: judged on its own rows, a batch's chance gap would be trained
        away too, and the only cure for that is to give everyone the same answer.
        """
        margin, surrogate = self.of.margin(outputs, self.favourable), self.surrogate
        assert surrogate is not None
        half_cells = target.long() * 2 + torch.arange(len(target), device=target.device) % 2
        with torch.no_grad():
            # The sizes are counted in the same pass, as the decisions of one more model, which selects everyone.
            hard = functional.pad((margin > 0).to(margin.dtype), (0, 0, 0, 1), value=1)
            by_half = hard.new_zeros(len(hard), 4 * len(self.groups)).index_add_(1, half_cells, hard)
            by_half = by_half.unflatten(1, (-1, 2, 2)).movedim(3, 0)
            whole, compared = by_half.sum(dim=0), self.compared(by_half)
            sizes = compared[:, -1:]
            divisors = sizes.clamp(min=1)
            signs = _widest_pair(compared[:, :-1] / divisors, sizes > 0)
            by_cell = self.to_cells(signs.flip(0) / (2 * divisors))
            slopes = by_cell.movedim(0, 3).flatten(1).index_select(1, half_cells)
            if len(self.of.classes) == 2 and min(self.of.shares) < surrogate.rare_share:
                slopes = surrogate.rare_gap_weight * slopes + surrogate.rare_error_weight * self._errors_added(target)
        soft_gap = (slopes * (margin / surrogate.temperature).sigmoid()).sum(dim=1)
        return self._gap(whole[:-1], whole[-1:]) + (soft_gap - soft_gap.detach())

    def _errors_added(self, target: Tensor) -> Tensor:
        """What selecting each row adds to the error rate, with the two kinds of error weighed by the threshold.

        Giving a rare outcome to nobody closes any gap, and costs little cross-entropy. So errors are charged for.
        """
        return 2 * (self.of.threshold - target % 2) / len(target)

    def to_cells(self, by_rate: Tensor) -> Tensor:
        """The transpose of `compared`: each cell gets the value of the rate that it counts towards, or 0."""
        if self.criterion == "equal_opportunity":
            return functional.pad(by_rate, (1, 0))
        return by_rate.expand(*by_rate.shape[:-1], 2)

    def metrics(self, outputs: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {"gap": self._gap_in(self.selected(outputs).to(outputs.dtype), target)}

    def _gap_in(self, selected: Tensor, target: Tensor) -> Tensor:
        return self._gap(self.counts(selected, target), self.counts(torch.ones_like(selected[:1]), target))

    def tallies(self, outputs: Tensor, target: Tensor) -> dict[str, Tally]:
        selected, everyone = self.selected(outputs).double(), torch.ones_like(target)[None]
        hits, sizes = (self.compared(self.counts(rows, target)).numpy() for rows in (selected, everyone))
        return dict.fromkeys([self.name, f"{self.name}.gap"], RateGap(hits, sizes[0]))

    def _at_rates(self, outputs: Tensor, target: Tensor, rates: Sequence[float]) -> list[CutOff]:
        """The first vector's ranking, cut so as to select about these shares of the rows."""
        margins = self.of.margin(outputs[0], self.favourable)
        ranked = functional.pad(margins.sort(descending=True).values, (0, 1), value=-math.inf)
        selected = (margins > ranked[[round(rate * len(margins)) for rate in rates], None]).double()
        pairs = zip(selected.mean(dim=1).tolist(), self._gap_in(selected, target).tolist(), strict=True)
        return [CutOff(selection_rate=rate, gap=gap) for rate, gap in pairs]

    def cautions(self, outputs: Tensor, target: Tensor, split: Split) -> list[str]:
        selected = self.selected(outputs).double()
        (rate, usual_rate), (gap, usual_gap) = selected.mean(dim=1).tolist(), self._gap_in(selected, target).tolist()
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

    def value(self, outputs: Tensor, target: Tensor, metrics: Mapping[str, Tensor]) -> Tensor:
        return metrics["gap"]

    def reference(self, constant_loss: float) -> float:
        return 1.0  # the widest gap there can be

    @property
    def met_by_constant(self) -> list[str]:
        return [self.of.name]

    def evidence(self, outputs: Tensor, target: Tensor, point: Point, split: Split) -> Findings:
        selected = self.counts(self.selected(outputs).double(), target)[0]
        sizes = self.counts(torch.ones_like(target)[None], target)[0]
        groups, good = self._groups(outputs, target, selected, sizes), self.of.classes[self.favourable]
        warnings = tuple(
            f"Group {group.name!r} has {group.rows:,} {split} rows, {group.positives:,} of them labelled {good!r}: "
            "too few for its rates to be sure."
            for group in groups
            if min(group.positives, group.rows - group.positives) < FEW_ROWS
        )
        gap = gap_interval(self.compared(selected), self.compared(sizes))
        return Findings({"gap": gap}, groups, warnings, self._at_rates(outputs, target, _CUT_OFFS))

    def _groups(self, outputs: Tensor, target: Tensor, selected: Tensor, sizes: Tensor) -> list[Group]:
        probability = self.of.logits(outputs[0]).softmax(dim=-1)[:, self.favourable]
        expected = self.counts(probability[None], target)[0].sum(dim=1)
        band = (probability * _CALIBRATION_BANDS).long().clamp(max=_CALIBRATION_BANDS - 1)
        surplus = probability.new_zeros(len(self.groups), _CALIBRATION_BANDS)
        surplus.index_put_((target.long() // 2, band), probability - target % 2, accumulate=True)
        groups = []
        for index, name in enumerate(self.groups):
            (false_positives, true_positives), (negatives, positives) = selected[index].tolist(), sizes[index].tolist()
            rows = negatives + positives
            groups.append(
                Group(
                    name=name,
                    rows=round(rows),
                    positives=round(positives),
                    selection_rate=rate_interval(false_positives + true_positives, rows),
                    true_positive_rate=rate_interval(true_positives, positives),
                    false_positive_rate=rate_interval(false_positives, negatives),
                    mean_probability=float(expected[index]) / rows if rows else None,
                    positive_share=positives / rows if rows else None,
                    calibration_error=float(surplus[index].abs().sum()) / rows if rows else None,
                )
            )
        return groups


def _widest_pair(rates: Tensor, known: Tensor) -> Tensor:
    """+1 at the higher rate of `widest_gap`, -1 at the lower and 0 elsewhere. Ties share, so equal rates give 0."""
    high, low = rates.where(known, -2), rates.where(known, 2)
    highest, lowest = high.amax(dim=-2, keepdim=True), low.amin(dim=-2, keepdim=True)
    gaps = highest - lowest
    top, bottom, widest = high == highest, low == lowest, gaps == gaps.amax(dim=-1, keepdim=True)
    signs = top / top.sum(dim=-2, keepdim=True) - bottom / bottom.sum(dim=-2, keepdim=True)
    return signs * widest / widest.sum(dim=-1, keepdim=True)
