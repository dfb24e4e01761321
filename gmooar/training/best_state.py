"""Tracks the best state of a run, by its method's measure or by hypervolume, and the latter's reference point."""

import copy
import math

import torch
from torch import Tensor

from gmooar.core.method import Method
from gmooar.errors import TrainingError
from gmooar.pareto.hypervolume import compute_hypervolume
from gmooar.storage.checkpoint import Position
from gmooar.training.collapse import has_collapsed

_CLEAR_GAIN = 0.1  # a state that is this much better has not collapsed, whatever one objective lost


class BestState:
    """The weights and reference vectors that a run's model will get.

    Args:
        method: The method that is training.
        reference_point: Measures hypervolume. The method holds the same tensor.
        position: Where the run stands. The best state's step and scores are kept in it, so a checkpoint holds them.
        reference_grows: Whether the reference point moves to stay beyond every solution seen.
        keeps_last: Whether every later state replaces the kept one, however it scores.

    Attributes:
        weights: The kept network's `state_dict`.
        vectors: The kept reference vectors, shape (solutions, objectives).
    """

    weights: dict[str, Tensor]
    vectors: Tensor

    def __init__(
        self, method: Method, reference_point: Tensor, position: Position, *, reference_grows: bool, keeps_last: bool
    ) -> None:
        self._method, self._position = method, position
        self._reference_grows, self._keeps_last = reference_grows, keeps_last
        self.reference_point = reference_point

    def keep(self) -> None:
        """Make the method's present state the kept one."""
        self._position.best_step = self._position.step
        self.weights = copy.deepcopy(self._method.scored_network.state_dict())
        self.vectors = self._method.vectors.detach().clone()

    def keep_unless_worse(self, objectives: Tensor, near_tie: float) -> None:
        """Keep the present state unless an earlier one was clearly better. A near tie goes to the later state.

        The later state is preferred because it is nearer to convergence.

        Args:
            objectives: The present solutions' objectives, shape (solutions, objectives).
            near_tie: The relative difference that chance could explain.
        """
        position, volume = self._position, self.compute_hypervolume(objectives)
        if position.step == 0:
            return
        keeps_last = self._method.keeps_last_state or self._keeps_last
        gain = self._measure_gain(objectives, volume)
        position.collapsed = (
            not keeps_last
            and self._reference_grows
            and gain <= _CLEAR_GAIN
            and has_collapsed(position.untrained_objectives, position.best_objectives, objectives.tolist(), near_tie)
        )
        if keeps_last or (gain >= -near_tie and not position.collapsed):
            if gain >= 0:
                position.best_volume, position.best_objectives = volume, objectives.tolist()
            self.keep()

    def _measure_gain(self, objectives: Tensor, volume: float) -> float:
        """Return by what share the present state, whose hypervolume is `volume`, is better than the best so far."""
        position = self._position
        if position.best_objectives:
            gain = self._method.measure_gain(objectives, torch.tensor(position.best_objectives))
            if gain is not None:
                return gain
        if position.best_volume == 0:
            return math.inf if volume > 0 else 0
        return volume / position.best_volume - 1

    def grow_reference_point(self, objectives: Tensor) -> None:
        """Move a growing reference point beyond the solutions' `objectives`, in place, since the method shares it."""
        if not self._reference_grows:
            return
        reference = self.reference_point
        best, worst = objectives.to(reference.dtype).to(self._method.device).aminmax(dim=0)
        overtaken = worst >= reference
        if overtaken.any():
            margin = 0.1 * torch.maximum(worst.abs(), worst - best).clamp(min=1e-20)
            reference.copy_(torch.where(overtaken, worst + margin, reference))
            if self._position.best_objectives:
                self._position.best_volume = self.compute_hypervolume(torch.tensor(self._position.best_objectives))

    def compute_hypervolume(self, objectives: Tensor) -> float:
        """Compute the hypervolume of the solutions' `objectives` under the present reference point.

        Raises:
            TrainingError: If the hypervolume overflows.
        """
        volume = compute_hypervolume(objectives, self.reference_point)
        if not math.isfinite(volume):
            raise TrainingError(
                "The hypervolume is too large to hold. Use larger units, or a nearer `reference_point`."
            )
        return volume
