"""The plot of one row's prediction from one end of each slider to the other."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gmooar.schema.results import Matrix
from gmooar.tabular.objective_specs.base import TaskSpec
from gmooar_dashboard.figures.style import CARD, CHOICE, FAINT, FRONT, SERIES, Figure, escape, make_axis
from gmooar_dashboard.panels.base import Query
from gmooar_dashboard.panels.table.figures import make_slider_figure

_STEPS = 20
_MOST_LINES = len(SERIES)
_HOVER = "%{y}<extra></extra>"


@dataclass(frozen=True)
class Paths:
    """The preferences at which a row is predicted.

    Attributes:
        chosen: The chosen preference.
        along: By slider, the preferences at its equally spaced stops.
        positions: Where the chosen preference lies on each slider, from 0 to 1.
        end_labels: The names of the sliders' two ends.
    """

    chosen: list[float]
    along: dict[str, Matrix]
    positions: list[float]
    end_labels: Sequence[str]

    @property
    def preferences(self) -> Matrix:
        """The chosen preference, and then those along each slider."""
        return [self.chosen, *itertools.chain(*self.along.values())]


def trace_sliders(query: Query) -> Paths:
    """List the preferences along each slider that passes through the choice."""
    preference, slider = query["preference"], query["slider"]
    if len(preference) == 2:
        stops = slider["stops"]
        nearest = min(range(len(stops)), key=lambda index: math.dist(stops[index], preference))
        return Paths(preference, {"": stops}, [nearest / max(len(stops) - 1, 1)], slider["labels"])
    along = {
        f"Weight on {name}": [_set_weight(preference, index, step / _STEPS) for step in range(_STEPS + 1)]
        for index, name in enumerate(slider["names"][:_MOST_LINES])
    }
    return Paths(preference, along, preference[:_MOST_LINES], ("No weight", "All of it"))


def plot(task: TaskSpec, paths: Paths, predictions: Sequence[Mapping[str, Any]], threshold: float | None) -> Figure:
    """Plot a row's predictions: a line for each slider or, with one slider and over two classes, for each class.

    Args:
        task: The task that they are of.
        paths: Where the row was predicted.
        predictions: The task's prediction at each of `paths.preferences`.
        threshold: The task's decision threshold. It decides only between two classes, so it is drawn only for those.
    """
    values, measure, is_share = task.trace(predictions)
    has_many_classes = "scores" in predictions[0]
    if has_many_classes and len(paths.along) == 1:
        measure = "Score (the highest wins)"
        traces = _make_class_lines(predictions)
    else:
        remaining = iter(values[1:])
        lines = {name: list(itertools.islice(remaining, len(path))) for name, path in paths.along.items()}
        colours = SERIES if len(lines) > 1 else [FRONT]
        traces = [_make_line(name, lines[name], colour) for name, colour in zip(lines, colours, strict=False)]
    marker = {
        "meta": "choice",
        "x": paths.positions,
        "y": [values[0]] * len(paths.positions),
        "mode": "markers",
        "marker": {"color": CHOICE, "size": 14, "line": {"color": CARD, "width": 1.5}},
        "showlegend": False,
        "cliponaxis": False,
        "hovertemplate": _HOVER,
    }
    yaxis = make_axis(escape(measure), hoverformat=".3~r", fixedrange=True)
    if is_share:
        yaxis |= {"range": [0, 1], "tickformat": ".0%", "hoverformat": ".1%"}
    shapes = [_make_threshold_line(threshold)] if threshold is not None and not has_many_classes else []
    layout = {"showlegend": len(traces) > 1, "yaxis": yaxis, "shapes": shapes}
    return make_slider_figure([*traces, marker], paths.end_labels, **layout)


def _set_weight(preference: list[float], objective: int, weight: float) -> list[float]:
    """Set one weight as its slider would: the other weights keep their proportions."""
    others = [0 if index == objective else value + 1e-12 for index, value in enumerate(preference)]
    return [weight if index == objective else (1 - weight) * value / sum(others) for index, value in enumerate(others)]


def _make_line(name: str, values: list[float], colour: str) -> dict[str, Any]:
    return {
        "name": escape(name),
        "x": [index / max(len(values) - 1, 1) for index in range(len(values))],
        "y": values,
        "mode": "lines" if len(values) > 1 else "markers",
        "line": {"color": colour, "width": 2.5},
        "cliponaxis": False,
        "hovertemplate": _HOVER,
    }


def _make_class_lines(predictions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Make a line for each class or, of many, for those that are predicted somewhere or come nearest to that."""
    predicted = {prediction["label"] for prediction in predictions}
    lines = {label: [each["scores"][label] for each in predictions[1:]] for label in predictions[0]["scores"]}
    leading = sorted(lines, key=lambda label: (label in predicted, max(lines[label])), reverse=True)[:_MOST_LINES]
    return [_make_line(label, lines[label], colour) for label, colour in zip(sorted(leading), SERIES, strict=False)]


def _make_threshold_line(threshold: float) -> dict[str, Any]:
    line = {"color": FAINT, "dash": "dot", "width": 1}
    label = {"text": "threshold", "textposition": "start", "font": {"size": 11}}
    return {"type": "line", "x0": 0, "x1": 1, "y0": threshold, "y1": threshold, "line": line, "label": label}
