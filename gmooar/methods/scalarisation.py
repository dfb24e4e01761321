"""How a vector makes one loss of the objectives, and where that puts its solution."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from gmooar.pareto.scalarization import cosine_penalised, smooth_tchebycheff, weighted_sum
from gmooar.runtime.devices import eval_mode, seeded
from gmooar.schema.base import Spec
from gmooar.schema.results import Rays

if TYPE_CHECKING:
    from gmooar.methods.gmooar import Gmooar


class Scalariser(Spec):
    def normaliser_buffers(self) -> list[str]:
        """What it keeps from step to step, one number an objective."""
        return []

    def prepare(self, run: "Gmooar", batch: Any, step: int) -> None:
        """Before a step."""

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


class _InOwnUnits(Scalariser):
    """A weighted sum that does not go by the ranges."""

    def _units(self, run: "Gmooar") -> Tensor:
        return torch.ones_like(run.normaliser.range)

    def values(self, run: "Gmooar", points: Tensor, weights: Tensor, progress: float) -> Tensor:
        return weighted_sum(points, weights * run.normaliser.range / self._units(run))

    def rays(self, run: "Gmooar", weights: Tensor) -> Rays:
        scale, units = run.normaliser.range, self._units(run)
        pulls = weights * torch.where(units > 0, scale / units, 1)
        return Rays(origin=None, directions=(-pulls / pulls.sum(dim=1, keepdim=True) * scale).tolist())


class RawSum(_InOwnUnits):
    """For losses that share a unit."""

    kind: Literal["raw_sum"]


class BalancedSum(_InOwnUnits):
    """A weighted sum in which equal weights pull equally hard: each objective is divided by its gradient's length.

    Ranges would not do, as a front that has not opened has none. The length is taken at the vector that neglects the
    objective. Where it is favoured, a penalty's gradient vanishes, and dividing by that would hold all solutions there.
    """

    kind: Literal["balanced_sum"]
    only_rises_until: float
    """A penalty can hold all solutions at its best before the other objectives have learned to resist it."""
    until: float
    steps_a_probe: int
    """For each objective. Early on they are closer, as the lengths then change fast."""
    weight: float

    def normaliser_buffers(self) -> list[str]:
        return ["steepness"]

    def prepare(self, run: "Gmooar", batch: Any, step: int) -> None:
        every = self.steps_a_probe * run.problem.objectives
        early = step < every and step.bit_count() <= 1 and (step == 0 or step >= run.problem.objectives)
        if step / run.steps < self.until and (early or step % every == 0):
            lengths = torch.stack([self._length(run, batch, corner, step) for corner in run.learned.corners])
            known = run.normaliser.steepness
            # A batch may say nothing about an objective, and a penalty may start at its best.
            lengths = torch.where(lengths > 0, lengths, torch.where(known > 0, known, run.smallest_range))
            rising = step == 0 or step / run.steps < self.only_rises_until
            known.copy_(torch.maximum(known, lengths) if rising else known * (lengths / known) ** self.weight)

    def _length(self, run: "Gmooar", batch: Any, corner: Tensor, step: int) -> Tensor:
        elsewhere = (1 - corner) / (len(corner) - 1)
        with seeded(step, run.device), eval_mode(run.network):
            found = run.problem.processes.gradients(run.losses(batch, elsewhere[None])[0] @ corner, run.weights)
        return nn.utils.get_total_norm([gradient for gradient in found if gradient is not None]).nan_to_num(0, 0, 0)

    def _units(self, run: "Gmooar") -> Tensor:
        return run.normaliser.steepness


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
