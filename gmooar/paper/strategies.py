"""GMOOAR's step strategies under `preset: paper`."""

from typing import Any

from torch import Tensor

from gmooar.methods.spec import GmooarSpec
from gmooar.methods.strategy import StepContext, StepStrategy
from gmooar.pareto.scalarization import cosine_penalized
from gmooar.schema.results import Rays
from gmooar.schema.strategies import PaperSettings, RoundRobinSettings, StrategySettings


class _CosinePenalized(StepStrategy):
    """A strategy whose loss is the paper's Eq. 4 of the raw losses, summed over the vectors."""

    def __init__(self, settings: StrategySettings, context: StepContext) -> None:
        super().__init__(settings, context)
        method = context.spec.method
        assert isinstance(method, GmooarSpec) and method.penalty is not None
        self._penalty = method.penalty

    def compute_loss(self, batch: Any, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Compute the sum over vectors of the cosine-penalized loss, and each vector's raw losses."""
        losses = self.problem.compute_losses(self.network, vectors, batch)
        return cosine_penalized(losses, self.compute_weights(vectors), self._penalty).sum(), losses

    def compute_rays(self, weights: Tensor) -> Rays:
        """Return rays from the origin along the weights."""
        return Rays(origin=[0.0] * self.problem.objectives, directions=weights.tolist())


class PaperStrategy(_CosinePenalized):
    """Algorithm 1 as printed: every reference vector trains on every batch, and no other vector does."""

    Settings = PaperSettings
    shares_pass = True

    def moves_vectors(self, step: int) -> bool:
        """Return True, since every step may move the reference vectors."""
        return True

    def draw_vectors(self, batch: Any, step: int) -> Tensor:
        """Return all of the reference vectors."""
        return self.references.vectors


class RoundRobinStrategy(_CosinePenalized):
    """The paper's schedule for large networks.

    Random vectors train for the first epoch. After that, n batches each train one of the n reference vectors, and the
    next batch moves them all.
    """

    Settings = RoundRobinSettings
    alternates_levels = True

    def __init__(self, settings: RoundRobinSettings, context: StepContext) -> None:
        super().__init__(settings, context)
        epoch = self.problem.count_batches(context.spec.training.batch_size) or self.steps
        self._random_steps = min(epoch, settings.longest_random_start * self.steps)

    def _get_turn(self, step: int) -> int | None:
        """Return the index of the vector that trains, n if all move, or None while random vectors train."""
        if step < self._random_steps:
            return None
        solutions = len(self.references.vectors)
        return step % (solutions + 1 if self.references.can_move(step) else solutions)

    def moves_vectors(self, step: int) -> bool:
        """Say whether the step is the last of a round, after each reference vector has had its turn."""
        return self._get_turn(step) == len(self.references.vectors)

    def draw_vectors(self, batch: Any, step: int) -> Tensor:
        """Return one vector: a random one at first, and later the reference vector whose turn it is."""
        turn = self._get_turn(step)
        return self.references.draw_random(1) if turn is None else self.references.vectors.detach()[turn, None]
