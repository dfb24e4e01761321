"""How much each column matters, from one end of the slider to the other."""

from collections.abc import Sequence

import numpy as np

from gmooar.tabular.results.explanations import Importances
from gmooar_dashboard.figures.colours import COLOURS
from gmooar_dashboard.figures.row_trace import slider_axis
from gmooar_dashboard.figures.style import CHOICE, Figure, axis, figure, scale, text, title


def along_slider(found: Importances, task: str, count: int, stops: Sequence[float], ends: Sequence[str]) -> Figure:
    """`stops` are the second objective's weights at the slider's stops."""
    weights, unit = [preference[1] for preference in found.path], found.unit(task)
    places = np.linspace(0, 1, len(stops))
    # In an order that the slider does not change, so that each column keeps its colour.
    columns = sorted(found.tasks[task], key=lambda each: (-max(each.along), each.column))[:count]
    traces = [
        {
            "name": text(each.column),
            "x": places.tolist(),
            "y": (np.interp(stops, weights, each.along) * scale(unit)).tolist(),
            "mode": "lines",
            "line": {"color": colour, "width": 2.5},
            "hovertemplate": f"{text(each.column)}: %{{y:.3~r}}<extra></extra>",
        }
        for each, colour in zip(columns, COLOURS, strict=False)
    ]
    place = places[np.abs(np.subtract(stops, found.preference[1])).argmin()]
    dashes = {"color": CHOICE, "dash": "dot", "width": 2}
    here = {"type": "line", "x0": place, "x1": place, "yref": "paper", "y0": 0, "y1": 1, "line": dashes}
    heights = axis(title(unit.model_copy(update={"label": "Importance"})), rangemode="tozero", fixedrange=True)
    margin = {"l": 60, "r": 40, "t": 8, "b": 30}
    return figure(traces, showlegend=True, xaxis=slider_axis(ends), yaxis=heights, shapes=[here], margin=margin)
