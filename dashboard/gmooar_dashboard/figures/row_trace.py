"""One row's prediction across the slider."""

from collections.abc import Mapping, Sequence
from typing import Any

from gmooar_dashboard.figures.style import CARD, CHOICE, FAINT, FRONT, SERIES, Figure, axis, figure, text


def slider_axis(ends: Sequence[str]) -> dict[str, Any]:
    slider = axis("", range=[-0.02, 1.02], tickvals=[0, 1], ticktext=[text(end) for end in ends], fixedrange=True)
    return slider | {"ticklabelstandoff": 8, "automargin": True}


def row_trace(
    lines: Mapping[str, Sequence[float]],
    places: Sequence[float],
    value: float,
    ends: tuple[str, str],
    measure: str,
    threshold: float | None,
) -> Figure:
    """`lines` run from one end of a slider to the other. With a `threshold` they are probabilities.

    The present preference gives `value`, and lies at `places` along them, from 0 to 1.
    """
    traces: list[dict[str, Any]] = [
        {
            "name": text(name),
            "x": [index / max(len(values) - 1, 1) for index in range(len(values))],
            "y": list(values),
            "mode": "lines" if len(values) > 1 else "markers",
            "line": {"color": SERIES[number % len(SERIES)] if len(lines) > 1 else FRONT, "width": 2.5},
            "hovertemplate": "%{y}<extra></extra>",
        }
        for number, (name, values) in enumerate(lines.items())
    ]
    marker = {"color": CHOICE, "size": 14, "line": {"color": CARD, "width": 1.5}}
    here = {"meta": "choice", "x": list(places), "y": [value] * len(places), "mode": "markers", "marker": marker}
    traces.append(here | {"showlegend": False, "cliponaxis": False, "hovertemplate": "%{y}<extra></extra>"})
    heights, shapes = axis(text(measure), hoverformat=".3~r", fixedrange=True), []
    if threshold is not None:
        heights |= {"range": [0, 1], "tickformat": ".0%", "hoverformat": ".1%"}
        dashes = {"color": FAINT, "dash": "dot", "width": 1}
        shapes = [{"type": "line", "x0": 0, "x1": 1, "y0": threshold, "y1": threshold, "line": dashes}]
    margin = {"l": 60, "r": 40, "t": 8, "b": 30}
    return figure(
        traces, showlegend=len(lines) > 1, xaxis=slider_axis(ends), yaxis=heights, shapes=shapes, margin=margin
    )
