"""GMOOAR's step strategy for a user's network, whose losses need not be means over rows."""

from typing import Any

import torch
from torch import Tensor

from gmooar.core.method import State
from gmooar.core.weights import find_unfrozen_batch_norms
from gmooar.methods.probing import Prober
from gmooar.methods.scalarizing import compute_rays, compute_rays_in_units, scalarize
from gmooar.methods.strategy import StepContext, StepStrategy
from gmooar.network.gradient_normalization import GradientBalancer, GradientNormalizer
from gmooar.network.probed_ranges import RangeProber
from gmooar.network.strategy_settings import BalancedSum, PerBatchSettings
from gmooar.pareto.scalarization import weighted_sum
from gmooar.schema.results import Rays

_GOLDEN_RATIO = (1 + 5**0.5) / 2


class PerBatchStrategy(StepStrategy):
    """A strategy that trains one vector on each batch, most often a corner. The reference vectors move a few times.

    Args:
        settings: The strategy's settings.
        context: The run.
    """

    Settings = PerBatchSettings
    settings: PerBatchSettings

    def __init__(self, settings: PerBatchSettings, context: StepContext) -> None:
        super().__init__(settings, context)
        self._accumulator = context.accumulator
        self._prober = Prober(self.problem, self.network, self.references)
        self._ranges = RangeProber(settings.ranges, settings.per_objective, context)
        self.normalizer = self._ranges.normalizer
        self._balancer = GradientBalancer(settings.per_objective, context)
        normalization = settings.gradient_normalization
        self._gradient_normalizer = GradientNormalizer(normalization, context) if normalization else None
        self._batch_norms = find_unfrozen_batch_norms(self.network.base_model)

    def moves_vectors(self, step: int) -> bool:
        """Return whether `step` is one of the few at which the reference vectors move."""
        return self.settings.moves.is_due(step, self.steps, len(self.references.vectors))

    def begin_step(self, batch: Any, step: int) -> None:
        """Update the ranges and the gradient norms if that is due, and freeze batch norm late in the run."""
        self._ranges.update(batch, step)
        if isinstance(self.settings.scalarizer, BalancedSum):
            self._balancer.update(self.settings.scalarizer, batch, step)
        if self._freezes_batch_norm(step):
            for norm in self._batch_norms:
                norm.eval()

    def probe_coverage_gradient(self, batch: Any, step: int) -> Tensor:
        """Compute the reference vectors' gradient from probes of their solutions, normalized by the probed ranges."""
        losses = self._prober.measure_solutions(batch, step)
        return self._prober.compute_coverage_gradient(batch, step, losses, self.normalizer, self.get_reference_point())

    def draw_vectors(self, batch: Any, step: int) -> Tensor:
        """Draw one vector, shape (1, objectives): a corner, or else a reference vector or a random one."""
        references, corner_share = self.references, self.settings.corner_share
        # Steps of the golden ratio leave no corner out for long, and fall into no rhythm with the batches.
        turn = self._accumulator.count_batches(step) * _GOLDEN_RATIO % 1
        if turn < corner_share:
            return references.corners[int(turn / corner_share * self.problem.objectives), None]
        pool = torch.cat([references.vectors.detach(), references.draw_random(self.settings.random_vectors)])
        return references.draw_from(pool, 1)

    def compute_loss(self, batch: Any, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Scalarize the normalized losses. A balanced sum divides each objective by its gradient norm instead."""
        points = self.normalizer(self.problem.compute_losses(self.network, vectors, batch))
        weights, scalarizer = self.compute_weights(vectors), self.settings.scalarizer
        if isinstance(scalarizer, BalancedSum):
            values = weighted_sum(points, weights * self.normalizer.range / self._balancer.norms)
        else:
            values = scalarize(scalarizer, points, weights, step / self.steps)
        return values.mean(), points

    def adjust_gradients(self, vectors: Tensor) -> None:
        """Divide the gradients by the usual norm at the batch's vector, if gradient normalization is on."""
        if self._gradient_normalizer is not None:
            self._gradient_normalizer.normalize(vectors.detach()[0])

    def _freezes_batch_norm(self, step: int) -> bool:
        return bool(self._batch_norms) and step / self.steps >= self.settings.frozen_batch_norm.start

    def get_rate_factor(self, step: int) -> float:
        """Return the lower factor on the learning rates once batch norm is frozen, and 1 before that."""
        return self.settings.frozen_batch_norm.rate if self._freezes_batch_norm(step) else 1

    def get_reference_point(self) -> Tensor:
        """Return the hypervolume's reference point, normalized by the probed ranges."""
        return self.references.normalize_reference_point(self.normalizer, self.settings.ranges.growing_reference)

    def compute_rays(self, weights: Tensor) -> Rays:
        """Compute the rays of the scalarizer. Those of a balanced sum are in units of the gradient norms."""
        if isinstance(self.settings.scalarizer, BalancedSum):
            return compute_rays_in_units(weights, self.normalizer.range, self._balancer.norms)
        return compute_rays(self.settings.scalarizer, weights, self.normalizer)

    def named_state(self) -> State:
        """Return the range estimates, and whichever gradient norms are tracked."""
        state = self._ranges.named_state()
        if isinstance(self.settings.scalarizer, BalancedSum):
            state["objective_gradient_norms"] = self._balancer.norms
        if self._gradient_normalizer is not None:
            state["usual_gradient_norms"] = self._gradient_normalizer.usual_norms
        return state
