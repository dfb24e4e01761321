"""The front: a plane for two objectives, a 3-D scene for three, and parallel axes for more.

A figure has one trace for each *role*, such as "solutions" or "pins". Traces start empty. The browser finds each by its
`meta`, which is the role, and fills it with values multiplied by the layout's `meta.scales`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.schema.description import Description, Metric
from gmooar_dashboard.figures.style import (
    CHOICE,
    FAINT,
    FRONT,
    GRID_3D,
    INK,
    Figure,
    format_axis_title,
    get_scale,
    make_axis,
    make_figure,
)

_STYLES: dict[str, dict[str, Any]] = {
    "truth": {"name": "True front", "colour": FAINT, "width": 1.5, "size": 3},
    "region": {"name": "Region of interest", "colour": "#009e73", "width": 9, "opacity": 0.3},
    "band": {"name": "Up to the confidence bound", "colour": FRONT, "width": 0, "opacity": 0.18, "filled": True},
    "rays": {"name": "Reference vectors", "colour": CHOICE, "width": 1, "opacity": 0.7},
    "trails": {"colour": FRONT, "width": 2, "opacity": 0.45},
    "curve": {"name": "Best trade-offs", "colour": FRONT, "width": 2, "size": 4, "opacity": 0.6, "hover": True},
    "faded": {"colour": FAINT, "width": 1, "opacity": 0.3},
    "beaten": {"name": "Beaten by another", "colour": FAINT, "size": 7, "opacity": 0.6, "hover": True},
    "solutions": {"name": "Solutions", "colour": FRONT, "size": 9, "hover": True},
    "linear": {"colour": INK, "size": 11, "symbol": "square-open", "dash": "dot", "hover": True},
    "trees": {"colour": INK, "size": 12, "symbol": "cross", "dash": "dash", "hover": True},
    "pins": {"name": "Pins", "colour": INK, "size": 12, "symbol": "diamond", "hover": True},
    "choice": {"name": "Your choice", "colour": CHOICE, "size": 17, "hover": True},
}
CHALLENGERS = ("linear", "trees")
"""The roles of a summary's challengers, in their order."""
_ARROWS = {(False, False): "↙", (True, False): "↘", (False, True): "↖", (True, True): "↗"}


def make_views(
    description: Description, roles: Sequence[str], has_region: bool = False, legend: Mapping[str, str] | None = None
) -> dict[str, Figure]:
    """Make a problem's two empty figures of the front.

    Args:
        description: The problem. If its true front is known, that gets a trace.
        roles: The traces, from back to front.
        has_region: Whether to add a trace for the region of interest.
        legend: Names for the roles that have none of their own.

    Returns:
        Under "plotted" the figure in terms that people read, and under "objectives" that in the training losses.
    """
    all_roles = ["truth"] if description.true_front else []
    if has_region:
        all_roles.append("region")
    all_roles += roles
    return {
        "plotted": make_front_figure([objective.plotted for objective in description.objectives], all_roles, legend),
        "objectives": make_front_figure([objective.loss for objective in description.objectives], all_roles, legend),
    }


def make_front_figure(
    metrics: Sequence[Metric], roles: Sequence[str], legend: Mapping[str, str] | None = None
) -> Figure:
    """Make an empty figure of a front.

    Args:
        metrics: One for each axis.
        roles: The traces, from back to front. Those that the kind of plot cannot show are left out.
        legend: Names for the roles that have none of their own.
    """
    omitted = ("rays", "trails", "curve") if len(metrics) > 3 else ("faded",)
    traces = [_make_trace(role, metrics, legend or {}) for role in roles if role not in omitted]
    make = {2: _make_plane, 3: _make_scene}.get(len(metrics), _make_parallel_axes)
    figure = make(traces, metrics)
    figure["layout"]["meta"] = {"scales": [get_scale(metric) for metric in metrics]}
    return figure


def point_to_better(metrics: Sequence[Metric]) -> str:
    """Return the label of the corner of a plane that is best in its two `metrics`, such as "↙ better"."""
    right, up = (metric.better == "higher" for metric in metrics[:2])
    return f"{_ARROWS[right, up]} better"


