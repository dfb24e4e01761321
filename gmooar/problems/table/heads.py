"""Each objective of a table: its loss, its scores and its predictions.

Outputs have shape (vectors, rows, outputs), and a target (rows,).
"""

import math
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import pandas as pd
import torch
from pydantic import BaseModel
from torch import Tensor
from torch.nn import functional

from gmooar.spec.objectives import Classification, Criterion, Fairness, Regression

_TEMPERATURE = 0.5  # of the sigmoid that stands in for a hard decision
_NEARLY_CONSTANT = 0.15  # of how much the labels vary
_RARE = 0.1  # of the rows
_RARE_GAP_WEIGHT, _RARE_ERROR_WEIGHT = 2, 1.5


class ClassificationHead(BaseModel):
    """The first class's logit is fixed at 0, so two classes need one output."""

    type: Literal["classification"] = "classification"
    name: str
    start: int
    """Its first output."""
    classes: list[str]
    shares: list[float]
    favourable: int | None
    threshold: float

    @classmethod
    def fit(cls, spec: Classification, start: int, labels: pd.Series) -> "ClassificationHead":
        classes = list(labels.cat.categories)
        counts = labels.value_counts(sort=False) + 0.5
        return cls(
            name=spec.name,
            start=start,
            classes=classes,
            shares=(counts / counts.sum()).tolist(),
            favourable=None if spec.favourable is None else classes.index(spec.favourable),
            threshold=spec.threshold,
        )

    @property
    def constant_outputs(self) -> list[float]:
        """The outputs of the best model that ignores its inputs."""
        return [math.log(share / self.shares[0]) for share in self.shares[1:]]

    @property
    def constant_loss(self) -> float:
        return -sum(share * math.log(share) for share in self.shares)

    def target(self, labels: pd.Series) -> Tensor:
        return torch.tensor(labels.cat.codes.to_numpy(), dtype=torch.float32)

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
        right = (self.decisions(outputs) == labels).to(outputs.dtype)
        sizes = labels.bincount(minlength=len(self.classes)).to(outputs.dtype)
        accuracy = right.mean(dim=1)
        balanced = right @ (1 / sizes[labels]) / sizes.count_nonzero()
        return {"accuracy": accuracy, "error_rate": 1 - accuracy, "balanced_accuracy": balanced}

    def is_constant(self, outputs: Tensor) -> Tensor:
        decisions = self.decisions(outputs)
        counts = decisions.new_zeros(len(outputs), len(self.classes)).scatter_add_(
            1, decisions, torch.ones_like(decisions)
        )
        return 1 - counts.amax(dim=1) / decisions.shape[1] <= _NEARLY_CONSTANT * (1 - max(self.shares))

    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        rows = zip(self.decisions(outputs).tolist(), self.logits(outputs).softmax(dim=-1).tolist(), strict=True)
        return [
            {"label": self.classes[decision], "probabilities": dict(zip(self.classes, probabilities, strict=True))}
            for decision, probabilities in rows
        ]


class RegressionHead(BaseModel):
    """Its output and target are standardised; its loss is in the column's units, squared."""

    type: Literal["regression"] = "regression"
    name: str
    start: int
    mean: float
    scale: float

    @classmethod
    def fit(cls, spec: Regression, start: int, values: pd.Series) -> "RegressionHead":
        return cls(name=spec.name, start=start, mean=values.mean(), scale=values.std() or 1.0)

    @property
    def constant_outputs(self) -> list[float]:
        return [0.0]

    @property
    def constant_loss(self) -> float:
        return self.scale**2

    def target(self, values: pd.Series) -> Tensor:
        return torch.tensor(((values - self.mean) / self.scale).to_numpy(), dtype=torch.float32)

    def squared_errors(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs[..., self.start] - target).square() * self.scale**2

    def loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return self.squared_errors(outputs, target).mean(dim=1)

    def metrics(self, outputs: Tensor, target: Tensor) -> dict[str, Tensor]:
        return {"rmse": self.loss(outputs, target).sqrt()}

    def is_constant(self, outputs: Tensor) -> Tensor:
        return outputs[..., self.start].std(dim=1) <= _NEARLY_CONSTANT

    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        return [{"value": value} for value in (outputs[..., self.start] * self.scale + self.mean).tolist()]


