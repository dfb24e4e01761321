"""What both presets of GMOOAR share: a FiLM network below, learned reference vectors above."""

import torch
from torch import Tensor, nn

from gmooar.methods.base import Method
from gmooar.networks.film import Film
from gmooar.pareto.vectors import even_vectors, project_to_simplex, random_vectors
from gmooar.problems.base import BaseProblem
from gmooar.spec.methods import GmooarSpec
from gmooar.spec.run import RunSpec


class Bilevel(Method):
    optimiser: torch.optim.Optimizer

    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        assert spec.solutions and spec.training.learning_rate and spec.training.vector_learning_rate is not None
        self.learning_rate = spec.training.learning_rate
        self.vector_learning_rate = spec.training.vector_learning_rate
        assert isinstance(spec.method, GmooarSpec)
        self.options = spec.method
        if self.options.start == "even":
            self.vectors = even_vectors(spec.solutions, problem.objectives).to(self.device)
        else:
            self.vectors = random_vectors(spec.solutions, problem.objectives, self.generator)
        self.vectors.requires_grad_()
        self.weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        self.vector_optimiser = torch.optim.Adam([self.vectors], lr=self.vector_learning_rate, fused=True)

    @staticmethod
    def build_network(problem: BaseProblem, spec: RunSpec) -> nn.Module:
        plain, layers, generator_width, identity = problem.backbone()
        return Film(plain, layers, problem.objectives, generator_width, identity)

    def descend(self, loss: Tensor, coverage_loss: Tensor | None) -> None:
        """Steps the weights down `loss` and the vectors down `coverage_loss`. Neither touches the other's gradient.

        Both come from one forward pass, on a batch that the weights have not yet seen. That is Algorithm 1 with
        each vector step's batch used again for the next step on the weights.
        """
        if coverage_loss is not None:
            (gradient,) = torch.autograd.grad(coverage_loss, self.vectors, retain_graph=True)
        self.optimiser.zero_grad()
        loss.backward(inputs=self.weights)
        self.optimiser.step()
        if coverage_loss is not None:
            # Only the part along the simplex can move a vector; the rest would distort Adam's scale.
            self.vectors.grad = gradient - gradient.mean(dim=1, keepdim=True)
            self.vector_optimiser.step()
            self.place(self.vectors)

    @torch.no_grad()
    def place(self, vectors: Tensor) -> None:
        self.vectors.copy_(project_to_simplex(vectors))
