"""Figures of several runs. They hold their data, so `gmooar reproduce` can draw them too."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.schema.comparison import Comparison, Mean, Variant
from gmooar.schema.results import Matrix
from gmooar_dashboard.figures import colours
from gmooar_dashboard.figures.front import empty_front
from gmooar_dashboard.figures.style import FAINT, Figure, axis, figure, scale, text

_DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"]
_OUTLINE = {"width": 1.8, "color": "rgba(0,0,0,0)"}
"""It shows on the open symbols alone, which are otherwise too faint."""

_Marked = tuple[float, Mean, dict[str, str]]
"""A variant's place on the axis, its mean, and its marker."""


def overlay(comparison: Comparison, losses: bool, all_seeds: bool = False) -> Figure:
    """Each variant's front: that of its median seed and, with `all_seeds`, the others' faintly."""
    description = comparison.description
    metrics = [objective.loss if losses else objective.plotted for objective in description.objectives]
    result = empty_front(metrics, ["truth", "solutions"])
    truth, template = result["data"]
    fronts = [
        (index, variant, run, run.objectives if losses else run.plotted)
        for index, variant in enumerate(comparison.variants)
        for run in (variant.runs if all_seeds else [variant.median_run])
    ]
    ends = [(min(column), max(column)) for column in zip(*(p for *_, front in fronts for p in front), strict=True)]

    def placed(points: Matrix) -> dict[str, Any]:
        if len(metrics) <= 3:
            return {
                k: [point[i] * scale(m) for point in points]
                for i, (k, m) in enumerate(zip("xyz", metrics, strict=False))
            }
        heights = ([(v - low) / (high - low or 1) for v, (low, high) in zip(p, ends, strict=True)] for p in points)
        return {"x": [*range(len(metrics)), None] * len(points), "y": [y for line in heights for y in (*line, None)]}

    result["data"] = [truth | placed(description.true_front)] if description.true_front else []
    markers = colours.of_variants(comparison.variants)
    for index, variant, run, front in fronts:
        median = run is variant.median_run
        names = {
            "name": text(variant.label),
            "text": text(f"{variant.label}, seed {run.seed}"),
            "legendgroup": str(index),
        }
        shown = {"showlegend": median, "opacity": 0.9 if median else 0.25}
        marker = markers[index] | ({"size": 4} if len(metrics) == 3 else {"size": 8, "line": _OUTLINE})
        look = {"marker": marker, "line": {"color": marker["color"], "width": 1.5}}
        result["data"].append(template | look | placed(front) | names | shown)
    return result


def _means(series: Mapping[str, Sequence[_Marked]], across: dict[str, Any], measure: str) -> Figure:
    """A line joins several variants, so it is grey, and their markers have the colours."""
    traces = []
    for index, (name, points) in enumerate(series.items()):
        values, means, markers = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        traces.append(
            {
                "name": text(name),
                "x": values,
                "y": [mean.mean for mean in means],
                "error_y": {"array": [mean.margin or 0 for mean in means], "color": FAINT, "thickness": 1.2},
                "mode": "lines+markers",
                "hovertemplate": f"{measure} %{{y:.4~r}} at %{{x}}<extra>{text(name)}</extra>",
                "line": {"color": FAINT, "width": 1.5, "dash": _DASHES[index % len(_DASHES)]},
                "marker": {key: [m[key] for m in markers] for key in markers[0]} | {"size": 10, "line": _OUTLINE},
            }
        )
    return figure(traces, xaxis=across, yaxis=axis(measure, automargin=True), showlegend=len(traces) > 1)


def against_setting(comparison: Comparison, setting: str) -> Figure:
    """Mean hypervolume with its 95% interval, in one line for each mix of the other settings."""
    names_differ = len({variant.name for variant in comparison.variants}) > 1

    def others(variant: Variant) -> str:
        name = [variant.name] * names_differ
        return ", ".join([*name, variant.method, *(f"{k} {v}" for k, v in variant.settings.items() if k != setting)])

    series = defaultdict(list)
    for variant, marker in zip(comparison.variants, colours.of_variants(comparison.variants), strict=True):
        if setting in variant.settings:
            series[others(variant)].append((variant.settings[setting], variant.hypervolume, marker))
    values = sorted({value for value, *_ in itertools.chain(*series.values())})
    ticks = {"tickvals": values, "ticktext": [f"{value:g}" for value in values]}
    across = axis(text(setting), type="log" if 0 < 50 * values[0] <= values[-1] else "linear", **ticks)
    return _means(series, across, f"Hypervolume, {comparison.split}")


def time_against_objectives(comparisons: Sequence[Comparison]) -> Figure:
    series, markers = defaultdict(list), dict[str, dict[str, str]]()
    for comparison in comparisons:
        for variant, own in zip(comparison.variants, colours.of_variants(comparison.variants), strict=True):
            marker = markers.setdefault(variant.label, own)
            series[variant.label].append((float(len(comparison.description.objectives)), variant.seconds, marker))
    return _means(series, axis("Objectives"), "Seconds")
