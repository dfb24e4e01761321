"""What both presets of GMOOAR share: a FiLM network below, learned reference vectors above."""

from typing import Any

import torch
from torch import Tensor

from gmooar.machine.devices import steady
from gmooar.methods.base import Method
from gmooar.networks.film import Film
from gmooar.pareto.vectors import even_vectors, project_to_region, project_to_simplex, random_vectors
from gmooar.problems.base import BaseProblem
from gmooar.spec.methods import GmooarSpec
from gmooar.spec.run import RunSpec


class Bilevel(Method):
    network: Film

    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        assert isinstance(spec.method, GmooarSpec) and spec.training.vector_learning_rate is not None
        self.options = spec.method
        self.vector_learning_rate = spec.training.vector_learning_rate
        self.generator = torch.Generator(self.device).manual_seed(spec.seed)
        if self.options.start == "even":
            start = even_vectors(len(self.vectors), problem.objectives).to(self.device)
        else:
            start = self.random_vectors(len(self.vectors))
        self.vectors = self.gathered(start).requires_grad_()
        betas = (0.9, 0.999 if spec.preset == "paper" else 0.99)
        self.vector_optimiser = torch.optim.Adam([self.vectors], betas=betas, fused=True)

    @staticmethod
    def build_network(problem: BaseProblem, spec: RunSpec) -> Film:
        return problem.film()

    def random_vectors(self, count: int) -> Tensor:
        return random_vectors(count, self.problem.objectives, self.generator)

    def gathered(self, vectors: Tensor) -> Tensor:
        """Vectors from all over the simplex, drawn in to the region. If only projected, many would coincide."""
        if self.options.region is None:
            return vectors
        corners = project_to_region(torch.eye(vectors.shape[1], device=self.device), *self.options.region.box)
        return project_to_region(vectors @ corners, *self.options.region.box)

    def probed_losses(self, batch: Any, vectors: Tensor) -> Tensor:
        """With dropout off and batch norm's statistics left alone, so that only the vectors differ."""
        with steady(self.network):
            return self.losses(batch, vectors)

    def vector_gradient(self, coverage_loss: Tensor) -> Tensor:
        """Only its part along the simplex: the rest cannot move a vector, and would distort Adam's scale."""
        (gradient,) = torch.autograd.grad(coverage_loss, self.vectors, retain_graph=True)
        return gradient - gradient.mean(dim=1, keepdim=True)

    def move_vectors(self, gradient: Tensor, step: int) -> None:
        self.vectors.grad = gradient
        self.vector_optimiser.param_groups[0]["lr"] = self.vector_learning_rate * self.schedule(step)
        self.vector_optimiser.step()
        self.place(self.vectors)

    def descend_both(self, loss: Tensor, coverage_loss: Tensor | None, step: int) -> Tensor:
        """Steps the weights down `loss` and the vectors down `coverage_loss`. Neither touches the other's gradient.

        Both come from one forward pass, on a batch that the weights have not yet seen. That is Algorithm 1 with
        each vector step's batch used again for the next step on the weights.
        """
        gradient = None if coverage_loss is None else self.vector_gradient(coverage_loss)
        loss = self.descend(loss, step)
        if gradient is not None:
            self.move_vectors(gradient, step)
        return loss

    @torch.no_grad()
    def place(self, vectors: Tensor) -> None:
        vectors, region = project_to_simplex(vectors), self.options.region
        self.vectors.copy_(vectors if region is None else project_to_region(vectors, *region.box))
