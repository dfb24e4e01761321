"""A classification's recall of one class, and of whichever class is worst."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Literal, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.formatting import listed
from gmooar.tabular.analysis.bounds import LeastRate, MeanRate, Tally
from gmooar.tabular.analysis.intervals import least_rate_interval, rate_interval
from gmooar.tabular.objective_specs.recall import Recall, WorstClass
from gmooar.tabular.objectives.base import Findings, Fitting, TableObjective
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.target import Target, divisor
from gmooar.tabular.results.evidence import Estimate


class _OfClasses(TableObjective):
    of: ClassificationObjective

    def target(self, targets: pd.DataFrame) -> Tensor:
        return self.of.target(targets)

    def _right(self, outputs: Tensor, target: Target) -> Tensor:
        return (self.of.decisions(outputs) == target.values).to(outputs.dtype)


def _missed(recall: Estimate) -> Estimate:
    return Estimate(value=1 - recall.value, low=1 - recall.high, high=1 - recall.low)


class RecallObjective(_OfClasses):
    """Its loss is the cross-entropy on the class's rows, so more weight on it counts those rows more."""

    ideal_is_zero = True
    type: Literal["recall"] = "recall"
    label: int

    @classmethod
    def fit(cls, spec: Recall, fitting: Fitting) -> Self:
        task = ClassificationObjective.model_validate(fitting.tasks[spec.of])
        return cls(name=spec.name, of=task, label=task.classes.index(spec.label))

    @property
    def loss_scale(self) -> float:
        return -math.log(self.of.shares[self.label])

    def _sides(self, target: Target) -> tuple[Target, Target]:
        own = (target.values == self.label).to(target.values.dtype)
        return target.only(own), target.only(1 - own)

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        return self._sides(target)[0].mean_loss(self.of.surprises(outputs, target))

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        right, (own, others) = self._right(outputs, target), self._sides(target)
        return {"recall": own.mean(right), "miss_rate": 1 - own.mean(right), "others_recall": others.mean(right)}

    def tallies(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, Tally]:
        right, (own, others) = self._right(outputs, target), self._sides(target)
        sums = {"recall": own.sums(right), "miss_rate": own.sums(1 - right), "others_recall": others.sums(right)}
        return {f"{self.name}.{metric}": MeanRate(*each) for metric, each in sums.items()}

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        sizes = {
            key.rpartition(".")[2]: each.rows.item() for key, each in self.tallies(outputs, target, target).items()
        }
        found = {metric: rate_interval(value * sizes[metric], sizes[metric]) for metric, value in figures.items()}
        return Findings({metric: estimate for metric, estimate in found.items() if estimate})


class WorstClassObjective(_OfClasses):
    """Its value is the highest of the classes' cross-entropies."""

    type: Literal["worst_class"] = "worst_class"
    temperature: float
    """A batch has few rows of each class, so its loss leans towards the worst few, and does not stake all on one."""

    @classmethod
    def fit(cls, spec: WorstClass, fitting: Fitting) -> Self:
        return cls(name=spec.name, of=fitting.tasks[spec.of], **fitting.settings)

    @property
    def loss_scale(self) -> float:
        return -math.log(min(self.of.shares))

    def _means(self, cells: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        """By class, and whether each has rows."""
        totals = self.of.by_class(target.values.long(), target.weighed(torch.cat([cells, torch.ones_like(cells[:1])])))
        return totals[:-1] / divisor(totals[-1]), totals[-1] > 0

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        losses, present = self._means(self.of.surprises(outputs, target), target)
        leaning = (losses.detach() / self.temperature).masked_fill(~present, -1e9).softmax(dim=1)
        return (leaning * losses).sum(dim=1)

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        return self._means(self.of.surprises(outputs, target), target)[0].amax(dim=1)

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        recalls, present = self._means(self._right(outputs, target), target)
        worst = recalls.masked_fill(~present, 1).amin(dim=1).where(present.any(), math.nan)
        return {"recall": worst, "miss_rate": 1 - worst, "mean_recall": recalls.sum(dim=1) / present.sum()}

    def tallies(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, Tally]:
        sums = target.sums(self._right(outputs, target), partial(self.of.by_class, target.values.long()))
        return {f"{self.name}.recall": LeastRate(*sums), f"{self.name}.mean_recall": MeanRate(*sums)}

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        tally = self.tallies(outputs, target, target)[f"{self.name}.recall"]
        assert isinstance(tally, LeastRate)
        if absent := [label for label, size in zip(self.of.classes, tally.sizes, strict=True) if not size]:
            unknown = f"The worst class is not known, since there are no {rows} rows of {listed(absent, 5)}."
            return Findings({}, warnings=(unknown,))
        worst, name = least_rate_interval(tally), self.of.classes[int(tally.rates.argmin())]
        said = f"On the {rows} rows, the class with the lowest recall is {name!r}."
        mean = target.interval(self.of.balanced_hits(outputs, target), 0, 1)
        return Findings({"recall": worst, "miss_rate": _missed(worst), "mean_recall": mean}, warnings=(said,))
