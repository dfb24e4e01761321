"""Frees a reference vector that gradients cannot move: one stuck on another, or beyond the front's end."""

from collections.abc import Callable

import torch
from torch import Tensor

from gmooar.methods.reference_vectors import ReferenceVectors
from gmooar.pareto.dominance import find_dominated
from gmooar.pareto.uniformity import compute_distances
from gmooar.schema.strategies import CrowdingReseeding


@torch.no_grad()
def reseed_by_crowding(
    references: ReferenceVectors, settings: CrowdingReseeding, compute_points: Callable[[Tensor], Tensor]
) -> None:
    """Draw random candidates, and apply `swap_crowded_vector` to the reference vectors.

    Args:
        references: The reference vectors, which are changed in place.
        settings: How many candidates to draw, and what counts as crowded.
        compute_points: Gives the normalized losses of some vectors.
    """
    vectors, solutions = references.vectors, len(references.vectors)
    candidates = references.shrink_to_region(references.draw_random(settings.candidates))
    points = compute_points(torch.cat([vectors, candidates]))
    references.place(swap_crowded_vector(vectors, points[:solutions], candidates, points[solutions:], settings.crowded))


def swap_crowded_vector(
    vectors: Tensor, points: Tensor, candidates: Tensor, candidate_points: Tensor, crowded: float
) -> Tensor:
    """Swap the least useful vector for the candidate in the widest gap, if that is clearly better.

    No value is read on the host, so a GPU does not wait.

    Args:
        vectors: The reference vectors.
        points: Their normalized losses.
        candidates: The vectors that could replace one.
        candidate_points: Their normalized losses.
        crowded: A vector is replaced if its solution is dominated, or if the distance to its nearest neighbour is under
            this share of the candidate's distance to the nearest solution.

    Returns:
        A copy of `vectors` in which at most one row differs.
    """
    # A dominated solution counts as having no room, and a dominated candidate as filling no gap.
    room = compute_distances(points, points).fill_diagonal_(torch.inf).amin(dim=1)
    room = room * ~find_dominated(points)
    all_points = torch.cat([points, candidate_points])
    gap = compute_distances(candidate_points, points).amin(dim=1) * ~find_dominated(candidate_points, all_points)
    least_room, worst = room.min(dim=0, keepdim=True)
    widest_gap, best = gap.max(dim=0, keepdim=True)
    replacement = torch.where(least_room < crowded * widest_gap, candidates[best], vectors[worst])
    return vectors.index_copy(0, worst, replacement)
