"""Hypervolume: the volume that solutions dominate, up to a reference point.

Points have shape (solutions, objectives). Duplicates, dominated points and points beyond the reference add nothing.
"""

import math
from functools import cache

import moocore
import torch
from torch import Tensor

_SUBSET_SOLUTIONS = 16  # inclusion and exclusion holds 2^n boxes
_DIRECTIONS_IN_TRAINING = 2_048
_DIRECTIONS_IN_REPORTS = 32_768


def is_estimated(solutions: int, objectives: int) -> bool:
    """Whether `hypervolume` samples, because every exact way would take minutes."""
    return not _suits_moocore(solutions, objectives) and solutions > _SUBSET_SOLUTIONS


def _suits_moocore(solutions: int, objectives: int) -> bool:
    return objectives <= 5 or (objectives <= 8 and solutions <= 40)


def hypervolume(points: Tensor, reference: Tensor) -> float:
    """The figure that we report."""
    points, reference = points.detach().cpu().double(), reference.cpu().double()
    if _suits_moocore(*points.shape):
        return float(moocore.hypervolume(points.numpy(), ref=reference.numpy()))
    sides = (reference - points).clamp(min=0)
    return float(by_directions(sides, _DIRECTIONS_IN_REPORTS) if is_estimated(*points.shape) else by_subsets(sides))


def differentiable_hypervolume(points: Tensor, reference: Tensor) -> Tensor:
    """Hypervolume that autograd can follow: exact up to 3 objectives or 16 solutions, else sampled.

    At a tie the gradient is one of the one-sided ones, or a mix of them.
    """
    sides = (reference - points).clamp(min=0)
    solutions, objectives = sides.shape
    if objectives <= 3:
        return _by_sweep(sides)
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
    """Inclusion and exclusion: the signed volumes of every subset's common box. Linear in the objectives."""
    precise = sides.double()  # thousands of terms cancel
    boxes, signs = precise[:1], precise.new_ones(1)
    for box in precise[1:, None]:
        boxes = torch.cat([boxes, box, torch.minimum(boxes, box)])
        signs = torch.cat([signs, signs[:1], -signs])
    return (signs @ boxes.prod(dim=1)).to(sides.dtype)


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
    return (orthant * (reach**objectives).mean() * scale.prod()).to(sides.dtype)


@cache
def _directions(count: int, objectives: int, device: torch.device) -> Tensor:
    normal = torch.randn(count, objectives, generator=torch.Generator().manual_seed(0), dtype=torch.float64).abs()
    return (normal / normal.norm(dim=1, keepdim=True)).to(device)
