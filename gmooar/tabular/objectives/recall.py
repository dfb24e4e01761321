"""A classification's recall of one class, and of whichever class is worst."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Literal, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.formatting import format_list
from gmooar.tabular.analysis.bounds import LeastRate, MeanRate, RateCounts
from gmooar.tabular.analysis.intervals import compute_least_rate_interval, compute_rate_interval
from gmooar.tabular.objective_specs.recall import Recall, WorstClass
from gmooar.tabular.objectives.base import Findings, Fitting, TableObjective
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.classification_metrics import compute_balanced_hits
from gmooar.tabular.objectives.target import Target, as_divisor
from gmooar.tabular.results.evidence import Estimate


class _OfClasses(TableObjective):
    """An objective on the classes of the classification `of`."""

    of: ClassificationObjective

    def target(self, targets: pd.DataFrame) -> Tensor:
        """Encode each row's label as the classification does."""
        return self.of.target(targets)

    def _mark_correct(self, outputs: Tensor, target: Target) -> Tensor:
        """Return 1 where the decision is the label, and else 0, shape (vectors, rows)."""
        return (self.of.decisions(outputs) == target.values).to(outputs.dtype)


def _to_miss_rate(recall: Estimate) -> Estimate:
    return Estimate(value=1 - recall.value, low=1 - recall.high, high=1 - recall.low)


class RecallObjective(_OfClasses):
    """The recall of the class with the index `label`.

    Its loss is the cross-entropy on the class's rows, so more weight on it counts those rows more.
    """

    ideal_is_zero = True
    type: Literal["recall"] = "recall"
    label: int

    @classmethod
    def fit(cls, spec: Recall, fitting: Fitting) -> Self:
        """Find the class among those of the fitted classification."""
        task = ClassificationObjective.model_validate(fitting.tasks[spec.of])
        return cls(name=spec.name, of=task, label=task.classes.index(spec.label))

    @property
    def loss_scale(self) -> float:
        """The loss of a model that always predicts the classes' shares."""
        return -math.log(self.of.shares[self.label])

    def _split_by_class(self, target: Target) -> tuple[Target, Target]:
        """Return the target restricted to the class's rows, and to all others."""
        in_class = (target.values == self.label).to(target.values.dtype)
        return target.restrict_to(in_class), target.restrict_to(1 - in_class)

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the mean cross-entropy on the class's rows."""
        in_class, _ = self._split_by_class(target)
        return in_class.mean_loss(self.of.compute_row_losses(outputs, target))

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the class's recall and miss rate, and the recall of all other rows."""
        correct = self._mark_correct(outputs, target)
        in_class, others = self._split_by_class(target)
        return {
            "recall": in_class.mean(correct),
            "miss_rate": 1 - in_class.mean(correct),
            "others_recall": others.mean(correct),
        }

    def count_rates(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, RateCounts]:
        """Return the counts behind each of its metrics."""
        correct = self._mark_correct(outputs, target)
        in_class, others = self._split_by_class(target)
        sums = {
            "recall": in_class.sum_hits(correct),
            "miss_rate": in_class.sum_hits(1 - correct),
            "others_recall": others.sum_hits(correct),
        }
        return {f"{self.name}.{metric}": MeanRate(*arrays) for metric, arrays in sums.items()}

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """Return Wilson's interval for each metric that has rows."""
        counts = self.count_rates(outputs, target, target)
        sizes = {key.rpartition(".")[2]: each.rows.item() for key, each in counts.items()}
        estimates = {
            metric: compute_rate_interval(value * sizes[metric], sizes[metric]) for metric, value in figures.items()
        }
        return Findings({metric: estimate for metric, estimate in estimates.items() if estimate})


class WorstClassObjective(_OfClasses):
    """The recall of whichever class is worst. Its value is the highest of the classes' cross-entropies.

    Attributes:
        temperature: Softens the maximum over classes in the loss. A batch has few rows of each class, so the loss
            leans towards the worst few rather than the single worst.
    """

    type: Literal["worst_class"] = "worst_class"
    temperature: float

    @classmethod
    def fit(cls, spec: WorstClass, fitting: Fitting) -> Self:
        """Take the fitted classification, and the recipe's temperature."""
        return cls(name=spec.name, of=fitting.tasks[spec.of], **fitting.settings)

    @property
    def loss_scale(self) -> float:
        """The rarest class's loss under a model that always predicts the classes' shares."""
        return -math.log(min(self.of.shares))

    def _average_by_class(self, cells: Tensor, target: Target) -> tuple[Tensor, Tensor]:
        """Return the mean of `cells` in each class, shape (vectors, classes), and whether each class has rows."""
        with_ones = torch.cat([cells, torch.ones_like(cells[:1])])  # the last row counts the classes' sizes
        totals = self.of.sum_by_class(target.values.long(), target.apply_weights(with_ones))
        sums, sizes = totals[:-1], totals[-1]
        return sums / as_divisor(sizes), sizes > 0

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the classes' cross-entropies, weighted by their own softmax."""
        losses, present = self._average_by_class(self.of.compute_row_losses(outputs, target), target)
        class_weights = (losses.detach() / self.temperature).masked_fill(~present, -1e9).softmax(dim=1)
        return (class_weights * losses).sum(dim=1)

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        """Return the highest of the classes' cross-entropies."""
        losses, _ = self._average_by_class(self.of.compute_row_losses(outputs, target), target)
        return losses.amax(dim=1)

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the lowest recall, its miss rate and the mean recall, among the classes that have rows."""
        recalls, present = self._average_by_class(self._mark_correct(outputs, target), target)
        worst = recalls.masked_fill(~present, 1).amin(dim=1).where(present.any(), math.nan)
        return {"recall": worst, "miss_rate": 1 - worst, "mean_recall": recalls.sum(dim=1) / present.sum()}

    def count_rates(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, RateCounts]:
        """Return the counts behind the lowest and the mean recall."""
        sums = target.sum_hits(self._mark_correct(outputs, target), partial(self.of.sum_by_class, target.values.long()))
        return {f"{self.name}.recall": LeastRate(*sums), f"{self.name}.mean_recall": MeanRate(*sums)}

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """Return the metrics' intervals and name the worst class, unless some class has no rows."""
        counts = self.count_rates(outputs, target, target)[f"{self.name}.recall"]
        assert isinstance(counts, LeastRate)
        absent = [label for label, size in zip(self.of.classes, counts.sizes, strict=True) if not size]
        if absent:
            warning = f"The worst class is not known, since there are no {rows} rows of {format_list(absent, 5)}."
            return Findings({}, warnings=(warning,))
        worst, name = compute_least_rate_interval(counts), self.of.classes[int(counts.rates.argmin())]
        warning = f"On the {rows} rows, the class with the lowest recall is {name!r}."
        mean = target.estimate_mean(compute_balanced_hits(self.of, outputs, target), 0, 1)
        return Findings({"recall": worst, "miss_rate": _to_miss_rate(worst), "mean_recall": mean}, warnings=(warning,))
