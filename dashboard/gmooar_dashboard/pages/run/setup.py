"""What assets/explore.js draws the slider, the figures and the fronts from. It changes when a threshold is moved."""

from collections.abc import Sequence
from typing import Any

from gmooar.schema.description import Description
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.components import Node, collapsible
from gmooar_dashboard.figures.front import CHALLENGERS, point_to_better
from gmooar_dashboard.pages.run.points import find_slider_stops, has_trade_off, place_ends, serialize_point
from gmooar_dashboard.panels.base import Slider
from gmooar_dashboard.panels.registry import get_panel

_NO_TRADE_OFF = (
    "This run found no trade-off: one of its models is about its best at both objectives, so the figures need not "
    "follow the slider's labels. If you expected one, train for longer."
)


def make_setup(run: Run, summary: Summary) -> dict[str, Any]:
    """Make the setup of a run, from its summary at the thresholds in force."""
    description = summary.description
    panel = get_panel(description)
    ends = get_panel(description, run).find_ends(run, summary)
    curve, labels = place_ends(summary, find_slider_stops(summary), ends)
    stops = summary.curve if panel.slides_over_beaten else curve
    slider: Slider = {
        "names": description.objective_names,
        "labels": labels,
        "stops": [point.preference for point in stops] if len(labels) == 2 else [],
        "thresholds": summary.trained_thresholds | summary.thresholds,
    }
    # Where no other preference is scored, every stored point is needed, since the nearest stands for the choice.
    scores = panel.scores_any_preference and not run.spec.cannot_predict
    # The curve comes last, since only its copy of a solution knows which piece that lies on.
    stored = [*summary.validation.points, *ends.values(), *(curve if scores else summary.curve)]
    points = {tuple(point.preference): point for point in stored}
    index = {preference: number for number, preference in enumerate(points)}
    return {
        "slider": slider,
        "thresholds": summary.thresholds,
        "scores": scores,
        "tradesOff": has_trade_off(summary),
        "hasData": description.has_data,
        "hasWeights": summary.has_trained_weights,
        "figures": _list_figures(description),
        "axes": [objective.plotted.label for objective in description.objectives],
        "direction": description.direction,
        "arrow": point_to_better([objective.plotted for objective in description.objectives]),
        "ends": {str(objective): point.preference for objective, point in ends.items()},
        "truth": description.true_front,
        "points": [serialize_point(description, point) for point in points.values()],
        # These three are indices of the points.
        "curve": [index[tuple(point.preference)] for point in curve],
        "stops": [index[tuple(point.preference)] for point in stops],
        "solutions": [index[tuple(point.preference)] for point in summary.validation.points],
        "region": [serialize_point(description, point) for point in summary.region],
        "challengers": {
            role: serialize_point(description, challenger.validation) | {"name": challenger.name}
            for role, challenger in zip(CHALLENGERS, summary.challengers, strict=False)
        },
    }


def _list_figures(description: Description) -> list[dict[str, Any]]:
    """List the metrics that can stand beside the slider, with each objective's headline first."""
    headlines = [objective.headline for objective in description.objectives]
    shown = get_panel(description).list_figures(description)
    return [
        {"key": metric.key, "label": metric.label, "headline": metric in headlines, "always": metric in shown}
        for metric in sorted(description.reported, key=lambda metric: metric not in headlines)
    ]


def build_notes(summary: Summary, more: Sequence[str] = ()) -> list[Node]:
    """Build the warnings about the whole run, after some `more`. A phone shows one line of each until it is pressed."""
    texts = [*more, *summary.notes] if has_trade_off(summary) else [*more, _NO_TRADE_OFF, *summary.notes]
    return [collapsible(text, className="caution note") for text in texts]
