"""A front's points as the browser takes them."""

import itertools
import math
from typing import Any

from gmooar.spec.description import Description
from gmooar.spec.results import Point, Summary

_STEPS = 40
_FEWEST_STOPS = 3


def drawn(description: Description, point: Point) -> dict[str, Any]:
    return point.model_dump(include={"preference", "objectives", "piece"}) | {"plotted": description.plotted(point)}


def slider_stops(summary: Summary) -> list[Point]:
    """The non-dominated curve. For two objectives it is thinned to equal steps, from one end, skipping gaps."""
    best = [point for point in summary.curve if not point.dominated]
    best = [point for point in best if not point.constant] or best
    if len(summary.description.objectives) > 2:
        return best
    if len(best) < _FEWEST_STOPS:  # the front is nearly a point, and the slider still has to show that
        every = [point for point in summary.curve if not point.constant] or summary.curve
        return every if every[0].objectives[0] <= every[-1].objectives[0] else every[::-1]
    best.sort(key=lambda point: point.objectives)
    widths = [abs(last - first) or 1 for first, last in zip(best[0].objectives, best[-1].objectives, strict=True)]
    scaled = [[value / width for value, width in zip(point.objectives, widths, strict=True)] for point in best]
    gaps = {index for index in range(1, len(best)) if best[index].piece != best[index - 1].piece}
    strides = (0 if index in gaps else math.dist(scaled[index - 1], scaled[index]) for index in range(1, len(best)))
    travelled = [0.0, *itertools.accumulate(strides)]
    marks = [travelled[-1] * step / _STEPS for step in range(_STEPS + 1)]
    nearest = {min(range(len(best)), key=lambda index: abs(travelled[index] - mark)) for mark in marks}
    return [best[index] for index in sorted(nearest | gaps | {index - 1 for index in gaps})]
