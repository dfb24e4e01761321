"""The learned reference vectors, and how they move."""

import torch
from torch import Tensor

from gmooar.core.method import State
from gmooar.core.problem import BaseProblem
from gmooar.methods.coverage import compute_coverage_loss
from gmooar.methods.spec import GmooarSpec
from gmooar.pareto.normalizer import Normalizer
from gmooar.pareto.simplex import build_even_vectors, draw_random_vectors, project_to_region, project_to_simplex
from gmooar.schema.run import RunSpec
from gmooar.schema.strategies import VectorSettings


class ReferenceVectors:
    """The learned reference vectors, the paper's R, with their optimizer and the generator of all random vectors.

    Args:
        spec: The run's spec, with its defaults filled in.
        settings: How the vectors learn.
        problem: Gives the number of objectives, and the processes that share a gradient.
        steps: The number of steps in the run.
        reference_point: The hypervolume's reference point, on the run's device. If the spec has none, the trainer grows
            it in place.

    Attributes:
        vectors: The reference vectors, shape (solutions, objectives).
        corners: The corners of the simplex, each with all its weight on one objective.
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
            start = build_even_vectors(spec.solutions, problem.objectives).to(device)
        else:
            start = self.draw_random(spec.solutions)
        self.vectors = self.shrink_to_region(start).requires_grad_()
        self.optimizer = torch.optim.Adam([self.vectors], betas=settings.betas, fused=True)

    def can_move(self, step: int) -> bool:
        """Return whether the vectors may move at `step`: they have a learning rate, and their initial pause is over."""
        return self._learning_rate > 0 and step / self._steps >= self._settings.still_until

    def draw_random(self, count: int) -> Tensor:
        """Draw `count` vectors uniformly from the whole simplex."""
        return draw_random_vectors(count, len(self.corners), self.generator)

    def draw_from(self, pool: Tensor, count: int) -> Tensor:
        """Draw `count` rows of `pool`, with replacement."""
        return pool[torch.randint(len(pool), (count,), generator=self.generator, device=pool.device)]

    def shrink_to_region(self, vectors: Tensor) -> Tensor:
        """Map `vectors` from the whole simplex into the region of interest. Projection alone would merge many."""
        region = self._method.region
        if region is None:
            return vectors
        return project_to_region(vectors @ project_to_region(self.corners, *region.box), *region.box)

    def normalize_reference_point(self, normalizer: Normalizer, stand_in: float) -> Tensor:
        """Return the reference point in normalized units.

        Args:
            normalizer: Maps losses to those units.
            stand_in: The value to use in every coordinate if the reference point is one that grows.
        """
        if self._reference_grows:
            return torch.full_like(self.reference_point, stand_in)
        return normalizer(self.reference_point)

    def compute_coverage_loss(self, points: Tensor, reference_point: Tensor, step: int) -> Tensor:
        """Compute the paper's Q, which is lower when the vectors' solutions cover the front better.

        Args:
            points: Normalized losses. The first rows are those of the reference vectors, and any others are ignored.
            reference_point: The hypervolume's reference point, in the same units.
            step: The step's index, which decides the Riesz energy's exponent.
        """
        short_reach = step / self._steps >= self._settings.short_reach_from
        return compute_coverage_loss(self._method, points[: len(self.vectors)], reference_point, short_reach)

    def compute_gradient(self, loss: Tensor) -> Tensor:
        """Compute the vectors' gradient of `loss`, projected onto the plane of the simplex.

        The component normal to that plane cannot move a vector, and would distort Adam's estimates.
        """
        (gradient,) = self._processes.compute_gradients(loss, [self.vectors], keep_graph=True)
        assert gradient is not None
        return gradient - gradient.mean(dim=1, keepdim=True)

    def move(self, gradient: Tensor, rate_factor: float) -> None:
        """Take one projected step down `gradient`, at the vectors' learning rate times `rate_factor`."""
        self.vectors.grad = gradient
        self.optimizer.param_groups[0]["lr"] = self._learning_rate * rate_factor
        self.optimizer.step()
        self.place(self.vectors)

    @torch.no_grad()
    def place(self, vectors: Tensor) -> None:
        """Set the reference vectors to the projections of `vectors` onto the simplex and the region of interest."""
        vectors, region = project_to_simplex(vectors), self._method.region
        self.vectors.copy_(vectors if region is None else project_to_region(vectors, *region.box))

    def named_state(self) -> State:
        """Return what a checkpoint holds beside the vectors themselves."""
        return {"vector_optimizer": self.optimizer, "generator": self.generator}
