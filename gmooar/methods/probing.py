"""Compares vectors on a network that is too costly to run for several of them at once."""

from typing import Any

import torch
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.problem import BaseProblem
from gmooar.methods.reference_vectors import ReferenceVectors
from gmooar.pareto.normalizer import Normalizer
from gmooar.runtime.devices import eval_mode, fork_seeded_rng


class Prober:
    """A way to run one vector at a time on a batch, so that only one vector's activations are held.

    Dropout is off, batch norm's statistics are left alone, and each vector gets the same random numbers. So the
    losses differ only by the vectors.

    Args:
        problem: Computes the losses.
        network: The conditioned network.
        references: The reference vectors.
    """

    def __init__(self, problem: BaseProblem, network: Conditioner, references: ReferenceVectors) -> None:
        self._problem, self._network, self._references = problem, network, references

    def compute_losses(self, batch: Any, vectors: Tensor, step: int) -> Tensor:
        """Compute the losses of `vectors` on `batch`, shape (vectors, objectives), with `step` as the seed."""
        losses = []
        for vector in vectors[:, None]:
            with fork_seeded_rng(step, vectors.device), eval_mode(self._network):
                losses.append(self._problem.compute_losses(self._network, vector, batch))
        return torch.cat(losses)

    @torch.no_grad()
    def measure_solutions(self, batch: Any, step: int) -> Tensor:
        """Compute the reference vectors' losses on `batch` without gradients, with `step` as the seed."""
        return self.compute_losses(batch, self._references.vectors, step)

    def compute_coverage_gradient(
        self, batch: Any, step: int, losses: Tensor, normalizer: Normalizer, reference_point: Tensor
    ) -> Tensor:
        """Compute the reference vectors' gradient by the chain rule, in a second pass for each.

        Args:
            batch: The rows that `losses` were measured on.
            step: The step, and the seed.
            losses: What `measure_solutions` returned.
            normalizer: Maps losses to points.
            reference_point: The hypervolume's reference point, in the units of the points.
        """
        references = self._references
        coverage = references.compute_coverage_loss(normalizer(losses.requires_grad_()), reference_point, step)
        (slopes,) = torch.autograd.grad(coverage, losses)
        gradients = []
        for index, slope in enumerate(slopes):
            own_losses = self.compute_losses(batch, references.vectors[index, None], step)[0]
            gradients.append(references.compute_gradient(own_losses @ slope))
            del own_losses  # or its graph would be held through the next vector's pass
        return torch.stack(gradients).sum(dim=0)
