"""GMOOAR (Chen and Kwok, 2022).

The weights learn each reference vector's solution, and the vectors move so that those solutions cover the front.
"""

from typing import Any

from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.method import BatchLosses, BuiltInMethod, State
from gmooar.core.problem import BaseProblem
from gmooar.methods.reference_vectors import ReferenceVectors
from gmooar.methods.strategy import StepContext, StepStrategy
from gmooar.registry import STEP_STRATEGIES
from gmooar.runtime.devices import eval_mode
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec


class Gmooar(BuiltInMethod):
    """The paper's Algorithm 1. A step strategy, which the recipe names, fits it to a kind of problem."""

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        strategy_class: type[StepStrategy] = STEP_STRATEGIES[self._recipe.method["strategy"]]
        settings = strategy_class.Settings.model_validate(self._recipe.method)
        self.references = ReferenceVectors(spec, settings.vectors, problem, steps, reference_point)
        self.vectors = self.references.vectors
        context = StepContext(problem, self.network, self.references, spec, steps, self._accumulator)
        self.strategy = strategy_class(settings, context)

    def step(self, batch: Any, step: int) -> Tensor:
        """Take one iteration of Algorithm 1, with weights phi, reference vectors R and learning rates beta and alpha:

            phi <- phi - beta grad_phi S(R, phi)          lower level: S is the scalarized loss (Eqs. 3 and 4)
            R   <- proj(R - alpha grad_R Q(R, phi))       upper level: Q measures coverage (Eqs. 6 and 7)

        As in the paper, R steps on a batch that the weights have not seen. The weights then use that batch too.
        """
        strategy, references = self.strategy, self.references
        moving = references.can_move(step) and strategy.moves_vectors(step)

        # The upper level, where it needs a forward pass of its own.
        if moving and not strategy.shares_pass:
            if self._accumulator.is_first_batch:
                with eval_mode(self.network):  # through the backward pass too, which may run layers again
                    references.move(strategy.probe_coverage_gradient(batch, step), self.schedule(step))
            if strategy.alternates_levels:
                return self.vectors.detach().sum()

        # The lower level.
        vectors = strategy.draw_vectors(batch, step)
        loss, points = strategy.compute_loss(batch, vectors, step)
        self._last_batch = BatchLosses(vectors.detach(), points.detach())
        coverage_gradient = None
        if moving and strategy.shares_pass and self._accumulator.is_last_batch:
            coverage_gradient = strategy.compute_coverage_gradient(points, step)
        self._backward(loss)
        self._update_weights(step)

        # The upper level, where the lower level's pass has served it too.
        if coverage_gradient is not None:
            references.move(coverage_gradient, self.schedule(step))

        if self._accumulator.is_last_batch:
            strategy.end_step(batch, step)
        return loss.detach()

    def describe_last_batch(self) -> BatchLosses | None:
        """Return the last batch's losses, with the strategy's normalization undone."""
        last = self._last_batch
        return None if last is None else last._replace(losses=self.strategy.to_losses(last.losses))

    def named_state(self) -> State:
        """Return the common state, with that of the reference vectors and the strategy."""
        return super().named_state() | self.references.named_state() | self.strategy.named_state()

    @property
    def scored_network(self) -> Conditioner:
        """The network that the strategy scores, which may be a moving average."""
        return self.strategy.scored_network

    def rays(self) -> Rays:
        """Compute the reference vectors' rays under the strategy's scalarization."""
        return self.strategy.compute_rays(self.strategy.compute_weights(self.vectors))
