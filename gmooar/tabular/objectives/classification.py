"""Which class a row belongs to, by cross-entropy."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import listed
from gmooar.io.cells import category_key
from gmooar.io.matching import CategoryMatcher
from gmooar.tabular.analysis.bounds import MeanRate, Tally
from gmooar.tabular.analysis.intervals import accuracy_interval
from gmooar.tabular.analysis.ranking import auc, auc_pulls
from gmooar.tabular.objective_specs.base import OTHER
from gmooar.tabular.objective_specs.classification import Classification, Costs
from gmooar.tabular.objectives.base import NEARLY_CONSTANT, Findings, Fitting, Task
from gmooar.tabular.objectives.target import Target, divisor
from gmooar.tabular.results.evidence import Estimate

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph

_RARE_SHARE = 0.05


class ClassificationObjective(Task):
    """The first class's logit is fixed at 0, so two classes need one output."""

    decides = has_challengers = True
    type: Literal["classification"] = "classification"
    classes: list[str]
    shares: list[float]
    favourable: int | None
    threshold: float
    costs: Costs | None = None

    @classmethod
    def fit(cls, spec: Classification, fitting: Fitting) -> Self:
        labels = fitting.targets[spec.name]
        classes = list(labels.cat.categories)
        counts = fitting.weights.groupby(labels, observed=False).sum() + 0.5
        return cls(
            name=spec.name,
            start=fitting.next_output,
            classes=classes,
            shares=(counts / counts.sum()).tolist(),
            favourable=None if spec.favourable is None else classes.index(spec.favourable),
            threshold=spec.threshold,
            costs=spec.costs,
        )

    @property
    def constant_outputs(self) -> list[float]:
        return [math.log(share / self.shares[0]) for share in self.shares[1:]]

    @property
    def loss_scale(self) -> float:
        return -sum(share * math.log(share) for share in self.shares)

    def target(self, targets: pd.DataFrame) -> Tensor:
        labels, matcher = targets[self.name].cat, CategoryMatcher([category_key(name) for name in self.classes])
        found = {key: matcher.find(key) for key in map(category_key, labels.categories)}
        places = {key: place for key, place in found.items() if place is not None}
        unknown = [label for label in labels.categories if category_key(label) not in places]
        if OTHER in self.classes:  # a rare label belongs to the pooled class, but a common one is misspelt
            sizes = targets[self.name].value_counts()
            rare = sizes.index[(sizes < limits.FEWEST_ROWS_NAMED) | (sizes <= _RARE_SHARE * sizes.sum())]
            places |= {category_key(label): self.classes.index(OTHER) for label in unknown if label in rare}
            unknown = [label for label in unknown if label not in rare]
        if unknown:
            cause = f"{self.name!r} has the label {listed(unknown)}, and the model knows {listed(self.classes)}"
            raise InputError("file", f"{cause}: spell them alike, or empty the cell")
        codes = np.array([*(places[category_key(label)] for label in labels.categories), np.nan], np.float32)
        return torch.from_numpy(codes[labels.codes])

    @property
    def cut_off(self) -> float | None:
        return self.threshold if len(self.classes) == 2 and self.favourable is not None else None

    def cut_at(self, thresholds: Mapping[str, float]) -> Self:
        return self.model_copy(update={"threshold": thresholds.get(self.name, self.threshold)})

    def logits(self, outputs: Tensor) -> Tensor:
        return functional.pad(outputs[..., self.start : self.start + len(self.classes) - 1], (1, 0))

    def margin(self, outputs: Tensor, label: int) -> Tensor:
        """Positive where the decision is `label`."""
        if len(self.classes) == 2:
            cut = math.log(self.threshold / (1 - self.threshold))
            margin = outputs[..., self.start] - (cut if self.favourable == 1 else -cut)
            return margin if label == 1 else -margin
        logits = self.logits(outputs)
        return logits[..., label] - torch.cat([logits[..., :label], logits[..., label + 1 :]], dim=-1).amax(dim=-1)

    def decisions(self, outputs: Tensor) -> Tensor:
        return (self.margin(outputs, 1) > 0).long() if len(self.classes) == 2 else self.logits(outputs).argmax(dim=-1)

    def surprises(self, outputs: Tensor, target: Target) -> Tensor:
        if len(self.classes) == 2:  # several times faster than a softmax over two
            logit = outputs[..., self.start]
            return functional.softplus(logit) - logit * target.values
        logits, labels = self.logits(outputs).transpose(1, 2), target.values.long().expand(len(outputs), -1)
        return functional.cross_entropy(logits, labels, reduction="none")

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        return target.mean_loss(self.surprises(outputs, target))

    def by_class(self, labels: Tensor, cells: Tensor) -> Tensor:
        return cells.new_zeros(len(cells), len(self.classes)).index_add(1, labels, cells)

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        labels, decisions = target.values.long(), self.decisions(outputs)
        right = (decisions == labels).to(outputs.dtype)
        sizes = self.by_class(labels, target.weighed(torch.ones_like(right[:1])))[0]
        accuracy = target.mean(right)
        balanced = target.weighed(right) @ (1 / divisor(sizes)[labels]) / sizes.count_nonzero()
        metrics = {"accuracy": accuracy, "error_rate": 1 - accuracy, "balanced_accuracy": balanced}
        if self.favourable is not None:
            metrics["selection_rate"] = target.everyone.mean((decisions == self.favourable).to(outputs.dtype))
        return metrics

    def _rankings(self, outputs: Tensor, target: Target) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Each class against the rest: the rows' scores, and their weights on either side."""
        two = len(self.classes) == 2
        scores = self.logits(outputs) if two else self.logits(outputs).log_softmax(dim=-1)
        for label in range(two, len(self.classes)):
            positive = (target.values == label).to(outputs.dtype)
            yield scores[..., label], target.weighed(positive), target.weighed(1 - positive)

    def _costs(self, outputs: Tensor, target: Target, costs: Costs) -> Tensor:
        good = self.favourable
        assert good is not None
        surplus = (self.decisions(outputs) == good).to(outputs.dtype) - (target.values == good).to(outputs.dtype)
        return costs.false_positive * surplus.relu() + costs.false_negative * (-surplus).relu()

    def further_metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        areas = torch.stack([auc(*ranking) for ranking in self._rankings(outputs, target)])
        metrics = {"auc": areas.nanmean(dim=0), "log_loss": target.mean(self.surprises(outputs, target))}
        return metrics | ({"cost": target.mean(self._costs(outputs, target, self.costs))} if self.costs else {})

    def tallies(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, Tally]:
        labels, decisions = target.values.long(), self.decisions(outputs)
        sums = {
            "accuracy": target.sums(decisions == labels),
            "error_rate": target.sums(decisions != labels),
            "balanced_accuracy": target.sums(decisions == labels, partial(self.by_class, labels)),
        }
        if self.favourable is not None:
            sums["selection_rate"] = target.everyone.sums(decisions == self.favourable)
        return {f"{self.name}.{metric}": MeanRate(*own) for metric, own in sums.items()}

    def is_constant(self, outputs: Tensor, target: Target) -> Tensor:
        decisions, weights = self.decisions(outputs), target.everyone.weighed(torch.ones_like(outputs[..., 0]))
        totals = weights.new_zeros(len(outputs), len(self.classes)).scatter_add_(1, decisions, weights)
        return 1 - totals.amax(dim=1) / totals.sum(dim=1) <= NEARLY_CONSTANT * (1 - max(self.shares))

    @property
    def _explained(self) -> list[int]:
        if self.favourable is not None:
            return [self.favourable]
        return list(range(len(self.classes) == 2, len(self.classes)))

    def scores(self, outputs: Tensor) -> Tensor:
        return self.logits(outputs).softmax(dim=-1)[..., self._explained]

    @property
    def score_names(self) -> list[str]:
        return [f"Probability of {self.classes[label]}" for label in self._explained]

    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        rows = zip(self.decisions(outputs).tolist(), self.logits(outputs).softmax(dim=-1).tolist(), strict=True)
        return [
            {"label": self.classes[decision], "probabilities": dict(zip(self.classes, probabilities, strict=True))}
            for decision, probabilities in rows
        ]

    def columns(self, outputs: Tensor, mark: str) -> dict[str, object]:
        probabilities, labels = (
            self.logits(outputs).softmax(dim=-1).numpy(),
            [c.replace(".", mark) for c in self.classes],
        )
        return {
            f"predicted {self.name}": [labels[decision] for decision in self.decisions(outputs).tolist()],
            **{f"P({self.name}: {label})": probabilities[:, index] for index, label in enumerate(self.classes)},
        }

    def export(self, graph: "Graph", outputs: str) -> list[int]:
        free = graph.add("Gather", outputs, self.start + np.arange(len(self.classes) - 1), axis=1)
        graph.add("Softmax", graph.add("Pad", free, [0, 1, 0, 0]), output=self.name)
        return [len(self.classes)]

    @property
    def metadata(self) -> dict[str, Any]:
        if self.favourable is None:
            return {"classes": self.classes}
        return {"classes": self.classes, "favourable": self.classes[self.favourable], "threshold": self.threshold}

    def balanced_hits(self, outputs: Tensor, target: Target) -> Tensor:
        """For each row, a number whose mean is the balanced accuracy, and which strays as the row draws it."""
        labels = target.values.long()
        right = (self.decisions(outputs) == labels).to(outputs.dtype)
        hits, sizes = self.by_class(labels, target.weighed(torch.cat([right, torch.ones_like(right)])))
        recalls, classes = hits / divisor(sizes), sizes.count_nonzero()
        return (recalls.sum() + (right[0] - recalls[labels]) * sizes.sum() / divisor(sizes)[labels]) / classes

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        tallies = self.tallies(outputs, target, target)
        estimates: dict[str, Estimate] = {
            metric: accuracy_interval(figures[metric], tallies[f"{self.name}.{metric}"].rows.item())
            for metric in ("accuracy", "error_rate", "selection_rate")
            if metric in figures
        }
        if "auc" in figures:  # and so there are rows of two classes
            estimates["balanced_accuracy"] = target.interval(self.balanced_hits(outputs, target), 0, 1)
            pulls = torch.stack([auc_pulls(*ranking) for ranking in self._rankings(outputs, target)])
            estimates["auc"] = target.interval(figures["auc"] + pulls[pulls.isfinite().all(dim=1)].mean(dim=0), 0, 1)
        if "log_loss" in figures:
            estimates["log_loss"] = target.interval(self.surprises(outputs, target)[0], 0)
        if self.costs and "cost" in figures:
            estimates["cost"] = target.interval(self._costs(outputs, target, self.costs)[0], 0)
        return Findings(estimates)