class FairnessHead(BaseModel):
    """The gap is the highest group's rate less the lowest's. A group with no row to take a rate over is left out."""

    reported: ClassVar[str] = "gap"
    """The metric that is the objective's value."""
    type: Literal["fairness"] = "fairness"
    name: str
    of: ClassificationHead
    criterion: Criterion
    groups: list[str]

    @classmethod
    def fit(cls, spec: Fairness, of: ClassificationHead, groups: pd.Series) -> Self:
        return cls(name=spec.name, of=of, criterion=spec.criterion, groups=list(groups.cat.categories))

    @cached_property
    def favourable(self) -> int:
        assert self.of.favourable is not None
        return self.of.favourable

    def target(self, groups: pd.Series, labels: pd.Series) -> Tensor:
        """Each row's cell: twice its group's number, plus 1 if its label is the favourable one."""
        cells = 2 * groups.cat.codes.astype(int) + (labels.cat.codes == self.favourable)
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
        margin = self.of.margin(outputs, self.favourable)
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
            by_cell = self._to_cells(signs.flip(0) / (2 * divisors))
            pulls = by_cell.movedim(0, 3).flatten(1).index_select(1, half_cells)
            if len(self.of.classes) == 2 and min(self.of.shares) < _RARE:
                pulls = _RARE_GAP_WEIGHT * pulls + _RARE_ERROR_WEIGHT * self._errors_added(target)
        pull = (pulls * (margin / _TEMPERATURE).sigmoid()).sum(dim=1)
        return self._gap(whole[:-1], whole[-1:]) + (pull - pull.detach())

    def _errors_added(self, target: Tensor) -> Tensor:
        """What selecting each row adds to the error rate, with the two kinds of error weighed by the threshold.

        Giving a rare outcome to nobody closes any gap, and costs little cross-entropy. So errors are charged for.
        """
        return 2 * (self.of.threshold - target % 2) / len(target)

    def _to_cells(self, by_rate: Tensor) -> Tensor:
        """The transpose of `compared`: each cell gets the value of the rate that it counts towards, or 0."""
        if self.criterion == "equal_opportunity":
            return functional.pad(by_rate, (1, 0))
        return by_rate.expand(*by_rate.shape[:-1], 2)

    def metrics(self, outputs: Tensor, target: Tensor) -> dict[str, Tensor]:
        selected = self.selected(outputs).to(outputs.dtype)
        return {"gap": self._gap(self.counts(selected, target), self.counts(torch.ones_like(selected[:1]), target))}


def widest_gap(rates: Tensor, known: Tensor) -> Tensor:
    """The largest difference between two groups' known rates. Both have shape (..., groups, rates)."""
    highest, lowest = rates.where(known, -2).amax(dim=-2), rates.where(known, 2).amin(dim=-2)
    return (highest - lowest).amax(dim=-1).clamp(min=0)


def _widest_pair(rates: Tensor, known: Tensor) -> Tensor:
    """+1 at the higher rate of `widest_gap`, -1 at the lower and 0 elsewhere. Ties share, so equal rates give 0."""
    high, low = rates.where(known, -2), rates.where(known, 2)
    highest, lowest = high.amax(dim=-2, keepdim=True), low.amin(dim=-2, keepdim=True)
    gaps = highest - lowest
    top, bottom, widest = high == highest, low == lowest, gaps == gaps.amax(dim=-1, keepdim=True)
    signs = top / top.sum(dim=-2, keepdim=True) - bottom / bottom.sum(dim=-2, keepdim=True)
    return signs * widest / widest.sum(dim=-1, keepdim=True)


TaskHead = ClassificationHead | RegressionHead
