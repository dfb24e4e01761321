"""GMOOAR with our default recipe. docs/method.md gives the reason for each departure from the paper."""

import copy
import pkgutil
from typing import Any

import torch
from torch import Tensor

from gmooar.methods.base import WARM_UP, Method
from gmooar.methods.bilevel import Bilevel
from gmooar.methods.quality import coverage_loss
from gmooar.methods.reseeding import reseeded
from gmooar.networks.conditioner import Conditioner
from gmooar.pareto.normaliser import Normaliser
from gmooar.pareto.scalarisers import UTOPIA, smooth_tchebycheff, weighted_sum
from gmooar.problems.base import BaseProblem, Tuning
from gmooar.problems.tensors import TensorProblem
from gmooar.spec.results import Rays
from gmooar.spec.run import RunSpec

# Shares of the run.
NORMALISER_FROZEN = 0.5
_AVERAGED_OVER = 0.08
_RESEEDING = (0.15, 0.7)


class Gmooar(Bilevel):
    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.normaliser = Normaliser(self.tuning.smallest_range, self.tuning.reaches_zero).to(self.device)
        self.average = copy.deepcopy(self.network).requires_grad_(False) if self.tuning.averaged else None
        self.corners = torch.eye(problem.objectives, device=self.device)
        self.weight_floor = torch.tensor(self.tuning.weight_floor, device=self.device)

    @classmethod
    def suited_to(cls, tuning: Tuning) -> type[Method]:
        forms = {"one batch": "gmooar_batchwise:BatchwiseGmooar", "experts": "gmooar_experts:ExpertsGmooar"}
        return pkgutil.resolve_name(f"gmooar.methods.{forms[tuning.vectors_on]}") if tuning.vectors_on in forms else cls

    def step(self, batch: Any, step: int) -> Tensor:
        loss = (self._joint_step if self.tuning.vectors_on == "all rows" else self._alternating_step)(batch, step)
        if self.average is not None:
            share = 1 / (1 + min(step / 4, _AVERAGED_OVER * self.steps))
            for average, weight in zip(self.average.parameters(), self.network.parameters(), strict=True):
                average.lerp_(weight.detach(), share)
        return loss

    def _adapting(self, step: int) -> bool:
        """Until the network tells vectors apart, their gradient is noise."""
        return self.vector_learning_rate > 0 and step / self.steps >= WARM_UP / 2

    def _reference(self) -> Tensor:
        """Normalised. One that is still growing lies beyond an untrained network, and would favour the ends."""
        if self.spec.reference_point is None:
            return torch.full_like(self.reference_point, 2)
        return self.normaliser(self.reference_point)

    def _coverage(self, points: Tensor, step: int) -> Tensor:
        return coverage_loss(self.options, points[: len(self.vectors)], self._reference(), step / self.steps)

    def _joint_step(self, batch: Any, step: int) -> Tensor:
        """Many vectors on the same rows, so that one pass serves both levels."""
        progress, with_learned = step / self.steps, step % self.tuning.vector_step_every == 0
        fresh = self.random_vectors(self.tuning.random_vectors)
        vectors = torch.cat([self.vectors, self.corners, fresh] if with_learned else [self.corners, fresh])
        losses = self.losses(batch, vectors)
        if progress < NORMALISER_FROZEN:
            self.normaliser.observe(losses, weight=max(0.05, 1 / (step + 1)))
        points, adapting = self.normaliser(losses), self._adapting(step)
        loss = self._scalarise(points, vectors.detach() + self.weight_floor, progress).mean()
        loss = self.descend_both(loss, self._coverage(points, step) if adapting and with_learned else None, step)
        if adapting and _RESEEDING[0] < progress < _RESEEDING[1] and step % max(self.steps // 120, 25) == 0:
            self._reseed(batch)
        return loss

    def _alternating_step(self, batch: Any, step: int) -> Tensor:
        """One plain pass trains the weights. Now and then, all vectors see a few rows and move."""
        if self._adapting(step) and step % self.tuning.vector_step_every == 0:
            points = self.normaliser(self.probed_losses(self.problem.probe(batch), self.vectors))
            self.move_vectors(self.vector_gradient(self._coverage(points, step)), step)
        assert isinstance(self.problem, TensorProblem)
        pool = torch.cat([self.vectors.detach(), self.corners, self.random_vectors(self.tuning.random_vectors)])
        vectors = pool[torch.randint(len(pool), (len(batch.inputs),), generator=self.generator, device=self.device)]
        losses = self.problem.losses(self.network.row_by_row(batch.inputs, vectors), batch.targets[:, None])
        return self.descend(self._scalarise(self.normaliser(losses), vectors + self.weight_floor, 0).mean(), step)

    @property
    def scored_network(self) -> Conditioner:
        return self.average or self.network

    def _scalarise(self, points: Tensor, weights: Tensor, progress: float) -> Tensor:
        if self.tuning.scalariser == "weighted_sum":
            return weighted_sum(points, weights)
        # Weights shrink as objectives grow in number, and would drown in the smoothing.
        return smooth_tchebycheff(points, weights * max(self.problem.objectives / 3, 1), smoothing=0.03 * 0.1**progress)

    @torch.no_grad()
    def _reseed(self, batch: Any) -> None:
        candidates = self.gathered(self.random_vectors(6 * self.tuning.random_vectors))
        points = self.normaliser(self.losses(batch, torch.cat([self.vectors, candidates])))
        solutions = len(self.vectors)
        self.place(reseeded(self.vectors, points[:solutions], candidates, points[solutions:]))

    def rays(self) -> Rays:
        weights, scale = self.vectors.detach() + self.weight_floor, self.normaliser.range
        if self.tuning.scalariser == "weighted_sum":
            return Rays(origin=None, directions=(-weights * scale).tolist())
        directions = 1 / weights.clamp(min=1e-3)
        directions = scale * directions / directions.norm(dim=1, keepdim=True)
        return Rays(origin=(self.normaliser.ideal - UTOPIA * scale).tolist(), directions=directions.tolist())
