"""Figures of several runs. They hold their data, so `gmooar reproduce` can draw them too."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.spec.comparison import Comparison, Mean, Variant
from gmooar.spec.results import Matrix
from gmooar_dashboard.figures.front import empty_front
from gmooar_dashboard.figures.style import Figure, axis, figure, scale, text

# Colours that read on both themes, each with its own symbol for those who cannot tell them apart.
_COLOURS = ["#2c98d4", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#8b93a3", "#8a6fd1"]
_SYMBOLS = ["circle", "diamond", "square", "x", "cross", "circle-open", "diamond-open", "square-open"]


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _look(index: int, size: float) -> dict[str, Any]:
    marker = {"color": colour(index), "symbol": _SYMBOLS[index % len(_SYMBOLS)], "size": size}
    return {"marker": marker, "line": {"color": colour(index), "width": 1.5}}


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
    for index, variant, run, front in fronts:
        median = run is variant.median_run
        names = {
            "name": text(variant.label),
            "text": text(f"{variant.label}, seed {run.seed}"),
            "legendgroup": str(index),
        }
        shown = {"showlegend": median, "opacity": 0.9 if median else 0.25}
        result["data"].append(template | _look(index, 4 if len(metrics) == 3 else 8) | placed(front) | names | shown)
    return result


def _means(series: Mapping[str, Sequence[tuple[float, Mean]]], across: dict[str, Any], measure: str) -> Figure:
    traces = []
    for index, (name, points) in enumerate(series.items()):
        values, means = zip(*sorted(points, key=lambda point: point[0]), strict=True)
        traces.append(
            {
                "name": text(name),
                "x": values,
                "y": [mean.mean for mean in means],
                "error_y": {"array": [mean.margin or 0 for mean in means], "color": colour(index), "thickness": 1.2},
                "mode": "lines+markers",
                "hovertemplate": f"{measure} %{{y:.4~r}} at %{{x}}<extra>{text(name)}</extra>",
                **_look(index, 8),
            }
        )
    return figure(traces, xaxis=across, yaxis=axis(measure, automargin=True), showlegend=len(traces) > 1)


def against_setting(comparison: Comparison, setting: str) -> Figure:
    """Mean hypervolume with its 95% interval, in one line for each mix of the other settings."""

    def others(variant: Variant) -> str:
        return ", ".join([variant.method, *(f"{k} {v}" for k, v in variant.settings.items() if k != setting)])

    series = defaultdict(list)
    for variant in comparison.variants:
        if setting in variant.settings:
            series[others(variant)].append((variant.settings[setting], variant.hypervolume))
    values = sorted({value for value, _ in itertools.chain(*series.values())})
    ticks = {"tickvals": values, "ticktext": [f"{value:g}" for value in values]}
    across = axis(text(setting), type="log" if 0 < 50 * values[0] <= values[-1] else "linear", **ticks)
    return _means(series, across, f"Hypervolume, {comparison.split}")


def time_against_objectives(comparisons: Sequence[Comparison]) -> Figure:
    series = defaultdict(list)
    for comparison in comparisons:
        for variant in comparison.variants:
            series[variant.label].append((float(len(comparison.description.objectives)), variant.seconds))
    return _means(series, axis("Objectives"), "Seconds")
