"""A front's points as the browser takes them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.schema.description import Description, Metric
from gmooar.schema.results import Matrix, Point, Summary

_STEPS = 40
_MOST_AXES_CHOSEN = 8  # each point carries every measure to the browser
_NEGLIGIBLE_SHARE = 0.01


def drawn(description: Description, point: Point) -> dict[str, Any]:
    measures = description.measures(point)
    known = {m.key: measures[m.key] for m in axis_choices(description) if not math.isnan(measures.get(m.key, math.nan))}
    shown = {"plotted": description.plotted(point), "measures": known}
    return point.model_dump(include={"preference", "objectives", "piece"}) | shown


def axis_choices(description: Description) -> list[Metric]:
    if description.inputs != "rows" or len(description.objectives) > _MOST_AXES_CHOSEN:
        return []
    return list({m.key: m for m in (*(o.plotted for o in description.objectives), *description.reported)}.values())


def spelt_weights(preference: Sequence[float]) -> str:
    return ", ".join(f"{weight:.2f}" for weight in preference)


def _useful(summary: Summary) -> list[Point]:
    return [point for point in summary.curve if not point.constant] or summary.curve


def _unbeaten(summary: Summary) -> list[Point]:
    """Of two objectives, by the figures that people read: each is worse than the last on one, and better on the other.

    The training losses would not do: the lowest cross-entropy is often not the best accuracy.
    """
    plotted, best = summary.description.plotted, list[Point]()
    for point in sorted(_useful(summary), key=plotted):
        if not best or plotted(point)[1] < plotted(best[-1])[1]:
            best.append(point)
    return best


def lacks_conflict(summary: Summary) -> bool:
    """Whether one model is the best at both of two objectives, or within one point of it where both are shares."""
    description = summary.description
    if len(description.objectives) > 2:
        return False
    best = _unbeaten(summary)
    spans = (abs(a - b) for a, b in zip(description.plotted(best[0]), description.plotted(best[-1]), strict=True))
    shares = all(objective.plotted.unit != "number" for objective in description.objectives)
    return len(best) == 1 or (shares and max(spans) < _NEGLIGIBLE_SHARE)


def slider_stops(summary: Summary) -> list[Point]:
    """The non-dominated curve. For two objectives it is thinned to equal steps, from one end, skipping gaps."""
    if len(summary.description.objectives) > 2:
        best = [point for point in summary.curve if not point.dominated]
        return [point for point in best if not point.constant] or best
    if lacks_conflict(summary):  # the front is nearly a point, and the slider still has to show that
        return _useful(summary)
    best = _unbeaten(summary)
    shown = [summary.description.plotted(point) for point in best]
    widths = [abs(last - first) or 1 for first, last in zip(shown[0], shown[-1], strict=True)]
    scaled = [[value / width for value, width in zip(values, widths, strict=True)] for values in shown]
    gaps = {index for index in range(1, len(best)) if best[index].piece != best[index - 1].piece}
    strides = (0 if index in gaps else math.dist(scaled[index - 1], scaled[index]) for index in range(1, len(best)))
    travelled = [0.0, *itertools.accumulate(strides)]
    marks = [travelled[-1] * step / _STEPS for step in range(_STEPS + 1)]
    nearest = {min(range(len(best)), key=lambda index: abs(travelled[index] - mark)) for mark in marks}
    return [best[index] for index in sorted(nearest | gaps | {index - 1 for index in gaps})]


def band(summary: Summary, bounds: Mapping[str, Sequence[float]]) -> Matrix:
    """The outline of the area between a two-objective curve and its bounds, in the plot's terms."""
    objectives = summary.description.objectives
    if len(objectives) > 2:
        return []
    kept = [index for index, point in enumerate(summary.curve) if not point.constant]
    measured = [summary.description.plotted(summary.curve[index]) for index in kept]
    bounded = [list(values) for values in measured]
    for axis, objective in enumerate(objectives):
        if (values := bounds.get(objective.headline.key)) is not None:
            mirrored = objective.headline.key != objective.plotted.key  # accuracy, drawn as the error rate
            for index, place in zip(kept, bounded, strict=True):
                place[axis] = 1 - values[index] if mirrored else values[index]
    return [*measured, *reversed(bounded)] if bounded != measured else []
