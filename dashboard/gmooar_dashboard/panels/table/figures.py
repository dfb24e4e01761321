"""Figures whose horizontal axis is the slider: one row's prediction, and the columns' importances."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gmooar.tabular.results.explanations import Importances
from gmooar_dashboard.figures.colours import COLOURS
from gmooar_dashboard.figures.style import (
    CARD,
    CHOICE,
    FAINT,
    FRONT,
    SERIES,
    Figure,
    escape,
    format_axis_title,
    get_scale,
    make_axis,
    make_figure,
)

_MARGIN = {"l": 60, "r": 40, "t": 8, "b": 30}


def _make_slider_axis(end_labels: Sequence[str]) -> dict[str, Any]:
    return make_axis(
        "",
        range=[-0.02, 1.02],
        tickvals=[0, 1],
        ticktext=[escape(label) for label in end_labels],
        fixedrange=True,
        ticklabelstandoff=8,
        automargin=True,
    )


def plot_row(
    lines: Mapping[str, Sequence[float]],
    positions: Sequence[float],
    value: float,
    end_labels: tuple[str, str],
    measure: str,
    is_share: bool,
    threshold: float | None,
) -> Figure:
    """Plot one row's prediction from one end of each slider to the other.

    Args:
        lines: By slider, the predictions at its equally spaced stops.
        positions: Where the chosen preference lies on each slider, from 0 to 1.
        value: The prediction at the chosen preference.
        end_labels: The names of the sliders' two ends.
        measure: The title of the vertical axis.
        is_share: Whether the predictions lie between 0 and 1.
        threshold: The decision threshold, if there is one.
    """
    hover = "%{y}<extra></extra>"
    traces: list[dict[str, Any]] = [
        {
            "name": escape(name),
            "x": [index / max(len(values) - 1, 1) for index in range(len(values))],
            "y": list(values),
            "mode": "lines" if len(values) > 1 else "markers",
            "line": {"color": SERIES[number % len(SERIES)] if len(lines) > 1 else FRONT, "width": 2.5},
            "hovertemplate": hover,
        }
        for number, (name, values) in enumerate(lines.items())
    ]
    traces.append(
        {
            "meta": "choice",
            "x": list(positions),
            "y": [value] * len(positions),
            "mode": "markers",
            "marker": {"color": CHOICE, "size": 14, "line": {"color": CARD, "width": 1.5}},
            "showlegend": False,
            "cliponaxis": False,
            "hovertemplate": hover,
        }
    )
    yaxis = make_axis(escape(measure), hoverformat=".3~r", fixedrange=True)
    shapes = []
    if is_share:
        yaxis |= {"range": [0, 1], "tickformat": ".0%", "hoverformat": ".1%"}
    if threshold is not None:
        dotted = {"color": FAINT, "dash": "dot", "width": 1}
        shapes.append({"type": "line", "x0": 0, "x1": 1, "y0": threshold, "y1": threshold, "line": dotted})
    xaxis = _make_slider_axis(end_labels)
    return make_figure(traces, showlegend=len(lines) > 1, xaxis=xaxis, yaxis=yaxis, shapes=shapes, margin=_MARGIN)


def plot_importances(
    importances: Importances, task: str, count: int, stops: Sequence[float], end_labels: Sequence[str]
) -> Figure:
    """Plot how much each column matters from one end of a two-objective slider to the other.

    Args:
        importances: The importances, with a path of preferences.
        task: The task whose score they are of.
        count: How many columns to plot.
        stops: The second objective's weight at each of the slider's stops.
        end_labels: The names of the slider's two ends.
    """
    weights = [preference[1] for preference in importances.path]
    unit = importances.unit(task)
    positions = np.linspace(0, 1, len(stops))
    # In an order that the slider does not change, so that each column keeps its colour.
    columns = sorted(importances.tasks[task], key=lambda each: (-max(each.along), each.column))[:count]
    traces = [
        {
            "name": escape(each.column),
            "x": positions.tolist(),
            "y": (np.interp(stops, weights, each.along) * get_scale(unit)).tolist(),
            "mode": "lines",
            "line": {"color": colour, "width": 2.5},
            "hovertemplate": f"{escape(each.column)}: %{{y:.3~r}}<extra></extra>",
        }
        for each, colour in zip(columns, COLOURS, strict=False)
    ]
    chosen = positions[np.abs(np.subtract(stops, importances.preference[1])).argmin()]
    dotted = {"color": CHOICE, "dash": "dot", "width": 2}
    cursor = {"type": "line", "x0": chosen, "x1": chosen, "yref": "paper", "y0": 0, "y1": 1, "line": dotted}
    title = format_axis_title(unit.model_copy(update={"label": "Importance"}))
    yaxis = make_axis(title, rangemode="tozero", fixedrange=True)
    xaxis = _make_slider_axis(end_labels)
    return make_figure(traces, showlegend=True, xaxis=xaxis, yaxis=yaxis, shapes=[cursor], margin=_MARGIN)
