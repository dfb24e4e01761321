"""The learned reference vectors, and how they move."""

import torch
from torch import Tensor

from gmooar.core.method import State
from gmooar.core.problem import BaseProblem
from gmooar.methods.coverage import compute_coverage_loss
from gmooar.methods.spec import GmooarSpec
from gmooar.pareto.normalizer import Normalizer
from gmooar.pareto.simplex import even_vectors, project_to_region, project_to_simplex, random_vectors
from gmooar.schema.run import RunSpec
from gmooar.schema.strategies import VectorSettings


class ReferenceVectors:
    """The paper's R, with its optimizer and the generator of every random vector in a run.

    Args:
        spec: The run's, with its defaults filled in.
        settings: How the vectors learn.
        problem: Gives the number of objectives, and the processes that share a gradient.
        steps: The run's length.
        reference_point: For hypervolume, on the run's device. If the spec has none, the trainer grows it in place.
    """

    def __init__(
        self, spec: RunSpec, settings: VectorSettings, problem: BaseProblem, steps: int, reference_point: Tensor
    ) -> None:
        assert isinstance(spec.method, GmooarSpec) and spec.solutions
        self._method, self._settings, self._steps = spec.method, settings, steps
        self._processes = problem.processes
        self._learning_rate = spec.training.vector_learning_rate or 0
        self._reference_grows = spec.reference_point is None
        self.reference_point = reference_point
        device = reference_point.device
        self.corners = torch.eye(problem.objectives, device=device)
        self.generator = torch.Generator(device).manual_seed(spec.seed)
        if spec.method.start == "even":
            start = even_vectors(spec.solutions, problem.objectives).to(device)
        else:
            start = self.draw_random(spec.solutions)
        self.vectors = self.shrink_to_region(start).requires_grad_()
        self.optimizer = torch.optim.Adam([self.vectors], betas=settings.betas, fused=True)

    def are_free(self, step: int) -> bool:
        """Says whether the vectors may move in this step."""
        return self._learning_rate > 0 and step / self._steps >= self._settings.still_until

    def draw_random(self, count: int) -> Tensor:
        """Draws vectors from the whole simplex."""
        return random_vectors(count, len(self.corners), self.generator)

    def draw_from(self, pool: Tensor, count: int) -> Tensor:
        """Draws rows of `pool`, with replacement."""
        return pool[torch.randint(len(pool), (count,), generator=self.generator, device=pool.device)]

    def shrink_to_region(self, vectors: Tensor) -> Tensor:
        """Maps vectors from the whole simplex into the region of interest. If only projected, many would coincide."""
        region = self._method.region
        if region is None:
            return vectors
        return project_to_region(vectors @ project_to_region(self.corners, *region.box), *region.box)

    def normalize_reference_point(self, normalizer: Normalizer, stand_in: float) -> Tensor:
        """Gives the reference point in normalized units, or `stand_in` in each coordinate if it is still growing."""
        if self._reference_grows:
            return torch.full_like(self.reference_point, stand_in)
        return normalizer(self.reference_point)

    def compute_coverage_loss(self, points: Tensor, reference_point: Tensor, step: int) -> Tensor:
        """Computes the paper's Q of the vectors' points, which lead `points`."""
        short_reach = step / self._steps >= self._settings.short_reach_from
        return compute_coverage_loss(self._method, points[: len(self.vectors)], reference_point, short_reach)

    def compute_gradient(self, loss: Tensor) -> Tensor:
        """Computes the gradient of `loss` along the simplex. The rest cannot move a vector, and would distort Adam."""
        (gradient,) = self._processes.gradients(loss, [self.vectors], keep_graph=True)
        assert gradient is not None
        return gradient - gradient.mean(dim=1, keepdim=True)

    def move(self, gradient: Tensor, rate_factor: float) -> None:
        """Takes one projected step, at the vectors' learning rate times `rate_factor`."""
        self.vectors.grad = gradient
        self.optimizer.param_groups[0]["lr"] = self._learning_rate * rate_factor
        self.optimizer.step()
        self.place(self.vectors)

    @torch.no_grad()
    def place(self, vectors: Tensor) -> None:
        """Sets the reference vectors to the projections of `vectors` onto the simplex and the region of interest."""
        vectors, region = project_to_simplex(vectors), self._method.region
        self.vectors.copy_(vectors if region is None else project_to_region(vectors, *region.box))

    def named_state(self) -> State:
        """Lists what a checkpoint holds beside the vectors themselves."""
        return {"vector_optimizer": self.optimizer, "generator": self.generator}
