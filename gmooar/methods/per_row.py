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
        """Compute each row's losses under its own vector.

        Args:
            network: The conditioned network.
            vectors: One vector for each row, shape (rows, objectives).
            batch: The rows.

        Returns:
            The losses, shape (rows, objectives).
        """


class PerRowStrategy(StepStrategy):
    """A strategy that gives each row its own vector, so that one ordinary pass trains many preferences.

    At intervals, all reference vectors are run on the same few rows, and move. The losses are not normalized.
    """

    Settings = PerRowSettings
    settings: PerRowSettings

    def moves_vectors(self, step: int) -> bool:
        """Move the vectors in every `learned_every`-th step."""
        return step % self.settings.learned_every == 0

    def probe_coverage_gradient(self, batch: Batch, step: int) -> Tensor:
        """Compute the vectors' gradient on the first `1 / probe_divisor` of the batch, which is at least two rows."""
        rows = max(len(batch.inputs) // self.settings.probe_divisor, 2)
        return super().probe_coverage_gradient(batch.take(slice(rows)), step)

    def draw_vectors(self, batch: Batch, step: int) -> Tensor:
        """Draw one vector for each row, from the reference vectors, the corners and new random vectors."""
        references = self.references
        fresh = references.draw_random(self.settings.random_vectors)
        pool = torch.cat([references.vectors.detach(), references.corners, fresh])
        return references.draw_from(pool, len(batch.inputs))

    def compute_loss(self, batch: Batch, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Average, over the rows, each row's losses weighted by its own vector."""
        losses = cast(HasRowLosses, self.problem).compute_row_losses(self.network, vectors, batch)
        return weighted_sum(losses, self.compute_weights(vectors)).mean(), losses

    def compute_rays(self, weights: Tensor) -> Rays:
        """Return arrows with no origin, since a weighted sum has no rays."""
        return Rays(origin=None, directions=(-weights).tolist())
