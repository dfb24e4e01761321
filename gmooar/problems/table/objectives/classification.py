"""Which class a row belongs to, by cross-entropy."""

import math
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from gmooar.pareto.bounds import MeanRate, Tally
from gmooar.pareto.intervals import accuracy_interval
from gmooar.problems.table.objectives.base import NEARLY_CONSTANT, Findings, Fitting, Task
from gmooar.spec.objectives.classification import Classification
from gmooar.spec.results import Point, Split

if TYPE_CHECKING:
    from gmooar.shipping.onnx_export import Graph


class ClassificationObjective(Task):
    """The first class's logit is fixed at 0, so two classes need one output."""

    decides = True
    type: Literal["classification"] = "classification"
    classes: list[str]
    shares: list[float]
    favourable: int | None
    threshold: float

    @classmethod
    def fit(cls, spec: Classification, fitting: Fitting) -> Self:
        labels = fitting.targets[spec.name]
        classes = list(labels.cat.categories)
        counts = labels.value_counts(sort=False) + 0.5
        return cls(
            name=spec.name,
            start=fitting.next_output,
            classes=classes,
            shares=(counts / counts.sum()).tolist(),
            favourable=None if spec.favourable is None else classes.index(spec.favourable),
            threshold=spec.threshold,
        )

    @property
    def constant_outputs(self) -> list[float]:
        return [math.log(share / self.shares[0]) for share in self.shares[1:]]

    @property
    def loss_scale(self) -> float:
        return -sum(share * math.log(share) for share in self.shares)

    def target(self, targets: pd.DataFrame) -> Tensor:
        return torch.tensor(targets[self.name].cat.codes.to_numpy(), dtype=torch.float32)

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

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        if len(self.classes) == 2:  # several times faster than a softmax over two
            logit = outputs[..., self.start]
            return (functional.softplus(logit) - logit * target).mean(dim=1)
        logits, labels = self.logits(outputs).transpose(1, 2), target.long().expand(len(outputs), -1)
        return functional.cross_entropy(logits, labels, reduction="none").mean(dim=1)

    def metrics(self, outputs: Tensor, target: Tensor) -> dict[str, Tensor]:
        labels = target.long()
        decisions = self.decisions(outputs)
        right = (decisions == labels).to(outputs.dtype)
        sizes = labels.bincount(minlength=len(self.classes)).to(outputs.dtype)
        accuracy = right.mean(dim=1)
        balanced = right @ (1 / sizes[labels]) / sizes.count_nonzero()
        metrics = {"accuracy": accuracy, "error_rate": 1 - accuracy, "balanced_accuracy": balanced}
        if self.favourable is not None:
            metrics["selection_rate"] = (decisions == self.favourable).to(outputs.dtype).mean(dim=1)
        return metrics

    def tallies(self, outputs: Tensor, target: Tensor) -> dict[str, Tally]:
        labels, decisions, rows = target.long(), self.decisions(outputs), np.array([len(target)])
        right = decisions.new_zeros(len(outputs), len(self.classes)).index_add(1, labels, (decisions == labels).long())
        total = right.sum(dim=1, keepdim=True).numpy()
        tallies = {
            "accuracy": MeanRate(total, rows),
            "error_rate": MeanRate(rows - total, rows),
            "balanced_accuracy": MeanRate(right.numpy(), labels.bincount(minlength=len(self.classes)).numpy()),
        }
        if self.favourable is not None:
            tallies["selection_rate"] = MeanRate((decisions == self.favourable).sum(dim=1, keepdim=True).numpy(), rows)
        return {f"{self.name}.{metric}": tally for metric, tally in tallies.items()}

    def is_constant(self, outputs: Tensor) -> Tensor:
        decisions = self.decisions(outputs)
        counts = decisions.new_zeros(len(outputs), len(self.classes)).scatter_add_(
            1, decisions, torch.ones_like(decisions)
        )
        return 1 - counts.amax(dim=1) / decisions.shape[1] <= NEARLY_CONSTANT * (1 - max(self.shares))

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

    def evidence(self, outputs: Tensor, target: Tensor, point: Point, split: Split) -> Findings:
        shares = {"accuracy": point.metrics[f"{self.name}.accuracy"]}
        if self.favourable is not None:  # an older model's stored points lack it
            shares["selection_rate"] = float((self.decisions(outputs) == self.favourable).double().mean())
        return Findings({metric: accuracy_interval(share, len(target)) for metric, share in shares.items()})
