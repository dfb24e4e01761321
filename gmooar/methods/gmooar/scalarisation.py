"""How a vector makes one loss of the objectives, and where that puts its solution."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Literal

from torch import Tensor

from gmooar.pareto.scalarisers import cosine_penalised, smooth_tchebycheff, weighted_sum
from gmooar.spec.base import Spec
from gmooar.spec.results import Rays

if TYPE_CHECKING:
    from gmooar.methods.gmooar.method import Gmooar


class Scalariser(Spec):
    @abstractmethod
    def values(self, run: "Gmooar", points: Tensor, weights: Tensor, progress: float) -> Tensor:
        """One a vector."""

    def total(self, values: Tensor) -> Tensor:
        return values.mean()

    @abstractmethod
    def rays(self, run: "Gmooar", weights: Tensor) -> Rays: ...


class WeightedSum(Scalariser):
    kind: Literal["weighted_sum"]

    def values(self, run: "Gmooar", points: Tensor, weights: Tensor, progress: float) -> Tensor:
        return weighted_sum(points, weights)

    def rays(self, run: "Gmooar", weights: Tensor) -> Rays:
        return Rays(origin=None, directions=(-weights * run.normaliser.range).tolist())


class Tchebycheff(Scalariser):
    kind: Literal["tchebycheff"]
    smoothing: float
    smoothing_decay: float
    """The factor by which it falls over the run."""
    utopia: float
    augmentation: float
    objectives_at_full_weight: int
    """With more, weights shrink and would drown in the smoothing, so they are scaled up."""

    def values(self, run: "Gmooar", points: Tensor, weights: Tensor, progress: float) -> Tensor:
        weights = weights * max(run.problem.objectives / self.objectives_at_full_weight, 1)
        smoothing = self.smoothing * self.smoothing_decay**progress
        return smooth_tchebycheff(points, weights, smoothing, self.utopia, self.augmentation)

    def rays(self, run: "Gmooar", weights: Tensor) -> Rays:
        directions, scale = 1 / weights.clamp(min=1e-3), run.normaliser.range
        directions = scale * directions / directions.norm(dim=1, keepdim=True)
        return Rays(origin=(run.normaliser.ideal - self.utopia * scale).tolist(), directions=directions.tolist())


class CosinePenalised(Scalariser):
    """The paper's, summed over the vectors as there."""

    kind: Literal["cosine_penalised"]

    def values(self, run: "Gmooar", points: Tensor, weights: Tensor, progress: float) -> Tensor:
        assert run.options.penalty is not None
        return cosine_penalised(points, weights, run.options.penalty)

    def total(self, values: Tensor) -> Tensor:
        return values.sum()

    def rays(self, run: "Gmooar", weights: Tensor) -> Rays:
        return Rays(origin=[0.0] * run.problem.objectives, directions=weights.tolist())
