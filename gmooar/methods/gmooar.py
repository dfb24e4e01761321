"""GMOOAR with our default recipe. docs/method.md gives the reason for each departure from the paper."""

import copy
import math

import torch
from torch import Tensor, nn

from gmooar.methods.bilevel import Bilevel
from gmooar.methods.normaliser import Normaliser
from gmooar.methods.quality import coverage_loss
from gmooar.methods.reseeding import reseeded
from gmooar.networks.decay import parameter_groups
from gmooar.pareto.scalarisers import UTOPIA, smooth_tchebycheff, weighted_sum
from gmooar.pareto.vectors import random_vectors
from gmooar.problems.base import BaseProblem, Batch
from gmooar.spec.results import Rays
from gmooar.spec.run import RunSpec

# Shares of the run.
_WARM_UP = 0.1
_NORMALISER_FROZEN = 0.5
_AVERAGED_OVER = 0.08
_RESEEDING = (0.15, 0.7)


def one_cycle(progress: float) -> float:
    """A learning rate's factor: up in a line during the warm-up, then down a half cosine."""
    if progress < _WARM_UP:
        return 0.04 + 0.96 * progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


class Gmooar(Bilevel):
    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.tuning = problem.tuning()
        self.normaliser = Normaliser(self.tuning.smallest_range, self.tuning.reaches_zero).to(self.device)
        self.average = copy.deepcopy(self.network).requires_grad_(False) if self.tuning.averaged else None
        self.corners = torch.eye(problem.objectives, device=self.device)
        self.weight_floor = torch.tensor(self.tuning.weight_floor, device=self.device)
        groups = parameter_groups(self.network, self.tuning.weight_decay)
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self.vector_optimiser.param_groups[0].update(betas=(0.9, 0.99))

    def step(self, batch: Batch, step: int) -> Tensor:
        progress = step / self.steps
        for group in self.optimiser.param_groups:
            group["lr"] = self.learning_rate * one_cycle(progress)
        self.vector_optimiser.param_groups[0]["lr"] = self.vector_learning_rate * one_cycle(progress)

        with_learned = step % self.tuning.vector_step_every == 0
        fresh = random_vectors(self.tuning.random_vectors, self.problem.objectives, self.generator)
        vectors = torch.cat([self.vectors, self.corners, fresh] if with_learned else [self.corners, fresh])
        losses = self.losses(batch, vectors)
        if progress < _NORMALISER_FROZEN:
            self.normaliser.observe(losses, weight=max(0.05, 1 / (step + 1)))
        points = self.normaliser(losses)
        loss = self._scalarise(points, vectors.detach() + self.weight_floor, progress).mean()

        # Until the network tells vectors apart, their gradient is noise.
        adapting = self.vector_learning_rate > 0 and progress >= _WARM_UP / 2
        coverage = None
        if adapting and with_learned:
            reference = self.normaliser(self.reference_point)
            coverage = coverage_loss(self.options, points[: len(self.vectors)], reference, progress)
        self.descend(loss, coverage)
        if self.average is not None:
            share = 1 / (1 + min(step / 4, _AVERAGED_OVER * self.steps))
            for average, weight in zip(self.average.parameters(), self.network.parameters(), strict=True):
                average.lerp_(weight.detach(), share)
        if adapting and _RESEEDING[0] < progress < _RESEEDING[1] and step % max(self.steps // 120, 25) == 0:
            self._reseed(batch)
        return loss.detach()

    @property
    def scored_network(self) -> nn.Module:
        return self.average or self.network

    def _scalarise(self, points: Tensor, weights: Tensor, progress: float) -> Tensor:
        if self.tuning.scalariser == "weighted_sum":
            return weighted_sum(points, weights)
        # Weights shrink as objectives grow in number, and would drown in the smoothing.
        return smooth_tchebycheff(points, weights * max(self.problem.objectives / 3, 1), smoothing=0.03 * 0.1**progress)

    @torch.no_grad()
    def _reseed(self, batch: Batch) -> None:
        candidates = random_vectors(6 * self.tuning.random_vectors, self.problem.objectives, self.generator)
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
