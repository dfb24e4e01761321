"""Finds the useful range of a loss weight, in log space, from the losses that training sees.

An end of the range moves outwards while the losses that it favours still gain from that, or the others still count
in the weighted sum. It moves inwards otherwise, and where the network has collapsed onto a trivial minimum.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from gmooar.methods.loss_curves import KNOTS, LossCurves
from gmooar.pareto.slider import Slider

_USEFUL_GAIN = 0.025
"""The share of the weighted loss that a factor e on the weight must gain, to be worth covering."""
_LOSS_IN_EXTENTS = (0.03, 0.3)
"""For that, the weighted loss counts as within these shares of the favoured loss's extent. A loss may hold a large
constant, or fall towards 0 for ever."""
_NEAR_ZERO = 0.15
"""A favoured loss that is never negative may have collapsed, if it is under this share of its value at the far end."""
_SATURATED = 0.35
"""It has, if the neglected loss then rises at under this share of its steepest slope."""
_SPENT = 0.08
"""It has too, if it is under this share a quarter of the range further in, and is still the larger term at the end."""
_LAGGING = 0.1
"""If a solution further in beats an end by this share at the end's own weights, the network has yet to follow its last
retreat, and the end waits."""
_SMALL_TERM = 0.02
"""Short of a collapse, an end is worth covering while its neglected term is this share of the favoured one."""
_HELD_DOWN = 0.05
"""A term that has fallen under this share of its first size may be crushed by its own weight."""
_CLEAR_EXTENT = 3
"""In standard errors. With a smaller extent, the front has not opened."""
_CRUSHED_AT_ONCE, _CRUSHED = 0.3, 0.12
"""A whole range may have collapsed if one side's losses are under this share of their starting sizes all along it.
After the first window the share is smaller, since ordinary learning gets a loss to a third too."""
_SQUEEZED, _SQUEEZED_WINDOWS = 3, 4
"""So it may if, in the first few windows, they are this many times as large at one end as in the middle."""
_LEVEL = 0.03
"""It has, if the other side's losses differ along it by under this share of theirs."""
_ESCAPE_FACTOR = 12.0
_SPANS = (math.log(20), math.log(1e8))
"""The narrowest and the widest range, in log space."""


class History(NamedTuple):
    """What training has seen of each loss. All have the shape (objectives,).

    Attributes:
        first: Its size at the start.
        lowest: Its lowest value.
        highest: Its highest value.
    """

    first: Tensor
    lowest: Tensor
    highest: Tensor


def centre_ranges(slider: Slider, sizes: Tensor) -> None:
    """Centre each searched range on the weight at which its loss is as large as the losses whose weights are given.

    Args:
        slider: Its ranges are changed in place.
        sizes: The size of each loss, shape (objectives,). A range stays as it is while a size that it needs is 0.
    """
    given = [index for index in range(len(sizes)) if index not in slider.searched]
    terms = [math.sqrt(slider.ranges[index][0] * slider.ranges[index][1]) * float(sizes[index]) for index in given]
    if max(terms) == 0:
        return
    for index in slider.searched:
        if sizes[index] > 0:
            low, high = slider.ranges[index]
            centre, factor = max(terms) / float(sizes[index]), math.sqrt(high / low)
            slider.ranges[index] = (centre / factor, centre * factor)


def find_spent_corners(corner_losses: Tensor, lowest: Tensor) -> Tensor:
    """Say for each corner whether the loss that it favours is near 0, so that it has little left to gain.

    Args:
        corner_losses: The losses at each corner, shape (objectives, objectives).
        lowest: The lowest value that each loss has had, shape (objectives,).
    """
    return (lowest >= 0) & (corner_losses.diagonal() < _NEAR_ZERO * corner_losses.amax(dim=0))


