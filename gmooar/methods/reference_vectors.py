"""The learned reference vectors, and how they move."""

import torch
from torch import Tensor

from gmooar.core.problem import BaseProblem
from gmooar.pareto.simplex import even_vectors, project_to_region, project_to_simplex, random_vectors
from gmooar.schema.base import Spec
from gmooar.schema.methods import GmooarSpec
from gmooar.schema.run import RunSpec


class VectorSettings(Spec):
    betas: tuple[float, float]
    still_until: float
    short_reach_from: float
    """When the Riesz energy's exponent rises by one."""


class ReferenceVectors:
    def __init__(self, spec: RunSpec, settings: VectorSettings, problem: BaseProblem, device: torch.device) -> None:
        assert isinstance(spec.method, GmooarSpec) and spec.solutions
        self._processes, objectives = problem.processes, problem.objectives
        self._region, self._still_until = spec.method.region, settings.still_until
        self._learning_rate = spec.training.vector_learning_rate or 0
        self.corners = torch.eye(objectives, device=device)
        self.generator = torch.Generator(device).manual_seed(spec.seed)
        even = spec.method.start == "even"
        start = even_vectors(spec.solutions, objectives).to(device) if even else self.random(spec.solutions)
        self.vectors = self.gathered(start).requires_grad_()
        self.optimiser = torch.optim.Adam([self.vectors], betas=settings.betas, fused=True)

    def are_free(self, progress: float) -> bool:
        return self._learning_rate > 0 and progress >= self._still_until

    def random(self, count: int) -> Tensor:
        return random_vectors(count, len(self.corners), self.generator)

    def picked(self, pool: Tensor, count: int) -> Tensor:
        return pool[torch.randint(len(pool), (count,), generator=self.generator, device=pool.device)]

    def gathered(self, vectors: Tensor) -> Tensor:
        """Vectors from all over the simplex, drawn in to the region. If only projected, many would coincide."""
        if self._region is None:
            return vectors
        return project_to_region(vectors @ project_to_region(self.corners, *self._region.box), *self._region.box)

    def gradient(self, coverage_loss: Tensor) -> Tensor:
        """Only its part along the simplex: the rest cannot move a vector, and would distort Adam's scale."""
        (gradient,) = self._processes.gradients(coverage_loss, [self.vectors], keep_graph=True)
        assert gradient is not None
        return gradient - gradient.mean(dim=1, keepdim=True)

    def move(self, gradient: Tensor, rate: float) -> None:
        """`rate` is the schedule's factor."""
        self.vectors.grad = gradient
        self.optimiser.param_groups[0]["lr"] = self._learning_rate * rate
        self.optimiser.step()
        self.place(self.vectors)

    @torch.no_grad()
    def place(self, vectors: Tensor) -> None:
        vectors = project_to_simplex(vectors)
        self.vectors.copy_(vectors if self._region is None else project_to_region(vectors, *self._region.box))
