"""Finds the useful range of a loss weight, in log space, from the losses that training sees.

An end of the range moves outwards while the losses that it favours still gain from that. It moves inwards once they
have nothing left to gain: they have stopped responding, or the network has collapsed onto their trivial minimum.
"""

import math

import torch
from torch import Tensor

from gmooar.methods.loss_curves import KNOTS, LossCurves
from gmooar.pareto.slider import Slider

_USEFUL_GAIN = 0.05
"""The share of the weighted loss that a factor e on the weight must gain, to be worth covering."""
_LOSS_IN_EXTENTS = (0.03, 0.3)
"""For that, the weighted loss counts as within these shares of the favoured loss's extent. A loss may hold a large
constant, or fall towards 0 for ever."""
_NEAR_ZERO = 0.15
"""A favoured loss that is never negative may have collapsed, if it is under this share of its value at the far end."""
_SATURATED = 0.35
"""It has, if the neglected loss then rises at under this share of its steepest slope."""
_CLEAR_EXTENT = 3
"""In standard errors. With a smaller extent, the front has not opened."""
_CRUSHED_AT_ONCE, _CRUSHED = 0.3, 0.12
"""A whole range may have collapsed if one side's losses are under this share of their starting sizes all along it.
After the first window the share is smaller, since ordinary learning gets a loss to a third too."""
_LEVEL = 0.03
"""It has, if the other side's losses differ along it by under this share of theirs."""
_ESCAPE_FACTOR = 12.0
_SPANS = (math.log(20), math.log(1e8))
"""The narrowest and the widest range, in log space."""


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


def escape_collapse(
    slider: Slider, curves: LossCurves, first_sizes: Tensor, is_bounded: Tensor, is_first: bool
) -> None:
    """Shift each searched range that lies wholly in a collapse, far and at once, before the network settles there.

    A penalty that starts near its best looks small, and so gets a first range that is much too heavy.

    Args:
        slider: Its ranges are changed in place.
        curves: The losses along the present ranges.
        first_sizes: The losses' sizes at the start of training, shape (objectives,).
        is_bounded: Whether each loss has never been negative, shape (objectives,).
        is_first: Whether the curves are those of the first window.
    """
    crushed_share = _CRUSHED_AT_ONCE if is_first else _CRUSHED
    for index in slider.searched:
        losses = curves.estimate(curves.build_line(slider.varying.index(index)))
        is_crushed = is_bounded & (losses.amax(dim=0) < crushed_share * first_sizes)
        is_level = (losses[0] - losses[-1]).abs() < _LEVEL * first_sizes
        own = torch.arange(len(first_sizes)) == index
        holds_others = bool(is_crushed[own].all() and is_level[~own].all())
        is_held = bool(is_crushed[~own].all() and is_level[own].all())
        factor = _ESCAPE_FACTOR ** (is_held - holds_others)
        low, high = slider.ranges[index]
        slider.ranges[index] = (low * factor, high * factor)


def _choose_move(favoured: Tensor, neglected: Tensor, errors: list[float], is_bounded: bool, spacing: float) -> float:
    """Choose how one end moves, from -1 (inwards) to 1 (outwards).

    On a front, what the favoured losses gain is what the neglected ones lose, when both are weighted. The neglected
    side is measured, since it moves the more clearly.

    Args:
        favoured: The losses that this end favours, summed under its weights, at the knots from the far end to this one.
        neglected: Likewise for the other losses.
        errors: The standard errors of a value of `favoured` and of `neglected`.
        is_bounded: Whether the favoured losses have never been negative.
        spacing: The distance between knots, in log-weight space.
    """
    far, end = float(favoured[0]), float(favoured[-1])
    extent = max(far - end, errors[0])
    is_near_zero = is_bounded and end < _NEAR_ZERO * far
    has_little_to_gain = is_near_zero and extent > _CLEAR_EXTENT * errors[0]
    if neglected[-1] - neglected[0] <= _CLEAR_EXTENT * errors[1] and not has_little_to_gain:
        return 1  # the front has not opened, or this end gains at no cost
    slopes = (neglected.diff() / spacing).tolist()
    least, most = (share * extent for share in _LOSS_IN_EXTENTS)
    weighted_loss = min(max(abs(end) + abs(float(neglected[-1])), least), most)
    room = slopes[-1] / max(_USEFUL_GAIN * weighted_loss, 1e-300)
    if is_near_zero and max(slopes) > 0:
        room = min(room, slopes[-1] / (_SATURATED * max(slopes)))
    return min(max(room - 1, -1), 1)


def move_ranges(slider: Slider, curves: LossCurves, is_bounded: Tensor, stride: float, may_narrow: bool) -> None:
    """Move both ends of each searched range.

    Args:
        slider: Its ranges are changed in place.
        curves: The losses along the present ranges.
        is_bounded: Whether each loss has never been negative, shape (objectives,).
        stride: The furthest that an end moves, in log-weight space.
        may_narrow: Whether an end may move inwards.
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
            favoured, neglected = curve @ (end * favours), curve @ (end * ~favours)
            side_errors = [float((errors * end)[side].norm()) for side in (favours, ~favours)]
            bounded = bool(is_bounded[favours].all())
            moves.append(_choose_move(favoured, neglected, side_errors, bounded, (high - low) / (KNOTS - 1)))
        up, down = (move if may_narrow else max(move, 0) for move in moves)
        low, high = low - stride * down, high + stride * up
        centre, span = (low + high) / 2, min(max(high - low, _SPANS[0]), _SPANS[1])
        slider.ranges[index] = (math.exp(centre - span / 2), math.exp(centre + span / 2))
