"""Figures of several runs. They hold their data, so `gmooar reproduce` can draw them too."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gmooar.schema.comparison import Comparison, Mean
from gmooar.schema.description import Metric
from gmooar.schema.results import Matrix
from gmooar_dashboard.figures import colours
from gmooar_dashboard.figures.front import make_front_figure
from gmooar_dashboard.figures.style import FAINT, Figure, escape, get_scale, make_axis, make_figure

_DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"]
_OUTLINE = {"width": 1.8, "color": "rgba(0,0,0,0)"}
"""It shows on the open symbols alone, which are otherwise too faint."""


class _SeriesPoint(NamedTuple):
    x: float
    y: Mean
    marker: dict[str, str]


def _to_coordinates(points: Matrix, metrics: Sequence[Metric], ranges: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """Convert points to a trace's coordinates. On parallel axes, each objective is scaled to its range."""
    if len(metrics) <= 3:
        return {
            "xyz"[axis]: [point[axis] * get_scale(metric) for point in points] for axis, metric in enumerate(metrics)
        }
    x: list[float | None] = []
    y: list[float | None] = []
    for point in points:  # None ends a solution's line
        x += [*range(len(metrics)), None]
        y += [(value - low) / (high - low or 1) for value, (low, high) in zip(point, ranges, strict=True)]
        y.append(None)
    return {"x": x, "y": y}


def plot_fronts(comparison: Comparison, losses: bool, all_seeds: bool = False) -> Figure:
    """Plot the front of each variant's median seed.

    Args:
        comparison: The variants.
        losses: Whether the axes are the training losses, and not the objectives as people read them.
        all_seeds: Whether to add the other seeds' fronts, faintly.
    """
    description = comparison.description
    metrics = [objective.loss if losses else objective.plotted for objective in description.objectives]
    figure = make_front_figure(metrics, ["truth", "solutions"])
    truth, template = figure["data"]
    fronts = [
        (index, run, run.objectives if losses else run.plotted)
        for index, variant in enumerate(comparison.variants)
        for run in (variant.runs if all_seeds else [variant.median_run])
    ]
    all_points = [point for *_, points in fronts for point in points]
    ranges = [(min(column), max(column)) for column in zip(*all_points, strict=True)]

    figure["data"] = []
    if description.true_front:
        figure["data"].append(truth | _to_coordinates(description.true_front, metrics, ranges))
    markers = colours.assign_markers(comparison.variants)
    marker_size = {"size": 4} if len(metrics) == 3 else {"size": 8, "line": _OUTLINE}
    for index, run, points in fronts:
        variant = comparison.variants[index]
        is_median = run is variant.median_run
        trace = {
            "name": escape(variant.label),
            "text": escape(f"{variant.label}, seed {run.seed}"),
            "legendgroup": str(index),
            "showlegend": is_median,
            "opacity": 0.9 if is_median else 0.25,
            "marker": markers[index] | marker_size,
            "line": {"color": markers[index]["color"], "width": 1.5},
        }
        figure["data"].append(template | trace | _to_coordinates(points, metrics, ranges))
    return figure


def _plot_means(series: Mapping[str, Sequence[_SeriesPoint]], xaxis: dict[str, Any], measure: str) -> Figure:
    """Plot means with their intervals. A line joins several variants, so only its markers have their colours."""
    traces = []
    for index, (name, unsorted) in enumerate(series.items()):
        points = sorted(unsorted, key=lambda point: point.x)
        marker = {key: [point.marker[key] for point in points] for key in ("color", "symbol")}
        traces.append(
            {
                "name": escape(name),
                "x": [point.x for point in points],
                "y": [point.y.mean for point in points],
                "error_y": {"array": [point.y.margin or 0 for point in points], "color": FAINT, "thickness": 1.2},
                "mode": "lines+markers",
                "hovertemplate": f"{measure} %{{y:.4~r}} at %{{x}}<extra>{escape(name)}</extra>",
                "line": {"color": FAINT, "width": 1.5, "dash": _DASHES[index % len(_DASHES)]},
                "marker": marker | {"size": 10, "line": _OUTLINE},
            }
        )
    return make_figure(traces, xaxis=xaxis, yaxis=make_axis(measure, automargin=True), showlegend=len(traces) > 1)


def plot_hypervolume_by_setting(comparison: Comparison, setting: str) -> Figure:
    """Plot mean hypervolume, with its 95% interval, against one of `comparison.swept`.

    There is one line for each combination of the other settings.
    """
    names_differ = len({variant.name for variant in comparison.variants}) > 1
    series = defaultdict(list)
    for variant, marker in zip(comparison.variants, colours.assign_markers(comparison.variants), strict=True):
        if setting not in variant.settings:
            continue
        parts = [variant.name, variant.method] if names_differ else [variant.method]
        parts += [f"{name} {value}" for name, value in variant.settings.items() if name != setting]
        series[", ".join(parts)].append(_SeriesPoint(variant.settings[setting], variant.hypervolume, marker))
    values = sorted({point.x for points in series.values() for point in points})
    xaxis = make_axis(
        escape(setting),
        type="log" if 0 < 50 * values[0] <= values[-1] else "linear",
        tickvals=values,
        ticktext=[f"{value:g}" for value in values],
    )
    return _plot_means(series, xaxis, f"Hypervolume, {comparison.split}")


def plot_time_by_objectives(comparisons: Sequence[Comparison]) -> Figure:
    """Plot each variant's mean seconds against the number of objectives, from one comparison for each number."""
    series = defaultdict(list)
    markers: dict[str, dict[str, str]] = {}
    for comparison in comparisons:
        objectives = float(len(comparison.description.objectives))
        for variant, marker in zip(comparison.variants, colours.assign_markers(comparison.variants), strict=True):
            markers.setdefault(variant.label, marker)
            series[variant.label].append(_SeriesPoint(objectives, variant.seconds, markers[variant.label]))
    return _plot_means(series, make_axis("Objectives"), "Seconds")
