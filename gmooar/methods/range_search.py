"""Finds the useful range of a loss weight, in log space, from the losses that training sees.

An end of the range moves outwards while the losses that it favours still gain from that. It moves inwards once they
have nothing left to gain: they have stopped responding, or the network has collapsed onto their trivial minimum.
"""

import math

import torch
from torch import Tensor

from gmooar.methods.loss_curves import KNOTS, LossCurves
from gmooar.pareto.slider import Slider

_USEFUL_SLOPE = 0.007
"""The gain, as a share of a loss's extent over the range, for which a factor e on the weight is just worth covering."""
_COLLAPSED = 0.02
"""A loss that is bounded by 0 has collapsed where it is under this share of its value at the other end."""
_CLEAR_EXTENT = 3
"""In standard errors. With a smaller extent, the front has not opened."""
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


def _choose_move(favoured: Tensor, error: float, is_bounded: bool, spacing: float) -> float:
    """Choose how one end moves, from -1 (inwards) to 1 (outwards).

    Args:
        favoured: The loss that this end favours, at the knots from the far end to this one.
        error: The standard error of one of those values.
        is_bounded: Whether that loss has never been negative.
        spacing: The distance between knots, in log-weight space.
    """
    far, *_, inner, end = favoured.tolist()
    extent = far - end
    if extent <= _CLEAR_EXTENT * error:
        return 1
    # Where a loss levels off, its slope at the very end is about half of that over the last stretch.
    room = (inner - end) / spacing / 2 / (_USEFUL_SLOPE * extent)
    if is_bounded:
        room = min(room, end / (_COLLAPSED * far))
    return min(max(room - 1, -1), 1)


def move_ranges(slider: Slider, curves: LossCurves, is_bounded: Tensor, stride: float) -> None:
    """Move both ends of each searched range.

    Args:
        slider: Its ranges are changed in place.
        curves: The losses along the present ranges.
        is_bounded: Whether each loss has never been negative, shape (objectives,).
        stride: The furthest that an end moves, in log-weight space.
    """
    errors = curves.knot_error
    for index in slider.searched:
        line = curves.build_line(slider.varying.index(index))
        losses = curves.estimate(line)
        others = slider.weigh_levels(line[0]).index_fill(0, torch.tensor(index), 0)
        low, high = map(math.log, slider.ranges[index])
        spacing = (high - low) / (KNOTS - 1)
        up = _choose_move(losses[:, index], float(errors[index]), bool(is_bounded[index]), spacing)
        down = _choose_move(
            (losses @ others).flip(0), float((errors * others).norm()), bool(is_bounded[others > 0].all()), spacing
        )
        low, high = low - stride * down, high + stride * up
        centre, span = (low + high) / 2, min(max(high - low, _SPANS[0]), _SPANS[1])
        slider.ranges[index] = (math.exp(centre - span / 2), math.exp(centre + span / 2))
