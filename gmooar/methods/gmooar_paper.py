"""GMOOAR as published (Chen and Kwok, 2022, Algorithm 1), with the sign of Eq. 4 corrected."""

from typing import Any

from torch import Tensor

from gmooar.methods.bilevel import Bilevel
from gmooar.methods.quality import coverage_loss
from gmooar.pareto.scalarisers import cosine_penalised
from gmooar.spec.results import Rays

_LONGEST_RANDOM_START = 0.1  # of the run, so that a short one still gets to move its vectors


class PaperGmooar(Bilevel):
    def step(self, batch: Any, step: int) -> Tensor:
        if self.tuning.vectors_on in ("each row", "one batch"):
            return self._round_robin(batch, step)
        losses = self.losses(batch, self.vectors)
        coverage = self._coverage(losses, step) if self.vector_learning_rate > 0 else None
        return self.descend_both(self._scalarised(losses, self.vectors.detach()), coverage, step)

    def _round_robin(self, batch: Any, step: int) -> Tensor:
        """Random vectors for the first epoch. Then n batches each train one vector, and the next moves them all."""
        epoch = self.problem.steps_an_epoch(self.spec.training.batch_size)
        turn = step % (len(self.vectors) + (self.vector_learning_rate > 0))
        if step < min(epoch, _LONGEST_RANDOM_START * self.steps):
            vector = self.random_vectors(1)
        elif turn < len(self.vectors):
            vector = self.vectors.detach()[turn, None]
        else:
            coverage = self._coverage(self.probed_losses(batch, self.vectors), step)
            self.move_vectors(self.vector_gradient(coverage), step)
            return coverage.detach()
        return self.descend(self._scalarised(self.losses(batch, vector), vector), step)

    def _scalarised(self, losses: Tensor, vectors: Tensor) -> Tensor:
        assert self.options.penalty is not None
        return cosine_penalised(losses, vectors, self.options.penalty).sum()

    def _coverage(self, losses: Tensor, step: int) -> Tensor:
        return coverage_loss(self.options, losses, self.reference_point, step / self.steps)

    def rays(self) -> Rays:
        return Rays(origin=[0.0] * self.problem.objectives, directions=self.vectors.tolist())
