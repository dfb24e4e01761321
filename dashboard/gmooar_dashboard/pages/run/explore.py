"""The Explore tab: the front, the preference, and the figures at it. The kind's panel adds the rest.

assets/explore.js owns the choice: `{preference, goal}`, where `goal` is what selected the preference, if anything.
Callbacks move it through the store `explore-move`. The script asks for the figures through `explore-asked`, one request
at a time, and learns from `explore-reply` that they have come. `panels/base.py` lists the stores that panels follow.
"""

import math
import operator
import uuid
from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, clientside_callback, dcc, html, no_update

from gmooar.errors import InputError
from gmooar.schema import preference as preferences
from gmooar.schema.description import Description
from gmooar.schema.goal import Goal
from gmooar.schema.results import Matrix, Point, Split, Summary
from gmooar.schema.service import Run
from gmooar_dashboard import address
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import (
    Node,
    card,
    collapsible,
    follows,
    format_preference,
    hint,
    require_click,
    warning_notes,
)
from gmooar_dashboard.figures.front import CHALLENGERS, make_views
from gmooar_dashboard.figures.style import escape
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.pages.run import axes, choosing, pins, thresholds
from gmooar_dashboard.pages.run.points import find_slider_stops, has_trade_off, place_ends, serialize_point
from gmooar_dashboard.pages.run.training import build_losses_switch
from gmooar_dashboard.panels.base import THRESHOLDS, Context, Evaluation, Layout, Query, Thresholds
from gmooar_dashboard.panels.registry import get_panel

_SPLITS = ("validation", "test")
_NO_TRADE_OFF = (
    "This run found no trade-off: one of its models is about its best at both objectives, so the figures need not "
    "follow the slider's labels. If you expected one, train for longer."
)


def layout(run: Run, query: Mapping[str, str]) -> html.Div:
    """Build the tab.

    Args:
        run: A run that has succeeded.
        query: The state to open at: `preference`, `goal`, `threshold`, `axes`, `losses` and `split`, all optional.
    """
    summary, link_warnings = thresholds.fetch_summary(run, query)
    description = summary.description
    trades_off = has_trade_off(summary)
    move, explanation = choosing.find_first_move(run, summary, query)
    setup = _make_setup(
        summary, trades_off, {} if run.cannot_predict else get_panel(description).find_ends(run, summary)
    )
    panel = _build_panel(run, summary, query)

    front = _build_front(description, query, trades_off)
    if panel.above_front is not None:
        front = html.Div([panel.above_front, front], className="stack")
    side = [
        _build_controls(run, summary, trades_off),
        card(None, html.Div(id="explore-figures", className="stack", role="status"), **follows("explore-choice")),
        choosing.layout(summary, move.get("goal") or {}, explanation),
    ]
    top = html.Div([front, html.Div(side, className="stack")], className="columns")
    stores = [
        dcc.Store(id="explore-setup", data=setup),
        dcc.Store(id="explore-description", data=description.model_dump(exclude={"true_front"})),
        dcc.Store(id="explore-runs-here", data=not run.cannot_predict),
        dcc.Store(id="explore-move", data=move),
        dcc.Store(id="explore-solutions", data=[solution["plotted"] for solution in setup["solutions"]]),
        dcc.Store(id="explore-choice"),
        dcc.Store(id="explore-asked"),
        dcc.Store(id="explore-reply"),
        dcc.Store(id="explore-settled"),
        dcc.Store(id="explore-cut-offs", data=summary.thresholds),
    ]
    children = [*link_warnings, *warning_notes(summary.notes), top, *panel.below, *stores]
    # Under a new id, or building it at other thresholds would keep the old elements with their plots and controls.
    return html.Div(children, id=f"explore-{uuid.uuid4()}", className="stack")


