"""The front: a plane for two objectives, a space for three, parallel axes for more.

Traces start empty. The browser fills each by its `meta`, with values multiplied by the layout's `meta.scales`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.schema.description import Description, Metric
from gmooar_dashboard.figures.style import CHOICE, FAINT, FRONT, GRID_IN_DEPTH, INK, Figure, axis, figure, scale, title

_ROLES: dict[str, dict[str, Any]] = {
    "truth": {"name": "True front", "colour": FAINT, "width": 1.5, "size": 3},
    "region": {"name": "Region of interest", "colour": "#009e73", "width": 9, "opacity": 0.3},
    "band": {"name": "Up to the confidence bound", "colour": FRONT, "width": 0, "opacity": 0.18, "filled": True},
    "rays": {"name": "Reference vectors", "colour": CHOICE, "width": 1, "opacity": 0.7},
    "trails": {"colour": FRONT, "width": 2, "opacity": 0.45},
    "curve": {"name": "Best trade-offs", "colour": FRONT, "width": 2, "size": 4, "opacity": 0.6, "hover": True},
    "faded": {"colour": FAINT, "width": 1, "opacity": 0.3},
    "solutions": {"name": "Solutions", "colour": FRONT, "size": 9, "hover": True},
    "linear": {"colour": INK, "size": 11, "symbol": "square-open", "dash": "dot", "hover": True},
    "trees": {"colour": INK, "size": 12, "symbol": "cross", "dash": "dash", "hover": True},
    "pins": {"name": "Pins", "colour": INK, "size": 12, "symbol": "diamond", "hover": True},
    "choice": {"name": "Your choice", "colour": CHOICE, "size": 17, "hover": True},
}
CHALLENGERS = ("linear", "trees")
_ARROWS = {(False, False): "↙", (True, False): "↘", (False, True): "↖", (True, True): "↗"}


def views(
    description: Description, roles: Sequence[str], region: bool = False, names: Mapping[str, str] | None = None
) -> dict[str, Figure]:
    """The figure in terms that people read (`plotted`), and in the training losses (`objectives`)."""
    roles = ["truth"] * bool(description.true_front) + ["region"] * region + list(roles)
    return {
        "plotted": empty_front([objective.plotted for objective in description.objectives], roles, names),
        "objectives": empty_front([objective.loss for objective in description.objectives], roles, names),
    }


def _trace(role: str, metrics: Sequence[Metric], names: Mapping[str, str] | None) -> dict[str, Any]:
    look, count = dict(_ROLES[role]), len(metrics)
    look |= {"name": names[role]} if names and role in names else {}
    as_line = count > 3 or "size" not in look or (count == 2 and "width" in look)
    thinning = 1 if role != "region" or count == 2 else 3 if count == 3 else 8
    readings = [f"{title(metric)}: %{{{letter}:.3~r}}" for metric, letter in zip(metrics, "xyz", strict=False)]
    hover = "<br>".join([*(readings if count <= 3 else []), "%{text}"]) + "<extra></extra>"
    return {
        "meta": role,
        "type": "scatter3d" if count == 3 else "scatter",
        "name": look.get("name", ""),
        "showlegend": "name" in look,
        "mode": "lines" if as_line else "markers",
        "opacity": look.get("opacity", 1),
        "line": {
            "color": look["colour"],
            "width": look.get("width", look.get("size", 0) / 5) * (2 if count == 3 else 1) / thinning,
            "dash": look.get("dash", "solid"),
        },
        "marker": {
            "color": look["colour"],
            "size": look.get("size", 0) / (2 if count == 3 else 1),
            "symbol": look.get("symbol", "circle"),
        },
        **({"fill": "toself", "fillcolor": look["colour"]} if look.get("filled") else {}),
        **({"hovertemplate": hover} if look.get("hover") else {"hoverinfo": "skip"}),
    }


def empty_front(metrics: Sequence[Metric], roles: Sequence[str], legend: Mapping[str, str] | None = None) -> Figure:
    """`legend` names the roles that have no name of their own."""
    meta = {"scales": [scale(metric) for metric in metrics]}
    if len(metrics) > 3:
        traces = [_trace(role, metrics, legend) for role in roles if role not in ("rays", "trails", "curve")]
        names = axis("", tickvals=list(range(len(metrics))), ticktext=[title(m) for m in metrics], automargin=True)
        ends = "best (0) to worst (1)" if all(m.better == "lower" for m in metrics) else "lowest (0) to highest (1)"
        heights = axis(f"From {ends}", range=[-0.05, 1.05], showgrid=False)
        return figure(
            traces, meta=meta, xaxis=names | {"gridcolor": FAINT, "range": [-0.3, len(metrics) - 0.7]}, yaxis=heights
        )
    traces = [_trace(role, metrics, legend) for role in roles if role != "faded"]
    axes = {f"{letter}axis": axis(title(metric)) for letter, metric in zip("xyz", metrics, strict=False)}
    if len(metrics) == 2:
        right, up = (metric.better == "higher" for metric in metrics)
        better = {"text": f"{_ARROWS[right, up]} better", "xref": "paper", "yref": "paper", "showarrow": False}
        better |= {"x": 0.99 if right else 0.01, "y": 0.99 if up else 0.01}
        return figure(traces, meta=meta, annotations=[better] * all(metric.better for metric in metrics), **axes)
    scene = {
        name: {"title": {"text": a["title"]["text"]}, "gridcolor": GRID_IN_DEPTH, "zeroline": False}
        for name, a in axes.items()
    }
    scene |= {"aspectmode": "cube", "camera": {"eye": {"x": 1.75, "y": 1.05, "z": 0.75}, "center": {"z": -0.15}}}  # type: ignore[dict-item]
    space = figure(traces, meta=meta, scene=scene, margin={"l": 0, "r": 0, "t": 0, "b": 0})
    space["layout"]["legend"]["itemsizing"] = "constant"
    return space
