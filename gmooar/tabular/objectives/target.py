"""An objective's target for some rows, with their weights. Every figure is a sum or a mean that goes through it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gmooar.tabular.analysis.intervals import mean_interval
from gmooar.tabular.results.evidence import Estimate


def summed(cells: Tensor) -> Tensor:
    return cells.sum(dim=-1, keepdim=True)


@dataclass(frozen=True)
class Target:
    """Its tensors have shape (rows,), and what its methods take has rows along the last axis."""

    values: Tensor
    """0 where the row has none."""
    weights: Tensor | None = None
    """0 where the row has no value. None if all rows have one, count alike and are independent."""
    all_weights: Tensor | None = None
    """With or without a value."""
    clusters: Tensor | None = None
    """The weight of all rows of each row's customer. Bounds take them to move as one, which is the worst case."""
    tasks: Mapping[str, "Target"] = field(default_factory=dict)
    """For an objective that is no task, each task's by name."""

    @property
    def everyone(self) -> Self:
        return replace(self, weights=self.all_weights)

    @property
    def counted(self) -> Tensor:
        """1 for a row that counts, and else 0."""
        return torch.ones_like(self.values) if self.weights is None else self.weights.sign()

    def only(self, rows: Tensor) -> Self:
        """`rows` is 1 or 0 for each."""
        ones = torch.ones_like(self.values)
        weights, clusters = (ones, ones) if self.weights is None else (self.weights, self.clusters)
        return replace(self, weights=weights * rows, clusters=clusters)

    def labelled_for(self, task: str) -> Self:
        return self if self.weights is None else self.only(self.tasks[task].counted)

    def weighed(self, cells: Tensor) -> Tensor:
        return cells if self.weights is None else cells * self.weights

    def mean(self, cells: Tensor) -> Tensor:
        """NaN if no row counts."""
        return cells.mean(dim=-1) if self.weights is None else cells @ self.weights / self.weights.sum()

    def mean_loss(self, cells: Tensor) -> Tensor:
        """0 if no row counts, as in a batch where none has the label."""
        return cells.mean(dim=-1) if self.weights is None else cells @ self.weights / divisor(self.weights.sum())

    def sums(self, hits: Tensor, total: Callable[[Tensor], Tensor] = summed) -> list[np.ndarray]:
        """The fields of a `Rates`, from each model's `hits`. `total` adds up the rows of each rate."""
        factors = [self.counted] if self.weights is None else [self.weights, self.weights * self._clusters]
        return [part.numpy() for factor in factors for part in (total(hits * factor), total(factor[None])[0])]

    @property
    def _clusters(self) -> Tensor:
        assert self.clusters is not None
        return self.clusters

    def interval(self, cells: Tensor, lowest: float = -np.inf, highest: float = np.inf) -> Estimate:
        """Of the mean of `cells`, which have shape (rows,)."""
        mean = float(self.mean(cells))
        pulls = cells - mean
        if self.weights is not None:
            counted = self.weights > 0
            pulls = (pulls * (self.weights * self._clusters).sqrt())[counted] / self.weights[counted].mean()
        return mean_interval(mean, pulls.numpy(), lowest, highest)


def divisor(sizes: Tensor) -> Tensor:
    """1 in place of 0."""
    return sizes + (sizes == 0)
