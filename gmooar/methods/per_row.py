"""The step strategy for losses that are means over rows and share one scale, as the paper's image tasks are."""

from typing import Protocol, cast

import torch
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.tensor_problem import Batch
from gmooar.methods.strategy import StepStrategy
from gmooar.pareto.scalarization import weighted_sum
from gmooar.schema.results import Rays
from gmooar.schema.strategies import PerRowSettings


class HasRowLosses(Protocol):
    """What this strategy needs of a problem."""

    def compute_row_losses(self, network: Conditioner, vectors: Tensor, batch: Batch) -> Tensor:
        """Computes each row's losses under its own vector, shape (rows, objectives)."""


class PerRowStrategy(StepStrategy):
    """Gives each row its own vector, so that a step costs one ordinary pass and still sees many preferences.

    Now and then, all reference vectors see the same few rows and move. The losses are not normalized.
    """

    Settings = PerRowSettings
    settings: PerRowSettings

    def moves_vectors(self, step: int) -> bool:
        return step % self.settings.learned_every == 0

    def probe_coverage_gradient(self, batch: Batch, step: int) -> Tensor:
        rows = max(len(batch.inputs) // self.settings.probe_divisor, 2)
        return super().probe_coverage_gradient(batch.take(slice(rows)), step)

    def draw_vectors(self, batch: Batch, step: int) -> Tensor:
        references = self.references
        fresh = references.draw_random(self.settings.random_vectors)
        pool = torch.cat([references.vectors.detach(), references.corners, fresh])
        return references.draw_from(pool, len(batch.inputs))

    def compute_loss(self, batch: Batch, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        losses = cast(HasRowLosses, self.problem).compute_row_losses(self.network, vectors, batch)
        return weighted_sum(losses, self.compute_weights(vectors)).mean(), losses

    def compute_rays(self, weights: Tensor) -> Rays:
        return Rays(origin=None, directions=(-weights).tolist())