def _make_trace(role: str, metrics: Sequence[Metric], legend: Mapping[str, str]) -> dict[str, Any]:
    style = _STYLES[role]
    name = legend.get(role, style.get("name"))
    axes = len(metrics)
    size = style.get("size", 0)
    width = style.get("width", size / 5)
    if axes == 3:  # Plotly's 3-D markers come out larger, and its lines thinner
        size /= 2
        width *= 2
    if role == "region" and axes > 2:
        width /= 3 if axes == 3 else 8
    as_line = axes > 3 or "size" not in style or (axes == 2 and "width" in style)
    trace = {
        "meta": role,
        "type": "scatter3d" if axes == 3 else "scatter",
        "name": name or "",
        "showlegend": name is not None,
        "mode": "lines" if as_line else "markers",
        "opacity": style.get("opacity", 1),
        "line": {"color": style["colour"], "width": width, "dash": style.get("dash", "solid")},
        "marker": {"color": style["colour"], "size": size, "symbol": style.get("symbol", "circle")},
    }
    if style.get("filled"):
        trace |= {"fill": "toself", "fillcolor": style["colour"]}
    if style.get("hover"):
        trace["hovertemplate"] = _make_hover_template(metrics)
    else:
        trace["hoverinfo"] = "skip"
    return trace


def _make_hover_template(metrics: Sequence[Metric]) -> str:
    lines = []
    if len(metrics) <= 3:
        lines = [f"{format_axis_title(metric)}: %{{{x}:.3~r}}" for metric, x in zip(metrics, "xyz", strict=False)]
    return "<br>".join([*lines, "%{text}"]) + "<extra></extra>"


def _make_plane(traces: list[dict[str, Any]], metrics: Sequence[Metric]) -> Figure:
    annotations = []
    if all(metric.better for metric in metrics):
        right, up = (metric.better == "higher" for metric in metrics)
        corner = {"x": 0.99 if right else 0.01, "y": 0.99 if up else 0.01, "xref": "paper", "yref": "paper"}
        annotations.append({"text": point_to_better(metrics), "showarrow": False, **corner})
    xaxis, yaxis = (make_axis(format_axis_title(metric)) for metric in metrics)
    return make_figure(traces, annotations=annotations, xaxis=xaxis, yaxis=yaxis)


def _make_scene(traces: list[dict[str, Any]], metrics: Sequence[Metric]) -> Figure:
    camera = {"eye": {"x": 1.75, "y": 1.05, "z": 0.75}, "center": {"z": -0.15}}
    scene: dict[str, Any] = {"aspectmode": "cube", "camera": camera}
    for name, metric in zip(("xaxis", "yaxis", "zaxis"), metrics, strict=True):
        scene[name] = {"title": {"text": format_axis_title(metric)}, "gridcolor": GRID_3D, "zeroline": False}
    figure = make_figure(traces, scene=scene, margin={"l": 0, "r": 0, "t": 0, "b": 0})
    figure["layout"]["legend"]["itemsizing"] = "constant"
    return figure


def _make_parallel_axes(traces: list[dict[str, Any]], metrics: Sequence[Metric]) -> Figure:
    xaxis = make_axis(
        "",
        tickvals=list(range(len(metrics))),
        ticktext=[format_axis_title(metric) for metric in metrics],
        automargin=True,
        gridcolor=FAINT,
        range=[-0.3, len(metrics) - 0.7],
    )
    all_minimized = all(metric.better == "lower" for metric in metrics)
    title = "From best (0) to worst (1)" if all_minimized else "From lowest (0) to highest (1)"
    yaxis = make_axis(title, range=[-0.05, 1.05], showgrid=False)
    margin = {"l": 56, "r": 34, "t": 8, "b": 46}  # so that the plot's buttons do not cover the last axis
    return make_figure(traces, xaxis=xaxis, yaxis=yaxis, margin=margin)
