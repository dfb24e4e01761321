"""Turns an existing model's score, at any scale, into a calibrated prediction that ranks the rows as the score does."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

_ROWS_A_KNOT = 100
_KNOTS = (3, 20)
_LEAST_RISE = 1e-3  # so that different scores never get the same prediction
_SMOOTHING = 2.0  # in units of one row's loss
_RIDGE = 0.05


class Calibration(BaseModel):
    """A strictly increasing function of one cell: linear between knots, and logarithmic beyond them.

    Attributes:
        cell: The score's index in an encoded row.
        knots: Rising scores, each the mean of many rows'.
        rises: How much the function rises below the first knot, between each two, and above the last.
        start: Its value at the first knot.
    """

    cell: int
    knots: list[float]
    rises: list[float]
    start: float

    @classmethod
    def fit(cls, inputs: Tensor, cell: int, compute_loss: Callable[[Tensor], Tensor]) -> Self:
        """Fit the function.

        Args:
            inputs: Encoded training rows.
            cell: The score's index in them.
            compute_loss: Takes the function's value for each row, and returns the mean loss.
        """
        from scipy.optimize import minimize

        scores = inputs[:, cell].double()
        knots = _place_knots(scores.numpy())
        ramps = _compute_ramps(scores, knots)
        centres = ramps.mean(dim=0)
        # With centred ramps, the intercept does not depend on the rises, and L-BFGS needs few steps.
        features = torch.cat([torch.ones(len(scores), 1, dtype=torch.float64), ramps - centres], dim=1)

        def evaluate(values: np.ndarray) -> tuple[float, np.ndarray]:
            weights = torch.tensor(values, requires_grad=True)
            with torch.enable_grad():
                penalty = _SMOOTHING * weights[1:].diff().square().sum() + _RIDGE * weights[1:].square().sum()
                loss = compute_loss(features @ weights) + penalty / len(scores)
                (gradient,) = torch.autograd.grad(loss, weights)
            return loss.item(), gradient.numpy()

        bounds = [(None, None)] + [(_LEAST_RISE, None)] * len(centres)
        first = np.array([0.0] + [0.1] * len(centres))
        found = minimize(evaluate, first, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
        return cls(cell=cell, knots=knots, rises=found[1:].tolist(), start=found[0] - centres.numpy() @ found[1:])

    def apply(self, inputs: Tensor) -> Tensor:
        """Return the function's value for each encoded row of `inputs`."""
        scores = inputs[:, self.cell]
        # Not a matrix product, whose rounding could depend on a row's place and so part equal scores.
        return self.start + (_compute_ramps(scores, self.knots) * inputs.new_tensor(self.rises)).sum(dim=1)


def _place_knots(scores: np.ndarray) -> list[float]:
    """Return the means of equally many rows' scores, of which at least two differ."""
    count = min(max(len(scores) // _ROWS_A_KNOT, _KNOTS[0]), _KNOTS[1])
    means = [part.mean() for part in np.array_split(np.sort(scores), count)]
    knots = np.unique(np.array(means, np.float32)).tolist()
    return knots if len(knots) > 1 else [knots[0], knots[0] + max(abs(knots[0]), 1)]


def _compute_ramps(scores: Tensor, knots: list[float]) -> Tensor:
    """Return each score's increasing features, shape (rows, knots + 1)."""
    edges = scores.new_tensor(knots)
    positions = (scores[:, None] - edges[:-1]) / edges.diff()
    below, above = (-positions[:, :1]).relu().log1p(), (positions[:, -1:] - 1).relu().log1p()
    return torch.cat([-below, positions.clamp(0, 1), above], dim=1)
