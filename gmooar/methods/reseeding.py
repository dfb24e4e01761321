"""Frees a reference vector that gradients cannot move: one stuck on another, or beyond the front's end."""

from typing import TYPE_CHECKING, Any, Literal

import moocore
import numpy as np
import torch
from torch import Tensor

from gmooar.pareto.dominance import dominated
from gmooar.pareto.uniformity import distances
from gmooar.schema.base import Spec

if TYPE_CHECKING:
    from gmooar.methods.gmooar import Gmooar


class Reseeding(Spec):
    during: tuple[float, float]
    every: int
    most_times: int | None = None
    """If given, a long run reseeds more rarely than `every`."""
    candidates: int

    def is_due(self, step: int, steps: int) -> bool:
        every = max(steps // self.most_times if self.most_times else 0, self.every)
        return self.during[0] < step / steps < self.during[1] and step % every == 0


class ByCrowding(Reseeding):
    kind: Literal["crowding"]
    crowded: float

    def reseeded(self, run: "Gmooar", batch: Any) -> Tensor:
        candidates, solutions = run.learned.gathered(run.learned.random(self.candidates)), len(run.vectors)
        points = run.normaliser(run.losses(batch, torch.cat([run.vectors, candidates])))
        return reseeded(run.vectors, points[:solutions], candidates, points[solutions:], self.crowded)


class ByVolume(Reseeding):
    kind: Literal["volume"]
    swaps: int

    def reseeded(self, run: "Gmooar", batch: Any) -> Tensor:
        candidates = run.learned.gathered(torch.cat([run.learned.corners, run.learned.random(self.candidates)]))
        vectors = torch.cat([run.vectors, candidates])
        points, reference = run.normaliser(run.losses(batch, vectors)), run.parts.normalisation.reference(run)
        return vectors[reseeded_by_volume(points, len(run.vectors), reference, self.swaps)]


def reseeded(vectors: Tensor, points: Tensor, candidates: Tensor, candidate_points: Tensor, crowded: float) -> Tensor:
    """`vectors` with the most useless one swapped for the candidate in the widest gap, if that is clearly better.

    A solution is useless when it is dominated, or has under `crowded` times the room that the candidate would have.
    Points are normalised objective values. No value is read on the host.
    """
    room = distances(points, points).fill_diagonal_(torch.inf).amin(dim=1)
    room = room * ~dominated(points)
    everything = torch.cat([points, candidate_points])
    gap = distances(candidate_points, points).amin(dim=1) * ~dominated(candidate_points, everything)
    (least_room, useless), (widest_gap, best) = room.min(dim=0, keepdim=True), gap.max(dim=0, keepdim=True)
    replacement = torch.where(least_room < crowded * widest_gap, candidates[best], vectors[useless])
    return vectors.index_copy(0, useless, replacement)


def reseeded_by_volume(points: Tensor, solutions: int, reference: Tensor, swaps: int) -> list[int]:
    """Which `points` to keep of the first `solutions` and the candidates after them, so that a vector can cross a gap.

    In each swap the candidate that adds the most hypervolume joins, and whichever then adds the least leaves.
    """
    values, corner = points.cpu().double().numpy(), reference.cpu().double().numpy()
    kept = list(range(solutions))

    def volume(rows: list[int]) -> float:
        return moocore.hypervolume(values[rows], ref=corner)

    for _ in range(swaps):
        joining = solutions + int(np.argmax([volume([*kept, row]) for row in range(solutions, len(values))]))
        options = [kept, *([*kept[:place], joining, *kept[place + 1 :]] for place in range(solutions))]
        kept = max(options, key=volume)
    return kept