def _make_setup(summary: Summary, trades_off: bool, ends: Mapping[int, Point]) -> dict[str, Any]:
    """Make the figures and points from which assets/explore.js draws the front and the slider, with its `ends`."""
    description = summary.description
    stops, goals = place_ends(summary, find_slider_stops(summary), ends)
    challengers = dict(zip(CHALLENGERS, summary.challengers, strict=False))
    legend = {role: challenger.name for role, challenger in challengers.items()}
    roles = ["faded", "solutions", *challengers, "pins", "choice"]
    if trades_off:
        roles.insert(0, "curve")
    has_band = bool(summary.certifying_rows) and len(description.objectives) == 2
    setup: dict[str, Any] = {
        "views": make_views(description, ["band", *roles] if has_band else roles, bool(summary.region), legend),
        "roles": ["region", *roles] if summary.region else roles,  # of a figure in axes that the user chooses
        "legend": legend,
        "challengers": {
            role: serialize_point(description, challenger.validation) | {"name": challenger.name}
            for role, challenger in challengers.items()
        },
        "region": [serialize_point(description, point) for point in summary.region],
        "names": description.objective_names,
        "goals": goals,
        "ends": {str(index): point.preference for index, point in ends.items()},
        "thresholds": summary.trained_thresholds | summary.thresholds,
        "truth": description.true_front,
        "curve": [serialize_point(description, point) for point in stops],
        "solutions": [serialize_point(description, point) for point in summary.validation.points],
    }
    if summary.has_trained_weights:
        setup["weights"] = [_describe_weights(point) for point in summary.curve]
    if get_panel(description).slides_over_dominated:
        setup["stops"] = [serialize_point(description, point) for point in summary.curve]
    return setup


def _describe_weights(point: Point) -> dict[str, Any]:
    """Return a point's loss weights as text for the page, and as a label for the plot."""
    text = f"Loss weights: {preferences.format_weights(point.weights)}"
    return {"preference": point.preference, "text": text, "label": escape(text)}


def _explain_typing(summary: Summary) -> str | None:
    if not summary.has_trained_weights:
        return None
    middle = summary.to_weights([1.0] * len(summary.description.objectives))
    example = ", ".join(f"{name}={preferences.format_weight(weight)}" for name, weight in middle.items())
    return f"Plain numbers are a position on the slider. For loss weights, write {example}"


def _build_front(description: Description, query: Mapping[str, str], trades_off: bool) -> Node:
    cost = ", and gaining on one costs on another" if trades_off else ""
    direction = html.Span(f"Lower is better on every axis{cost}. ", id="explore-direction")
    hints = [hint([direction, "Click a solution to go there."])]
    if len(description.objectives) > 3:
        hints.append(hint("Drag along an axis to keep only the solutions that cross there."))
    return card(
        "The front, on validation" if description.has_data else "The front",
        html.Div(id="explore-front", className="plot tall"),
        *hints,
        axes.layout(description, query),
        aside=build_losses_switch("explore-losses", description, query.get("losses") == "true"),
    )


def _build_controls(run: Run, summary: Summary, trades_off: bool) -> Node:
    typed = dmc.TextInput(
        id="explore-typed",
        label=f"Weights for {', '.join(run.objective_names)}",
        description=_explain_typing(summary),
        rightSection=dmc.Button("Apply", id="explore-apply", variant="subtle", size="compact-sm"),
        rightSectionWidth=72,
        rightSectionPointerEvents="all",
    )
    return card(
        "What matters more?",
        html.Div(id="explore-control"),
        *warning_notes([] if trades_off else [_NO_TRADE_OFF]),
        collapsible("Type a preference", typed),
        None if run.cannot_predict else thresholds.layout(summary),
    )


def _build_panel(run: Run, summary: Summary, query: Mapping[str, str]) -> Layout:
    """Build the kind's cards or, if the server cannot run the model, a card that says why."""
    split = address.parse_option(_SPLITS, query.get("split", ""))
    split_control = dmc.SegmentedControl(id="explore-split", data=list(_SPLITS), value=split, size="xs")
    predictions = html.Div(id="explore-answer", className="stack")
    if not run.cannot_predict:
        return get_panel(summary.description).build(Context(run, summary, predictions, split_control, pins.layout()))
    split_control.display = "none"
    notice = card(
        "No predictions here",
        html.P(f"This server cannot run the model. {run.cannot_predict} The figures are the nearest stored point's."),
        hint("To predict here, install the problem on the server as a plug-in, and fit it by its kind."),
        predictions,
        aside=split_control,
    )
    return Layout([notice, pins.layout(solutions_only=summary.description.has_data and summary.test is not None)])


def _build_tiles(description: Description, evaluation: Evaluation, goal: Goal) -> Node:
    """Build a tile for each quoted metric, and for any other that the goal names."""
    quoted = description.headline_metrics
    named = [metric for metric in description.reported if metric.key in goal.measures and metric not in quoted]
    validation = description.measures(evaluation.validation)
    tiles = []
    for metric in quoted + named:
        source = f"on {description.quick_rows} of validation" if description.quick_rows else "on validation"
        if evaluation.test:
            source += f"; {metric.format(description.measures(evaluation.test)[metric.key])} on test"
        value = html.Strong(metric.format(validation[metric.key]))
        tiles.append(html.Div([html.Span(metric.label), value, hint(source) if description.has_data else None]))
    return html.Div(tiles, className="tiles")


