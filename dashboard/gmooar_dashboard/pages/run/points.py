"""A front's points as the browser takes them: for the plot, and as the slider's stops."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.schema.description import Description, Metric
from gmooar.schema.preference import format_weights
from gmooar.schema.results import Matrix, Point, Summary
from gmooar_dashboard.figures.style import escape
from gmooar_dashboard.panels.registry import get_panel

_SLIDER_STEPS = 40
_FEW_STOPS = 10
_MAX_OBJECTIVES_FOR_AXES = 8  # each point carries every metric to the browser
_NEGLIGIBLE_SHARE = 0.01


def serialize_point(description: Description, point: Point) -> dict[str, Any]:
    """Convert a point to the JSON of assets/explore.js, with its coordinates in every view and its figures as text."""
    measures = description.measures(point)
    keys = [metric.key for metric in list_axis_metrics(description)]
    is_small = len(description.objectives) <= _MAX_OBJECTIVES_FOR_AXES
    figures = description.reported if is_small else description.headline_metrics
    weights = describe_weights(point.weights)
    return point.model_dump(include={"preference", "objectives", "piece", "constant"}) | {
        "plotted": description.plotted(point),
        "costs": description.costs(point),
        "measures": {key: measures[key] for key in keys if not math.isnan(measures.get(key, math.nan))},
        "figures": {metric.key: metric.format(measures.get(metric.key, math.nan)) for metric in figures},
        "intervals": {
            metric.key: _format_interval(metric, point) for metric in figures if _has_interval(metric, point)
        },
        "weights": {"text": weights, "label": escape(weights)} if is_small else None,
    }


def describe_weights(weights: Mapping[str, float]) -> str:
    """Format loss `weights` for the line under the slider."""
    return f"Loss weights: {format_weights(weights)}"


def _has_interval(metric: Metric, point: Point) -> bool:
    return len(set(point.intervals.get(metric.key, ()))) == 2


def _format_interval(metric: Metric, point: Point) -> str:
    return " to ".join(map(metric.format, point.intervals[metric.key]))


def list_axis_metrics(description: Description) -> list[Metric]:
    """List the metrics that the user can put on an axis. The list is empty where the axes are fixed."""
    if not get_panel(description).offers_axes or len(description.objectives) > _MAX_OBJECTIVES_FOR_AXES:
        return []
    metrics = [objective.plotted for objective in description.objectives] + description.reported
    return list({metric.key: metric for metric in metrics}.values())


def _drop_constant(points: list[Point]) -> list[Point]:
    """Leave out the models that give every row the same answer, unless there are no others."""
    return [point for point in points if not point.constant] or points


def _find_non_dominated(summary: Summary) -> list[Point]:
    """Find a two-objective curve's non-dominated points, in the order of the first objective.

    Dominance is by the plotted metrics and not the losses: the lowest cross-entropy is often not the best accuracy.
    """
    costs = summary.description.costs
    best: list[Point] = []
    for point in sorted(_drop_constant(summary.curve), key=costs):
        if not best or costs(point)[1] < costs(best[-1])[1]:
            best.append(point)
    return best


def has_trade_off(summary: Summary) -> bool:
    """Tell whether the objectives conflict, which more than two are always taken to do.

    Two do not if one model is the best at both, or within one percentage point of that where both are shares.
    """
    description = summary.description
    if len(description.objectives) > 2:
        return True
    best = _find_non_dominated(summary)
    ends = zip(description.plotted(best[0]), description.plotted(best[-1]), strict=True)
    widest_span = max(abs(first - last) for first, last in ends)
    are_shares = all(objective.plotted.unit != "number" for objective in description.objectives)
    is_negligible = are_shares and widest_span < _NEGLIGIBLE_SHARE
    return len(best) > 1 and not is_negligible


def find_slider_stops(summary: Summary) -> list[Point]:
    """Find the points at which the slider stops: the non-dominated part of the summary's curve.

    For two objectives they are thinned to about equal steps along the front, keeping both sides of every gap.
    """
    if len(summary.description.objectives) > 2:
        return _drop_constant([point for point in summary.curve if not point.dominated])
    if not has_trade_off(summary):  # the front is nearly a point, and the slider still has to show that
        return _drop_constant(summary.curve)
    points = _find_non_dominated(summary)
    if len(points) < _FEW_STOPS and summary.description.has_data:
        return _add_ties(summary, points)
    plotted = [summary.description.plotted(point) for point in points]
    spans = [abs(last - first) or 1 for first, last in zip(plotted[0], plotted[-1], strict=True)]
    scaled = [[value / span for value, span in zip(values, spans, strict=True)] for values in plotted]
    after_gap = {index for index in range(1, len(points)) if points[index].piece != points[index - 1].piece}
    steps = [
        0 if index in after_gap else math.dist(scaled[index - 1], scaled[index]) for index in range(1, len(points))
    ]
    arc_lengths = [0.0, *itertools.accumulate(steps)]
    targets = [arc_lengths[-1] * step / _SLIDER_STEPS for step in range(_SLIDER_STEPS + 1)]
    nearest = {min(range(len(points)), key=lambda index: abs(arc_lengths[index] - target)) for target in targets}
    before_gap = {index - 1 for index in after_gap}
    return [points[index] for index in sorted(nearest | before_gap | after_gap)]


def _add_ties(summary: Summary, best: list[Point]) -> list[Point]:
    """Add to a few non-dominated points the models between and after them that none beats on both figures.

    A figure that counts few rows, such as a rare class's recall, moves in a few steps while the model changes all along
    the curve. As before, no step of the slider loses on the figure that it moves towards.
    """
    costs = summary.description.costs
    curve = _drop_constant(summary.curve)
    stops = []
    for start, end in itertools.zip_longest(best, best[1:]):
        stops.append(start)
        stretch = curve[curve.index(start) + 1 : curve.index(end) if end else None]
        most_first = costs(end)[0] if end else math.inf
        ties: list[Point] = []
        for point in stretch:
            (first, second), (last_first, last_second) = costs(point), costs(ties[-1] if ties else start)
            is_tie = second == costs(start)[1] or first == most_first
            if is_tie and last_first <= first <= most_first and second <= last_second:
                ties.append(point)
        stops += ties[:: math.ceil(len(curve) / _SLIDER_STEPS)]
    return stops


def place_ends(summary: Summary, stops: list[Point], ends: Mapping[int, Point]) -> tuple[list[Point], list[str]]:
    """Make a two-objective slider end at the models that its labels name, or else label it by the weights.

    Args:
        summary: The run's summary.
        stops: The slider's stops.
        ends: By objective index, the model that the objective's label stands for.

    Returns:
        The stops, and the label of each objective.
    """
    objectives, stops = summary.description.objectives, list(stops)
    labels = [objective.goal for objective in objectives]
    if len(objectives) > 2:
        return stops, labels
    for index, end in ends.items():
        position = -index  # the first stop or the last
        if summary.description.costs(stops[position])[index] > summary.description.costs(end)[index]:
            labels[index] = f"Most weight on {objectives[index].name}"
        elif index and end in stops:
            stops = stops[: stops.index(end) + 1]  # those after it only tie
        else:
            stops[position] = end  # the same of several that tie
    return stops, labels


def outline_band(summary: Summary, bounds: Mapping[str, Sequence[float]]) -> Matrix:
    """Outline the area between a two-objective curve's non-dominated points and their confidence bounds.

    Args:
        summary: Has the curve.
        bounds: By metric, its bound at each point of the curve.

    Returns:
        A polygon in the plotted metrics. It is empty for more objectives, or if no plotted metric is bounded.
    """
    objectives = summary.description.objectives
    if len(objectives) > 2:
        return []
    kept = [summary.curve.index(point) for point in _find_non_dominated(summary)]
    measured = [summary.description.plotted(summary.curve[index]) for index in kept]
    bounded = [list(values) for values in measured]
    for axis, objective in enumerate(objectives):
        values = bounds.get(objective.headline.key)
        if values is None:
            continue
        is_complement = objective.headline.key != objective.plotted.key  # accuracy, drawn as the error rate
        for index, corner in zip(kept, bounded, strict=True):
            corner[axis] = 1 - values[index] if is_complement else values[index]
    return [*measured, *reversed(bounded)] if bounded != measured else []
