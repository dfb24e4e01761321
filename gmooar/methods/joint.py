"""The step strategy for small networks, such as those of tables and test functions."""

from typing import Any

import torch
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.method import State
from gmooar.methods.ema import Ema
from gmooar.methods.ranges import build_normalizer, update_running_ranges
from gmooar.methods.reseeding import reseed_by_crowding
from gmooar.methods.scalarizing import compute_rays, scalarize
from gmooar.methods.strategy import StepContext, StepStrategy
from gmooar.schema.results import Rays
from gmooar.schema.strategies import JointSettings


class JointStrategy(StepStrategy):
    """A strategy that trains the reference vectors, the corners and new random vectors together, on the same rows."""

    Settings = JointSettings
    settings: JointSettings
    shares_pass = True

    def __init__(self, settings: JointSettings, context: StepContext) -> None:
        super().__init__(settings, context)
        self.normalizer = build_normalizer(settings.per_objective, self.device)
        self.ema = Ema(self.network, settings.ema, self.steps) if settings.ema else None

    def moves_vectors(self, step: int) -> bool:
        """Move the vectors in every `learned_every`-th step."""
        return step % self.settings.learned_every == 0

    def draw_vectors(self, batch: Any, step: int) -> Tensor:
        """Return the reference vectors in a step that moves them, followed by the corners and new random vectors."""
        learned = [self.references.vectors] if self.moves_vectors(step) else []
        return torch.cat([*learned, self.references.corners, self.references.draw_random(self.settings.random_vectors)])

    def compute_loss(self, batch: Any, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Update the running ranges, and average the scalarized, normalized losses over the vectors."""
        losses = self.problem.compute_losses(self.network, vectors, batch)
        update_running_ranges(self.normalizer, self.settings.ranges, losses, step, self.steps)
        points = self.normalizer(losses)
        values = scalarize(self.settings.scalarizer, points, self.compute_weights(vectors), step / self.steps)
        return values.mean(), points

    def end_step(self, batch: Any, step: int) -> None:
        """Reseed a stuck vector if that is due, and update the moving average."""

        def compute_points(vectors: Tensor) -> Tensor:
            return self.normalizer(self.problem.compute_losses(self.network, vectors, batch))

        if self.references.can_move(step) and self.settings.reseeding.is_due(step, self.steps):
            reseed_by_crowding(self.references, self.settings.reseeding, compute_points)
        if self.ema is not None:
            self.ema.update(step)

    def get_reference_point(self) -> Tensor:
        """Return the reference point under the running normalization."""
        return self.references.normalize_reference_point(self.normalizer, self.settings.ranges.growing_reference)

    def compute_rays(self, weights: Tensor) -> Rays:
        """Compute the scalarizer's rays, in the objectives' own units."""
        return compute_rays(self.settings.scalarizer, weights, self.normalizer)

    @property
    def scored_network(self) -> Conditioner:
        """The moving average if the settings ask for one, or else the network itself."""
        return self.network if self.ema is None else self.ema.network

    def named_state(self) -> State:
        """Return the normalizer, and the moving average if there is one."""
        state: State = {"normalizer": self.normalizer}
        if self.ema is not None:
            state["ema"] = self.ema.network
        return state
