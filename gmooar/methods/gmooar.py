"""GMOOAR's two levels: the weights learn each vector's solution, and the vectors move so that those cover the front."""

from typing import Any

import torch
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.method import BuiltInMethod, State
from gmooar.core.problem import BaseProblem
from gmooar.core.weights import live_batch_norms
from gmooar.methods.coverage import coverage_loss
from gmooar.methods.parts import Parts
from gmooar.methods.reference_vectors import ReferenceVectors
from gmooar.runtime.devices import eval_mode
from gmooar.schema.methods import GmooarSpec
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec


class Gmooar(BuiltInMethod):
    """It holds all the state. A part holds only numbers from the recipe, and is handed the method as `run`."""

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        assert isinstance(spec.method, GmooarSpec)
        self.options, self.parts = spec.method, Parts.model_validate(self._recipe.method)
        self.learned = ReferenceVectors(spec, self.parts.vectors, problem, self.device)
        self.vectors = self.learned.vectors
        self.weight_floor = torch.tensor(self.parts.per_objective.weight_floor, device=self.device)
        self.smallest_range = torch.tensor(self.parts.per_objective.smallest_range, device=self.device)
        self.normaliser = self.parts.normalisation.normaliser(self).to(self.device)
        for name in self.parts.scalariser.normaliser_buffers():
            self.normaliser.register_buffer(name, torch.zeros(problem.objectives, device=self.device))
        self.average = self.parts.average.start(self.network) if self.parts.average else None
        levelling = self.parts.levelling
        self.usual_lengths = levelling.start(problem.objectives, self.device) if levelling else None
        self._norms = live_batch_norms(self.network.base_model)

    def step(self, batch: Any, step: int) -> Tensor:
        """The paper's Algorithm 1.

        There, the weights step on one batch and the vectors on the next. Where one pass can serve both levels, the
        vectors step on a batch that the weights have not seen, and the weights then use that batch too.
        """
        parts, progress, rate = self.parts, step / self.steps, self.schedule(step)
        moving = self.learned.are_free(progress) and parts.sampler.moves_vectors(self, step)
        first, last = self._accumulator.batch == 0, self._accumulator.at_last
        if first:
            self._prepare(batch, step)

        # The upper level, with a pass of its own: the vectors step down Q, which measures coverage (Eqs. 6 and 7).
        if moving and not parts.sampler.shares_pass:
            if first:
                with eval_mode(self.network):  # through the backward pass too, which may run layers again
                    self.learned.move(parts.sampler.coverage_gradient(self, batch, step), rate)
            if parts.sampler.one_level_a_batch:
                return self.vectors.detach().sum()

        # The lower level: the weights step down the scalarised losses of some vectors (Eqs. 3 and 4).
        vectors = parts.sampler.draw(self, batch, step)
        loss, points, experts = parts.loss.of(self, batch, vectors, step)
        # The upper level, on the same pass. Neither level touches the other's gradient.
        sharing = moving and last and parts.sampler.shares_pass
        gradient = self.learned.gradient(self.coverage(points, step)) if sharing and points is not None else None
        self._differentiate(loss)
        if parts.levelling and self.usual_lengths is not None:
            parts.levelling.level(self.usual_lengths, self.weights, vectors.detach()[0])
        self._update(step)
        if gradient is not None:
            self.learned.move(gradient, rate)

        if last:
            self._tidy(batch, experts, step)
        return loss.detach()

    def batches_seen(self, step: int) -> int:
        return step * self._accumulator.batches + self._accumulator.batch

    def coverage(self, points: Tensor, step: int) -> Tensor:
        """Q of the learned vectors' normalised losses, which lead `points`."""
        short_reach = step / self.steps >= self.parts.vectors.short_reach_from
        reference = self.parts.normalisation.reference(self)
        return coverage_loss(self.options, points[: len(self.vectors)], reference, short_reach)

    def _prepare(self, batch: Any, step: int) -> None:
        self.parts.normalisation.prepare(self, batch, step)
        self.parts.scalariser.prepare(self, batch, step)
        if self._statistics_are_frozen(step):
            for norm in self._norms:
                norm.eval()

    def _tidy(self, batch: Any, experts: Tensor | None, step: int) -> None:
        parts = self.parts
        if parts.reseeding and self.learned.are_free(step / self.steps) and parts.reseeding.is_due(step, self.steps):
            with torch.no_grad():
                self.learned.place(parts.reseeding.reseeded(self, batch))
        if parts.average and self.average is not None:
            parts.average.update(self.average, self.network, step, self.steps)
        parts.loss.after_step(self, experts, step)
        if step + 1 == self.steps and self.learned.are_free(step / self.steps):
            parts.sampler.finish(self)

    def _statistics_are_frozen(self, step: int) -> bool:
        frozen = self.parts.frozen_statistics
        return bool(frozen and self._norms and step / self.steps >= frozen.start)

    def _slowdown(self, step: int) -> float:
        frozen = self.parts.frozen_statistics
        return frozen.rate if frozen and self._statistics_are_frozen(step) else 1

    def named_state(self) -> State:
        own: State = {"vector_optimiser": self.learned.optimiser, "generator": self.learned.generator}
        own |= {"normaliser": self.normaliser} | ({} if self.average is None else {"average": self.average})
        own |= {} if self.usual_lengths is None else {"usual_lengths": self.usual_lengths}
        return super().named_state() | own

    @property
    def scored_network(self) -> Conditioner:
        return self.network if self.average is None else self.average

    def rays(self) -> Rays:
        return self.parts.scalariser.rays(self, self.vectors.detach() + self.weight_floor)
