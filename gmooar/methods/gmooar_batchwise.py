"""Our recipe on a caller's network. A loss need not be a mean over rows, so a batch trains one vector."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from gmooar.machine.devices import seeded
from gmooar.methods.gmooar import NORMALISER_FROZEN, Gmooar
from gmooar.problems.base import BaseProblem
from gmooar.problems.own.problem import is_frozen
from gmooar.spec.run import RunSpec

_STATISTICS_FROZEN = 0.7
_RATE_ON_FROZEN_STATISTICS = 0.3
_STEPS_A_PROBE = 8  # for each objective
_MOVES = (4, 24)
_STEPS_A_MOVED_VECTOR = 16
_RANGE_OF_PROGRESS = 0.1
_SCOUTING_STEPS = 100
_SCOUTED_UNTIL = 0.2


class BatchwiseGmooar(Gmooar):
    def __init__(self, problem: BaseProblem, spec: RunSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.untrained = torch.zeros_like(reference_point)
        self.scouted_range = torch.zeros_like(reference_point)
        self._first_range = self.normaliser.smallest_range.clone()
        self._norms = [n for n in self.network.modules() if isinstance(n, _BatchNorm) and not is_frozen(n)]
        moves = min(max(steps // (_STEPS_A_MOVED_VECTOR * len(self.vectors)), _MOVES[0]), _MOVES[1])
        self._moving_steps = {round(steps * (0.2 + 0.55 * move / moves)) for move in range(moves)}

    def step(self, batch: Any, step: int) -> Tensor:
        progress = step / self.steps
        if step == 0:
            self._scout(batch)
        if progress < NORMALISER_FROZEN and step % (_STEPS_A_PROBE * self.problem.objectives) == 0:
            self._measure_ranges(batch, step)
        if self.vector_learning_rate > 0 and step in self._moving_steps:
            self._move(batch, step)
        if progress >= _STATISTICS_FROZEN:
            # A batch's own statistics undo part of its vector's effect. From here on, training sees what use will.
            for layer in self._norms:
                layer.eval()
        # The ends are the hardest to learn, so they come more often.
        pool = torch.cat([self.vectors.detach(), self.random_vectors(self.tuning.random_vectors), *[self.corners] * 3])
        vector = pool[torch.randint(len(pool), (1,), generator=self.generator, device=self.device)]
        points = self.normaliser(self.losses(batch, vector))
        return self.descend(self._scalarise(points, vector + self.weight_floor, progress).sum(), step)

    def schedule(self, step: int) -> float:
        """Once its statistics are frozen, a batch norm no longer absorbs a large step."""
        frozen = self._norms and step / self.steps >= _STATISTICS_FROZEN
        return super().schedule(step) * (_RATE_ON_FROZEN_STATISTICS if frozen else 1)

    def _probe(self, batch: Any, vector: Tensor, step: int) -> Tensor:
        with seeded(step, self.device):
            return self.probed_losses(batch, vector[None])[0]

    def _scout(self, batch: Any) -> None:
        """How far apart each objective's values are when a copy of the network follows one objective alone.

        A penalty that starts at its best shows no range. Normalised by that, it would hold every solution there.
        """
        ends = []
        for corner in self.corners[:, None]:
            scout = copy.deepcopy(self.network)
            optimiser = torch.optim.Adam(scout.parameters(), self.learning_rate, fused=True)
            for _ in range(min(_SCOUTING_STEPS, max(self.steps // (4 * len(self.corners)), 1))):
                optimiser.zero_grad()
                (self.problem.losses_at(scout, corner, batch) * corner).sum().backward()
                optimiser.step()
            with torch.no_grad():
                ends.append(self.problem.losses_at(scout, corner, batch)[0])
        best, worst = torch.stack(ends).aminmax(dim=0)
        self.scouted_range.copy_((worst - best).nan_to_num(0, 0, 0))

    @torch.no_grad()
    def _measure_ranges(self, batch: Any, step: int) -> None:
        """Where objectives barely conflict, their scale is how far they have fallen."""
        losses = torch.stack([self._probe(batch, corner, step) for corner in self.corners])
        if step == 0:
            self.untrained.copy_(losses[0])
        self.normaliser.observe(losses, weight=0.2 if step else 1)
        moved = (self.untrained - self.normaliser.ideal).abs()
        if step < _SCOUTED_UNTIL * self.steps:
            moved = torch.maximum(moved, self.scouted_range)
        self.normaliser.smallest_range.copy_(torch.maximum(_RANGE_OF_PROGRESS * moved, self._first_range))

    def _move(self, batch: Any, step: int) -> None:
        """In two passes, so that only one vector's activations are held at a time."""
        with torch.no_grad():
            losses = torch.stack([self._probe(batch, vector, step) for vector in self.vectors])
        (pulls,) = torch.autograd.grad(self._coverage(self.normaliser(losses.requires_grad_()), step), losses)
        gradients = [
            self.vector_gradient(self._probe(batch, self.vectors[k], step) @ pulls[k]) for k in range(len(pulls))
        ]
        self.move_vectors(torch.stack(gradients).sum(dim=0), step)
