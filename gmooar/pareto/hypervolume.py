"""Hypervolume: the volume that solutions dominate, up to a reference point.

Points have shape (solutions, objectives). Duplicates, dominated points and points beyond the reference add nothing.
"""

import math
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from gmooar.runtime.devices import to_float64

_SUBSET_SOLUTIONS = 16  # inclusion and exclusion holds 2^n volumes
_DIRECTIONS_IN_TRAINING = 2_048
_DIRECTIONS_IN_REPORTS = 32_768


def is_estimated(solutions: int, objectives: int) -> bool:
    """Return whether the hypervolume of so many `solutions` and `objectives` is sampled, as exactness takes minutes."""
    return objectives > 3 and solutions > _SUBSET_SOLUTIONS and not _suits_moocore(solutions, objectives)


def _suits_moocore(solutions: int, objectives: int) -> bool:
    return _has_moocore() and (objectives <= 5 or (objectives <= 8 and solutions <= 40))


@cache
def _has_moocore() -> bool:
    """Return whether moocore is installed. A network also trains without it, after `pip install --no-deps`."""
    return find_spec("moocore") is not None


def compute_hypervolume(points: Tensor, reference: Tensor) -> float:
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
        return float(_compute_by_sweep(sides)) if solutions else 0.0
    if is_estimated(solutions, objectives):
        return float(_estimate_by_directions(sides, _DIRECTIONS_IN_REPORTS))
    return float(_compute_by_subsets(sides))


def _compute_area(points: Tensor, reference: Tensor) -> float:
    """Add up, from left to right, the strip that each point adds below those before it."""
    right, top = reference.tolist()
    area = 0.0
    for x, y in sorted(point for point in points.tolist() if point[0] < right and point[1] < top):
        if y < top:
            area += (right - x) * (top - y)
            top = y
    return area


def compute_differentiable_hypervolume(points: Tensor, reference: Tensor) -> Tensor:
    """Compute a hypervolume that autograd can differentiate. It is exact up to 3 objectives or 16 solutions.

    At a tie, the gradient is one of the one-sided gradients, or a mix of them.

    Args:
        points: Objective values, shape (solutions, objectives).
        reference: The reference point, shape (objectives,).

    Returns:
        The volume, as a scalar. Beyond 3 objectives it is float64, since a product of many sides, or its inverse in the
        backward pass, overflows float32.
    """
    sides = (reference - points).clamp(min=0)
    solutions, objectives = sides.shape
    if objectives <= 3:
        return _compute_by_sweep(sides)
    sides = to_float64(sides)
    return (
        _compute_by_subsets(sides)
        if solutions <= _SUBSET_SOLUTIONS
        else _estimate_by_directions(sides, _DIRECTIONS_IN_TRAINING)
    )


def _compute_slab_widths(descending: Tensor) -> Tensor:
    """Return the gap from each of some descending lengths to the next, and from the last to 0."""
    return -torch.diff(descending, append=descending.new_zeros(1))


def _compute_by_sweep(sides: Tensor) -> Tensor:
    """Compute the volume of the union of boxes with a shared corner and these `sides`, in two or three dimensions."""
    sides = sides[sides[:, 0].argsort(descending=True)]
    widths, heights = _compute_slab_widths(sides[:, 0]), sides[:, 1]
    if sides.shape[1] == 2:
        return widths @ heights.cummax(0).values
    depths, order = sides[:, 2].sort(descending=True)
    reaches_slab = order.argsort() <= torch.arange(len(sides), device=sides.device)[:, None]
    return _compute_slab_widths(depths) @ (heights * reaches_slab).cummax(1).values @ widths


def _compute_by_subsets(sides: Tensor) -> Tensor:
    """Compute the volume of a union of boxes by inclusion-exclusion, at a cost that is linear in the objectives.

    The volume is the signed sum, over all subsets, of the volume of the subset's intersection. Each subset is a subset
    of the first half of the boxes joined to one of the second half, so side lengths are held only for the halves.

    Args:
        sides: The side lengths of boxes with a shared corner, shape (boxes, objectives).
    """
    float64_sides = sides.double()  # thousands of terms cancel
    unbounded = 1 + 2 * float64_sides.detach().amax(dim=0)  # longer than any side
    halves = [_intersect_subsets(half, unbounded) for half in float64_sides.tensor_split(2)]
    (first, second), (first_signs, second_signs) = zip(*halves, strict=True)
    with torch.no_grad():
        volumes = -first_signs[:, None] * second_signs
        volumes[0, 0] = 0  # the empty subset
        for one, other in zip(first, second, strict=True):
            volumes *= torch.minimum(one[:, None], other)
    volume = volumes.sum()
    if sides.requires_grad:
        gradients = _compute_side_gradients(volumes, first.detach(), second.detach())
        for boxes, gradient in zip((first, second), gradients, strict=True):
            volume = volume + (gradient * (boxes - boxes.detach())).sum()  # adds 0, and attaches the gradient
    return volume


def _intersect_subsets(sides: Tensor, unbounded: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sides of each subset's intersection, shape (objectives, subsets), and -1 to the power of its size.

    The first subset is the empty one, whose sides are `unbounded`.
    """
    bits = 2 ** torch.arange(len(sides) + 1, device=sides.device)
    members = (torch.arange(2 ** len(sides), device=sides.device)[:, None] & bits) > 0
    candidates = torch.cat([sides, unbounded[None]]).T[:, None].where(members, unbounded[:, None, None])
    return candidates.min(dim=2).values, 1 - 2 * (members.sum(dim=1) % 2).to(sides.dtype)


def _compute_side_gradients(volumes: Tensor, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the total volume's gradient with respect to the sides of the `first` and the `second` half's subsets.

    In each objective, a term depends on the shorter of its two halves' sides. Its derivative is term / side.
    """
    from_first, from_second, totals = [], [], volumes.sum(dim=0)
    for one, other in zip(first, second, strict=True):
        bound_by_first = volumes * (one[:, None] <= other)
        from_first.append(bound_by_first.sum(dim=1))
        from_second.append(totals - bound_by_first.sum(dim=0))
    return torch.stack(from_first) / first.where(first > 0, 1), torch.stack(from_second) / second.where(second > 0, 1)


def _estimate_by_directions(sides: Tensor, count: int) -> Tensor:
    """Estimate the volume of a union of boxes, from how far it reaches along fixed random directions.

    With m objectives, the volume is proportional to the mean m-th power of that reach.

    Args:
        sides: The side lengths of boxes with a shared corner, shape (boxes, objectives).
        count: The number of directions.
    """
    objectives = sides.shape[1]
    scale = sides.detach().amax(0).clamp(min=1e-30).double()  # an even shape needs far fewer directions
    unit_sides = sides.double() / scale
    chunks = _draw_directions(count, objectives, sides.device).split(_DIRECTIONS_IN_TRAINING)
    reach = torch.cat([(unit_sides / directions[:, None]).amin(dim=2).amax(dim=1) for directions in chunks])
    orthant = math.pi ** (objectives / 2) / (2**objectives * math.gamma(objectives / 2 + 1))
    return orthant * (reach**objectives).mean() * scale.prod()


@cache
def _draw_directions(count: int, objectives: int, device: torch.device) -> Tensor:
    normal = torch.randn(count, objectives, generator=torch.Generator().manual_seed(0), dtype=torch.float64).abs()
    return (normal / normal.norm(dim=1, keepdim=True)).to(device)
