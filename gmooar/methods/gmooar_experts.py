"""Our recipe on a caller's function. Every expert trains on every preference, and the best one answers."""

from typing import Any

import torch
from torch import Tensor

from gmooar.methods.gmooar import NORMALISER_FROZEN, Gmooar
from gmooar.methods.reseeding import reseeded_by_volume
from gmooar.networks.experts import Experts
from gmooar.problems.base import BaseProblem
from gmooar.problems.own.function import FunctionProblem
from gmooar.spec.methods import GmooarHvSpec
from gmooar.spec.run import RunSpec

_RESEEDING = (0.15, 0.95)
_RESTARTS = (0.1, 0.2, 0.3)
_CANDIDATES = 200


class ExpertsGmooar(Gmooar):
    network: Experts
    problem: FunctionProblem

    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.normaliser = self.network.normaliser
        self._spread = self.normaliser.smallest_range.clone()
        self._restarts = {round(share * steps) for share in _RESTARTS}

    def step(self, batch: Any, step: int) -> Tensor:
        progress, adapting = step / self.steps, self._adapting(step)
        vectors = torch.cat([self.vectors, self.corners, self.random_vectors(self.tuning.random_vectors)])
        _, losses = self.problem.candidates(self.network, vectors)
        best = self.problem.best(self.network, vectors, losses)
        # Solutions that bunch early would shrink the range and hide the true ideal point, and so never draw apart.
        # Until the last restart, the range is therefore held wide, and the rays start from far beyond the ideal.
        settled = min(max(progress - _RESTARTS[-1], 0) / (NORMALISER_FROZEN - _RESTARTS[-1]), 1)
        if progress < NORMALISER_FROZEN:
            self.normaliser.observe(losses[best], weight=max(0.05, 1 / (step + 1)))
            self.normaliser.smallest_range.copy_(self._spread * 0.01**settled)
        points, weights = self.normaliser(losses), vectors.detach().repeat_interleave(self.network.count, dim=0)
        values = self._scalarise(points.flatten(0, 1) + 1 - settled, weights, progress).view(len(vectors), -1)
        loss = values.mean() + values[best].mean()  # or an expert would be dragged off the piece that it alone has
        loss = self.descend_both(loss, self._coverage(points[best], step) if adapting else None, step)
        if adapting and _RESEEDING[0] < progress < _RESEEDING[1] and step % 25 == 0:
            self._reseed(batch)
        if step in self._restarts:
            # Before the ideal point is known, all may slide to one end. Those that start now are pulled elsewhere.
            wins = torch.zeros(self.network.count, device=self.device).index_add_(
                0, best[1], vectors.new_ones(len(vectors))
            )
            self.network.restart(wins.argsort(stable=True)[: self.network.count // 2], self.generator)
        return loss

    @torch.no_grad()
    def _reseed(self, batch: Any) -> None:
        if not isinstance(self.options, GmooarHvSpec) or self.problem.objectives > 3:
            return super()._reseed(batch)
        candidates = self.gathered(torch.cat([self.corners, self.random_vectors(_CANDIDATES)]))
        vectors = torch.cat([self.vectors, candidates])
        points = self.normaliser(self.losses(batch, vectors))
        return self.place(vectors[reseeded_by_volume(points, len(self.vectors), self._reference())])