def escape_collapse(slider: Slider, curves: LossCurves, history: History, window: int) -> None:
    """Shift each searched range that lies wholly in a collapse, far and at once, before the network settles there.

    A penalty that starts near its best looks small, and so gets a first range that is much too heavy.

    Args:
        slider: Its ranges are changed in place.
        curves: The losses along the present ranges.
        history: What training has seen of the losses.
        window: The index of the window whose curves these are.
    """
    first_sizes, is_bounded = history.first, history.lowest >= 0
    crushed_share = _CRUSHED_AT_ONCE if window == 0 else _CRUSHED
    for index in slider.searched:
        losses = curves.estimate(curves.build_line(slider.varying.index(index)))
        is_crushed = is_bounded & (losses.amax(dim=0) < crushed_share * first_sizes)
        if window < _SQUEEZED_WINDOWS:
            is_crushed |= is_bounded & (losses.amax(dim=0) > _SQUEEZED * losses[KNOTS // 2].abs())
        is_level = (losses[0] - losses[-1]).abs() < _LEVEL * first_sizes
        own = torch.arange(len(first_sizes)) == index
        holds_others = bool(is_crushed[own].all() and is_level[~own].all())
        is_held = bool(is_crushed[~own].all() and is_level[own].all())
        factor = _ESCAPE_FACTOR ** (is_held - holds_others)
        low, high = slider.ranges[index]
        slider.ranges[index] = (low * factor, high * factor)


class _Term(NamedTuple):
    """Some of the losses, summed under the weights of one end of a range.

    Attributes:
        curve: The sum at the knots, from the far end to this one.
        error: The standard error of a value of the curve.
        first: Its size at the start of training.
        spanned: How far its values have been apart.
        is_bounded: Whether the losses have never been negative.
    """

    curve: list[float]
    error: float
    first: float
    spanned: float
    is_bounded: bool


def _is_held_down(term: _Term) -> bool:
    """Say whether a term may be small only because its own weight holds it down, so that it could rise again."""
    far, end = abs(term.curve[0]), abs(term.curve[-1])
    return end < _HELD_DOWN * term.first or end > 2 * far


def _choose_move(favoured: _Term, neglected: _Term, spacing: float, may_narrow: bool) -> float:
    """Choose how one end moves, from -1 (inwards) to 1 (outwards).

    On a front, what the favoured losses gain is what the neglected ones lose, when both are weighted. The neglected
    side is measured, since it moves the more clearly.

    Args:
        favoured: The losses that this end favours.
        neglected: The other losses.
        spacing: The distance between knots, in log-weight space.
        may_narrow: Whether the curves' slopes can be trusted to move an end inwards.
    """
    far, end = favoured.curve[0], favoured.curve[-1]
    extent = max(far - end, favoured.error)
    is_near_zero = favoured.is_bounded and end < _NEAR_ZERO * far and extent > _CLEAR_EXTENT * favoured.error
    slopes = [(outer - inner) / spacing for inner, outer in itertools.pairwise(neglected.curve)]
    least, most = (share * extent for share in _LOSS_IN_EXTENTS)
    weighted_loss = min(max(abs(end) + abs(neglected.curve[-1]), least), most)
    # Each measure of room is 1 where the end should stay, and more if it should move outwards.
    room_by_gain = slopes[-1] / max(_USEFUL_GAIN * weighted_loss, 1e-300)
    room_by_size = abs(neglected.curve[-1]) / max(_SMALL_TERM * min(abs(end), favoured.spanned), 1e-300)
    if is_near_zero:
        room_to_collapse = slopes[-1] / max(_SATURATED * max(slopes), 1e-300)
        is_spent = favoured.curve[-1 - KNOTS // 4] < _SPENT * far
        if is_spent and end > abs(neglected.curve[-1]):  # the sum is mostly the favoured losses' floor
            room_to_collapse = 0
        totals = [max(own, end, 0) + other for own, other in zip(favoured.curve, neglected.curve, strict=True)]
        is_lagging = totals[-1] - min(totals) > _LAGGING * abs(totals[-1])
        least_room = 0 if may_narrow and not is_lagging else 1
        room = max(min(max(room_by_gain, room_by_size), room_to_collapse), least_room)
    elif may_narrow and neglected.curve[-1] - neglected.curve[0] > _CLEAR_EXTENT * neglected.error:
        room = max(room_by_gain, room_by_size)
    else:  # the front has not opened, so the slopes say nothing
        room = math.inf if _is_held_down(neglected) else room_by_size
    return min(room - 1, 1)


def _sum_term(losses: Tensor, weights: Tensor, errors: Tensor, history: History) -> _Term:
    """Sum `losses` of shape (knots, objectives) under `weights`, which are 0 for those that are no part of the term."""
    return _Term(
        curve=(losses @ weights).tolist(),
        error=float((errors * weights).norm()),
        first=float(history.first @ weights),
        spanned=float((history.highest - history.lowest) @ weights),
        is_bounded=bool((history.lowest[weights > 0] >= 0).all()),
    )


def move_ranges(slider: Slider, curves: LossCurves, history: History, stride: float, may_narrow: bool) -> None:
    """Move both ends of each searched range.

    Args:
        slider: Its ranges are changed in place.
        curves: The losses along the present ranges.
        history: What training has seen of the losses.
        stride: The furthest that an end moves, in log-weight space.
        may_narrow: Whether the curves' slopes can be trusted to move an end inwards.
    """
    errors = curves.knot_error
    for index in slider.searched:
        line = curves.build_line(slider.varying.index(index))
        losses = curves.estimate(line)
        weights = slider.weigh_levels(line)
        own = torch.arange(len(errors)) == index
        low, high = map(math.log, slider.ranges[index])
        moves = []
        for favours, curve, end in ((own, losses, weights[-1]), (~own, losses.flip(0), weights[0])):
            favoured, neglected = (_sum_term(curve, end * side, errors, history) for side in (favours, ~favours))
            moves.append(_choose_move(favoured, neglected, (high - low) / (KNOTS - 1), may_narrow))
        up, down = moves
        low, high = low - stride * down, high + stride * up
        centre, span = (low + high) / 2, min(max(high - low, _SPANS[0]), _SPANS[1])
        slider.ranges[index] = (math.exp(centre - span / 2), math.exp(centre + span / 2))
