"""GMOOAR as published (Chen and Kwok, 2022, Algorithm 1), with the sign of Eq. 4 corrected."""

import torch
from torch import Tensor

from gmooar.methods.bilevel import Bilevel
from gmooar.methods.quality import coverage_loss
from gmooar.pareto.scalarisers import cosine_penalised
from gmooar.problems.base import BaseProblem, Batch
from gmooar.spec.results import Rays
from gmooar.spec.run import RunSpec


class PaperGmooar(Bilevel):
    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.optimiser = torch.optim.Adam(self.weights, lr=self.learning_rate, fused=True)

    def step(self, batch: Batch, step: int) -> Tensor:
        assert self.options.penalty is not None
        losses = self.losses(batch, self.vectors)
        loss = cosine_penalised(losses, self.vectors.detach(), self.options.penalty).sum()
        coverage = None
        if self.vector_learning_rate > 0:
            coverage = coverage_loss(self.options, losses, self.reference_point, step / self.steps)
        self.descend(loss, coverage)
        return loss.detach()

    def rays(self) -> Rays:
        return Rays(origin=[0.0] * self.problem.objectives, directions=self.vectors.tolist())