def _list_warnings(description: Description, point: Point, preference: list[float], solutions: Matrix) -> list[str]:
    warnings = []
    if math.dist(point.preference, preference) > 1e-9:
        warnings.append(f"These are the figures of the nearest stored point, at {format_preference(point.preference)}.")
    if point.constant:
        warnings.append("This model gives nearly everyone the same answer.")
    plotted = description.plotted(point)
    is_dominated = any(all(map(operator.lt, solution, plotted)) for solution in solutions)
    if is_dominated and get_panel(description).warns_if_dominated:
        warnings.append("A solution on the front beats this model on every objective.")
    return warnings


@callback(
    Output("explore-figures", "children"),
    Output("explore-answer", "children"),
    Output("explore-reply", "data"),
    Input("explore-asked", "data"),
    Input("explore-split", "value"),
    State("run-id", "data"),
    State("explore-description", "data"),
    State("explore-runs-here", "data"),
    State("explore-solutions", "data"),
    THRESHOLDS,
    prevent_initial_call=True,
)
def _evaluate(
    asked: dict[str, Any],
    split: Split,
    run_id: str,
    description_json: dict[str, Any],
    can_predict: bool,
    solutions: Matrix,
    moved_thresholds: Thresholds,
) -> tuple[Any, ...]:
    description = Description.model_validate(description_json)
    preference = asked["preference"]
    if can_predict:
        evaluation = get_panel(description).evaluate(Query(run_id, description, preference, split, moved_thresholds))
    else:
        description.quick_rows = None  # a stored point was scored on the whole split
        evaluation = Evaluation(get_client().evaluate(run_id, preference))
    point = evaluation.validation
    figures = [
        _build_tiles(description, evaluation, Goal(**asked.get("goal") or {})),
        *evaluation.remarks,
        *warning_notes(_list_warnings(description, point, preference, solutions)),
    ]
    reply = {
        "number": asked["number"],
        "point": None if description.quick_rows else serialize_point(description, point),  # a sample's is off the front
        "rows": evaluation.rows,
        "weights": _describe_weights(point),
    }
    return figures, evaluation.predictions, reply


@callback(
    Output("explore-move", "data", allow_duplicate=True),
    Output("explore-typed", "error"),
    Output("choosing-result", "children", allow_duplicate=True),
    Input("explore-typed", "n_submit"),
    Input("explore-apply", "n_clicks"),
    State("explore-typed", "value"),
    State("explore-description", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _apply_typed_preference(
    _submits: int, _clicks: int, text: str | None, description_json: dict[str, Any], run_id: str
) -> tuple[Any, ...]:
    """Move to a typed position on the slider, or to typed loss weights by name."""
    require_click()
    names = Description.model_validate(description_json).objective_names
    try:
        if text and "=" in text:
            preference, fault = get_client().summary(run_id).find_preference(preferences.parse_preference(text))
            return (no_update, fault, no_update) if fault else ({"preference": preference}, None, None)
        weights = numbers.parse_decimals(text or "", min_count=2)  # one weight is no preference, so 1,2 is two
        return {"preference": preferences.normalize_preference(weights, names)}, None, None
    except numbers.ParseError as error:
        return no_update, str(error), no_update
    except InputError as error:
        return no_update, error.cause, no_update


address.remember("split", "explore-split", default=_SPLITS[0])
address.remember("losses", "explore-losses", "checked", default=False)
# One callback each, since Dash holds a callback back for as long as any of its inputs is being worked out.
_SETUP = State("explore-setup", "data")
clientside_callback(
    "(move, setup) => { gmooar.withExplorer(setup, explorer => explorer.move(move)); return true; }",
    Output("explore-control", "data-started"),  # without an output, Dash makes no first call
    Input("explore-move", "data"),
    _SETUP,
)
clientside_callback(
    "(reply, setup) => { if (reply) gmooar.withExplorer(setup, explorer => explorer.receive(reply)); }",
    Input("explore-reply", "data"),
    _SETUP,
)
clientside_callback(
    "(losses, pins, axes, setup) => { gmooar.withExplorer(setup, explorer => explorer.setView(losses, pins, axes)); }",
    Input("explore-losses", "checked"),
    Input("pins-drawn", "data"),
    Input("axes-view", "data"),
    _SETUP,
)
