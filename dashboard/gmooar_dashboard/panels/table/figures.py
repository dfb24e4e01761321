"""Figures whose horizontal axis is the slider, and the one of the columns' importances."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from gmooar.tabular.results.explanations import Importances
from gmooar_dashboard.figures.colours import COLOURS
from gmooar_dashboard.figures.style import (
    CHOICE,
    Figure,
    escape,
    format_axis_title,
    get_scale,
    make_axis,
    make_figure,
)

_LABEL_WIDTH = 20  # characters


def make_slider_figure(traces: list[dict[str, Any]], end_labels: Sequence[str], **layout: Any) -> Figure:
    """Make a figure whose horizontal axis runs from 0 to 1, with a label under each end.

    The labels are annotations that run inwards, since Plotly drops a tick's label that would pass the plot's edge.
    """
    lines = [textwrap.wrap(label, _LABEL_WIDTH, max_lines=3, placeholder="…") for label in end_labels]
    place = {"xref": "paper", "yref": "paper", "y": 0, "yanchor": "top", "yshift": -6, "showarrow": False}
    annotations = [
        {"text": "<br>".join(map(escape, label)), "x": x, "xanchor": side, "align": side, **place}
        for label, x, side in zip(lines, (0, 1), ("left", "right"), strict=True)
    ]
    xaxis = make_axis("", range=[-0.02, 1.02], tickvals=[0, 1], showticklabels=False, fixedrange=True)
    margin = {"l": 60, "r": 12, "t": 8, "b": 14 + 16 * max(map(len, lines))}
    return make_figure(traces, xaxis=xaxis, annotations=annotations, margin=margin, **layout)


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
    return make_slider_figure(traces, end_labels, showlegend=True, yaxis=yaxis, shapes=[cursor])
