"""Hypervolume: the volume that solutions dominate, up to a reference point.

Points have shape (solutions, objectives). Duplicates, dominated points and points beyond the reference add nothing.
"""

import math
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from gmooar.runtime.devices import precise

_SUBSET_SOLUTIONS = 16  # inclusion and exclusion holds 2^n volumes
_DIRECTIONS_IN_TRAINING = 2_048
_DIRECTIONS_IN_REPORTS = 32_768


def is_estimated(solutions: int, objectives: int) -> bool:
    """Whether `hypervolume` samples, because every exact way would take minutes."""
    return objectives > 3 and solutions > _SUBSET_SOLUTIONS and not _suits_moocore(solutions, objectives)


def _suits_moocore(solutions: int, objectives: int) -> bool:
    return _has_moocore() and (objectives <= 5 or (objectives <= 8 and solutions <= 40))


@cache
def _has_moocore() -> bool:
    """A network also trains without it, after `pip install --no-deps`."""
    return find_spec("moocore") is not None


def hypervolume(points: Tensor, reference: Tensor) -> float:
    """Compute the hypervolume that is reported. It is exact unless `is_estimated` says otherwise.

    Args:
        points: Objective values, shape (solutions, objectives).
        reference: The reference point, shape (objectives,).

    Returns:
        The volume, computed in float64.
    """
    points, reference = points.detach().cpu().double(), reference.cpu().double()
    solutions, objectives = points.shape
    if objectives == 2:
        return _compute_area(points, reference)
    if _suits_moocore(solutions, objectives):
        import moocore

        return float(moocore.hypervolume(points.numpy(), ref=reference.numpy()))
    sides = (reference - points).clamp(min=0)
    if objectives == 3:
        return float(_by_sweep(sides)) if solutions else 0.0
    if is_estimated(solutions, objectives):
        return float(by_directions(sides, _DIRECTIONS_IN_REPORTS))
    return float(by_subsets(sides))


def _compute_area(points: Tensor, reference: Tensor) -> float:
    """Add up, from left to right, the strip that each point adds below those before it."""
    right, top = reference.tolist()
    area = 0.0
    for x, y in sorted(point for point in points.tolist() if point[0] < right and point[1] < top):
        if y < top:
            area += (right - x) * (top - y)
            top = y
    return area


def differentiable_hypervolume(points: Tensor, reference: Tensor) -> Tensor:
    """Hypervolume that autograd can follow: exact up to 3 objectives or 16 solutions, else sampled.

    At a tie the gradient is one of the one-sided ones, or a mix of them. Beyond 3 objectives the result is float64,
    since a product of many sides, or its inverse on the way back, overflows float32.
    """
    sides = (reference - points).clamp(min=0)
    solutions, objectives = sides.shape
    if objectives <= 3:
        return _by_sweep(sides)
    sides = precise(sides)
    return by_subsets(sides) if solutions <= _SUBSET_SOLUTIONS else by_directions(sides, _DIRECTIONS_IN_TRAINING)


def _slabs(descending: Tensor) -> Tensor:
    return -torch.diff(descending, append=descending.new_zeros(1))


def _by_sweep(sides: Tensor) -> Tensor:
    """The union of boxes with a shared corner and these side lengths, in two or three dimensions."""
    sides = sides[sides[:, 0].argsort(descending=True)]
    widths, heights = _slabs(sides[:, 0]), sides[:, 1]
    if sides.shape[1] == 2:
        return widths @ heights.cummax(0).values
    depths, order = sides[:, 2].sort(descending=True)
    reaches_slab = order.argsort() <= torch.arange(len(sides), device=sides.device)[:, None]
    return _slabs(depths) @ (heights * reaches_slab).cummax(1).values @ widths


def by_subsets(sides: Tensor) -> Tensor:
    """Inclusion and exclusion: the signed volumes of every subset's common box. Linear in the objectives.

    A subset is one of the first half's joined to one of the second's, so only their volumes are ever held.
    """
    precise = sides.double()  # thousands of terms cancel
    halves = [_common_boxes(half, 1 + 2 * precise.detach().amax(dim=0)) for half in precise.tensor_split(2)]
    (first, second), (first_signs, second_signs) = zip(*halves, strict=True)
    with torch.no_grad():
        volumes = -first_signs[:, None] * second_signs
        volumes[0, 0] = 0  # the empty subset
        for one, other in zip(first, second, strict=True):
            volumes *= torch.minimum(one[:, None], other)
    volume = volumes.sum()
    if sides.requires_grad:
        for boxes, slopes in zip((first, second), _slopes(volumes, first.detach(), second.detach()), strict=True):
            volume = volume + (slopes * (boxes - boxes.detach())).sum()
    return volume


def _common_boxes(sides: Tensor, unbounded: Tensor) -> tuple[Tensor, Tensor]:
    """Each subset's box, shape (objectives, subsets), and -1 to the power of its size. The empty one is first."""
    bits = 2 ** torch.arange(len(sides) + 1, device=sides.device)
    members = (torch.arange(2 ** len(sides), device=sides.device)[:, None] & bits) > 0
    candidates = torch.cat([sides, unbounded[None]]).T[:, None].where(members, unbounded[:, None, None])
    return candidates.min(dim=2).values, 1 - 2 * (members.sum(dim=1) % 2).to(sides.dtype)


def _slopes(volumes: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """A volume grows with the shorter of its two halves' sides, by itself over that side."""
    from_first, from_second, totals = [], [], volumes.sum(dim=0)
    for one, other in zip(first, second, strict=True):
        bound_by_first = volumes * (one[:, None] <= other)
        from_first.append(bound_by_first.sum(dim=1))
        from_second.append(totals - bound_by_first.sum(dim=0))
    return torch.stack(from_first) / first.where(first > 0, 1), torch.stack(from_second) / second.where(second > 0, 1)


def by_directions(sides: Tensor, count: int) -> Tensor:
    """An estimate: the mean m-th power of how far the union reaches along `count` fixed random directions."""
    objectives = sides.shape[1]
    scale = sides.detach().amax(0).clamp(min=1e-30).double()  # an even shape needs far fewer directions
    unit_sides = sides.double() / scale
    reach = torch.cat(
        [
            (unit_sides / directions[:, None]).amin(dim=2).amax(dim=1)
            for directions in _directions(count, objectives, sides.device).split(_DIRECTIONS_IN_TRAINING)
        ]
    )
    orthant = math.pi ** (objectives / 2) / (2**objectives * math.gamma(objectives / 2 + 1))
    return orthant * (reach**objectives).mean() * scale.prod()


@cache
def _directions(count: int, objectives: int, device: torch.device) -> Tensor:
    normal = torch.randn(count, objectives, generator=torch.Generator().manual_seed(0), dtype=torch.float64).abs()
    return (normal / normal.norm(dim=1, keepdim=True)).to(device)
