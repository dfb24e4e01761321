"""Estimates how each training loss depends on the slider, from the one position that each batch trains."""

import torch
from torch import Tensor

from gmooar.pareto.slider import interpolate_knots

KNOTS = 9
_SMOOTHING = 0.5
"""The penalty on the squared second differences of the knots, in batches."""


class LossCurves:
    """A regression of the losses on the levels: for each level, a piecewise-linear curve, and their sum.

    Batches are added a window at a time. Each window's mean and its trend in time are taken out first, so that the
    progress of training is not mistaken for an effect of the levels. All tensors are in float64 on the CPU.

    Args:
        objectives: The number of losses.
        levels: The number of levels.

    Attributes:
        state: All that has been learned, by name.
    """

    def __init__(self, objectives: int, levels: int) -> None:
        features = levels * KNOTS
        shapes = {
            "gram": (features, features),
            "moments": (features, objectives),
            "heights": (features, objectives),
            "intercept": (objectives,),
            "noise": (objectives,),
            "batches": (),
        }
        self.state = {name: torch.zeros(shape, dtype=torch.float64) for name, shape in shapes.items()}
        differences = torch.eye(KNOTS, dtype=torch.float64).diff(n=2, dim=0)
        roughness = _SMOOTHING * differences.T @ differences + 1e-4 * torch.eye(KNOTS)
        self._penalty = torch.block_diag(*[roughness] * levels)
        self._levels = levels

    @property
    def is_fitted(self) -> bool:
        """Whether any window has been added."""
        return bool(self.state["batches"] > 0)

    @property
    def knot_error(self) -> Tensor:
        """Roughly the standard error of each loss's estimate at one knot, shape (objectives,)."""
        return self.state["noise"] * (KNOTS / self.state["batches"]).sqrt()

    def add_window(self, levels: Tensor, losses: Tensor, memory: float) -> None:
        """Refit with some consecutive batches.

        Args:
            levels: The levels that they trained, shape (batches, levels).
            losses: Their losses, shape (batches, objectives).
            memory: The weight that the earlier windows keep, from 0 to 1.
        """
        state, features = self.state, interpolate_knots(levels, KNOTS)
        time = torch.linspace(-1, 1, len(levels), dtype=torch.float64)[:, None]
        time /= time.norm()

        def remove_trend(values: Tensor) -> Tensor:
            return values - values.mean(dim=0) - time @ (time.T @ values)

        inputs, targets = remove_trend(features), remove_trend(losses)
        state["gram"] = memory * state["gram"] + inputs.T @ inputs
        state["moments"] = memory * state["moments"] + inputs.T @ targets
        state["batches"] = memory * state["batches"] + len(levels)
        state["heights"] = torch.linalg.solve(state["gram"] + self._penalty, state["moments"])
        state["intercept"] = (losses - features @ state["heights"]).mean(dim=0)
        state["noise"] = (targets - inputs @ state["heights"]).std(dim=0)

    def estimate(self, levels: Tensor) -> Tensor:
        """Estimate the losses at `levels` of shape (..., levels), differentiably, with shape (..., objectives)."""
        return self.state["intercept"] + interpolate_knots(levels, KNOTS) @ self.state["heights"]

    def build_line(self, axis: int) -> Tensor:
        """Return the levels at the knots of level number `axis`, with all others at 1/2, shape (knots, levels)."""
        line = torch.full((KNOTS, self._levels), 0.5, dtype=torch.float64)
        line[:, axis] = torch.linspace(0, 1, KNOTS)
        return line
