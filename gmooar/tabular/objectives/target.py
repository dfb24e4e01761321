"""An objective's target for some rows, with their weights. Every weighted sum or mean is computed here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from gmooar.tabular.analysis.intervals import compute_mean_interval
from gmooar.tabular.results.evidence import Estimate


def _sum_rows(cells: Tensor) -> Tensor:
    return cells.sum(dim=-1, keepdim=True)


@dataclass(frozen=True)
class Target:
    """One objective's target values for some rows, with the rows' weights.

    Its tensors have shape (rows,). In its methods, `cells` holds a value for each row along its last axis.

    Attributes:
        values: Each row's target, or 0 where it has none.
        weights: Each row's sample weight, or 0 where it has no target. None if all rows have a target, count alike
            and are independent.
        all_weights: Each row's sample weight, whether or not it has a target.
        cluster_weights: The total weight of each row's cluster, such as one customer's rows. Bounds assume that a
            cluster's rows are perfectly correlated, which is the worst case.
        tasks: For an objective that is not a task, each task's target by name.
    """

    values: Tensor
    weights: Tensor | None = None
    all_weights: Tensor | None = None
    cluster_weights: Tensor | None = None
    tasks: Mapping[str, "Target"] = field(default_factory=dict)

    @property
    def all_rows(self) -> Self:
        """A copy in which rows without a target count too."""
        return replace(self, weights=self.all_weights)

    @property
    def mask(self) -> Tensor:
        """1 for each row that counts, and 0 for the others."""
        return torch.ones_like(self.values) if self.weights is None else self.weights.sign()

    def take(self, rows: Tensor | slice) -> "Target":
        """Return the target of the `rows` that an index, a mask or a slice picks."""
        weights = [
            None if each is None else each[rows] for each in (self.weights, self.all_weights, self.cluster_weights)
        ]
        tasks = {name: task.take(rows) for name, task in self.tasks.items()}
        return Target(self.values[rows], weights[0], weights[1], weights[2], tasks)

    def restrict_to(self, rows: Tensor) -> Self:
        """Return a copy in which only some rows count. `rows` is 1 for those, and 0 for the others."""
        ones = torch.ones_like(self.values)
        weights, cluster_weights = (ones, ones) if self.weights is None else (self.weights, self.cluster_weights)
        return replace(self, weights=weights * rows, cluster_weights=cluster_weights)

    def restrict_to_labelled(self, task: str) -> Self:
        """Return a copy in which only the rows that have a label for `task` count."""
        return self if self.weights is None else self.restrict_to(self.tasks[task].mask)

    def apply_weights(self, cells: Tensor) -> Tensor:
        """Multiply `cells` by the rows' weights."""
        return cells if self.weights is None else cells * self.weights

    def mean(self, cells: Tensor) -> Tensor:
        """Return the weighted mean of `cells` over the rows, or NaN if no row counts."""
        return cells.mean(dim=-1) if self.weights is None else cells @ self.weights / self.weights.sum()

    def mean_loss(self, cells: Tensor) -> Tensor:
        """Return the weighted mean of `cells`, or 0 if no row counts, as in a batch where none has the label."""
        return cells.mean(dim=-1) if self.weights is None else cells @ self.weights / as_divisor(self.weights.sum())

    def sum_hits(self, hits: Tensor, sum_by_rate: Callable[[Tensor], Tensor] = _sum_rows) -> list[np.ndarray]:
        """Return the weighted sums behind some rates, as the positional arguments of `Rates`.

        Args:
            hits: Whether each row is a hit under each model, shape (models, rows).
            sum_by_rate: Adds up the rows of each rate, along the last axis. By default, all rows make one rate.
        """
        factors = [self.mask] if self.weights is None else [self.weights, self._squared_weights]
        sums = []
        for factor in factors:
            sums += [sum_by_rate(hits * factor).numpy(), sum_by_rate(factor[None])[0].numpy()]
        return sums

    @property
    def _squared_weights(self) -> Tensor:
        """Each row's weight times its cluster's, which is the weight's square if rows are independent."""
        assert self.weights is not None and self.cluster_weights is not None
        return self.weights * self.cluster_weights

    def estimate_mean(self, cells: Tensor, lowest: float = -np.inf, highest: float = np.inf) -> Estimate:
        """Return the weighted mean of `cells`, shape (rows,), with a 95% interval inside `lowest` and `highest`."""
        mean = float(self.mean(cells))
        influences = cells - mean
        if self.weights is not None:
            is_counted = self.weights > 0
            influences = (influences * self._squared_weights.sqrt())[is_counted] / self.weights[is_counted].mean()
        return compute_mean_interval(mean, influences.numpy(), lowest, highest)


def as_divisor(sizes: Tensor) -> Tensor:
    """Return `sizes` with 1 in place of 0, so that dividing by them is safe."""
    return sizes + (sizes == 0)
