"""The card that chooses a model by a goal: one metric to optimize, and limits on others."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, ctx, html, no_update

from gmooar.client import ApiError
from gmooar.schema import preference as preferences
from gmooar.schema.description import Description, Metric
from gmooar.schema.goal import DEFAULT_CONFIDENCE, Goal, format_percent
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, aria, card, collapsible, error_alert, require_click, warning_notes
from gmooar_dashboard.figures.style import get_scale
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.pages.run.points import outline_band
from gmooar_dashboard.panels.base import THRESHOLDS, Thresholds
from gmooar_dashboard.panels.registry import get_panel

_UNITS = {"percent": "%", "points": "points", "number": ""}
_RELATIONS = {"at_most": "at most", "at_least": "at least", "within": "off its best by"}
_RELATIONS_BY_DIRECTION = {
    "lower": ["at_most", "within"],
    "higher": ["at_least", "within"],
    None: ["at_least", "at_most"],
}
_CONFIDENCES = (0, 0.8, DEFAULT_CONFIDENCE, 0.95, 0.99)

Move = dict[str, Any]
"""For the store `explore-move`: a `preference`, and optionally the `goal` that chose it and that goal's `band`."""


def layout(summary: Summary, goal: Mapping[str, Any], explanation: Node) -> Node:
    """Build the card.

    Args:
        summary: The run's summary.
        goal: The goal that fills in the fields, as JSON. It may be empty.
        explanation: What to say about the present choice.
    """
    description = summary.description
    metrics = _list_metrics(description)
    objectives = len(description.objectives)
    aims = [{"value": str(index), "label": objective.goal} for index, objective in enumerate(description.objectives)]
    aims += [
        {"value": str(index), "label": f"{'Lowest' if metric.better == 'lower' else 'Highest'} {metric.prose_label}"}
        for index, metric in enumerate(metrics)
        if index >= objectives and metric.better
    ]
    optimized = (goal.get("minimize"), goal.get("maximize"))
    aim = next((index for index, metric in enumerate(metrics) if metric.key in optimized), 0)
    rows = [_build_limit(index, metric, goal) for index, metric in enumerate(metrics)]
    more_limits = None
    if len(rows) > objectives:
        in_use = any(metric.key in goal.get(relation, {}) for metric in metrics[objectives:] for relation in _RELATIONS)
        more_limits = collapsible("More limits", html.Div(rows[objectives:], className="limits"), open=in_use)
    buttons = [
        dmc.Button("Find it", id="choosing-find"),
        dmc.Button("Suggest one", id="choosing-knee", variant="default"),
    ]
    return card(
        "Or choose by a limit",
        dmc.Select(id="choosing-aim", data=aims, value=str(aim), allowDeselect=False, **aria("Aim")),
        html.Div(rows[:objectives], className="limits"),
        more_limits,
        _build_confidence(summary, goal),
        dmc.Group(buttons, gap="xs"),
        html.Div(id="choosing-refusal", role="status"),
        html.Div(explanation, id="choosing-result", className="stack", role="status"),
    )


def select(run_id: str, goal: dict[str, Any], thresholds: Thresholds) -> tuple[Move, list[Node]]:
    """Ask the server for the model that meets a goal.

    Args:
        run_id: The run's id.
        goal: The goal, as JSON. An empty one asks for the suggested model.
        thresholds: The decision thresholds that the user has moved.

    Returns:
        The move to that model, and the explanation of the choice.

    Raises:
        ApiError: If no model meets the goal.
    """
    client = get_client(thresholds)
    selection = client.select(run_id, **goal)
    move = {"preference": selection.point.preference, "goal": goal}
    if selection.band:
        move["band"] = outline_band(client.summary(run_id), selection.band)
    explanation = [html.P(selection.rule, className="rule")]
    if selection.guarantee:
        explanation.append(html.P(selection.guarantee, className="guarantee"))
    return move, explanation + warning_notes(selection.warnings)


def find_first_move(run: Run, summary: Summary, query: Mapping[str, str]) -> tuple[Move, list[Node]]:
    """Find the model that Explore opens at: the one in the query's `preference` and `goal`, or the suggested one.

    Args:
        run: The run, which has succeeded.
        summary: Its summary, at the moved thresholds.
        query: The query parameters of the page's address.

    Returns:
        The move to that model, and the explanation of the choice.
    """
    warnings = []
    if "preference" in query or "goal" in query:
        with suppress(ValueError, ApiError):
            return _parse_move(query, run, summary)
        warnings.append("The choice in this link cannot be read or does not fit this run, so this is another.")
    try:
        move, explanation = select(run.id, {}, summary.thresholds)
    except ApiError:  # nothing is worth suggesting, and the run's warnings say why
        return {"preference": summary.validation.points[0].preference}, warning_notes(warnings)
    return move, warning_notes(warnings) + explanation


def _parse_move(query: Mapping[str, str], run: Run, summary: Summary) -> tuple[Move, list[Node]]:
    """Parse the choice in a query. Raises ValueError or ApiError if the choice does not fit the run."""
    preference = None
    if "preference" in query:
        preference = summary.to_preference(preferences.parse_preference(query["preference"]))
    if "goal" not in query:
        return {"preference": preference}, []
    goal = Goal.model_validate_json(query["goal"]).model_dump(exclude_defaults=True)
    move, explanation = select(run.id, goal, summary.thresholds)
    if preference and math.dist(preference, move["preference"]) > 1e-9:
        warning = "The rule in this link chooses another model, so it is left out."
        return {"preference": preference}, warning_notes([warning])
    return move, explanation


def _list_metrics(description: Description) -> list[Metric]:
    """List the metrics that can be optimized or limited. Each objective's headline metric comes first."""
    headlines = [objective.headline for objective in description.objectives]
    if not get_panel(description).limits_any_metric:
        return headlines
    return headlines + [metric for metric in description.reported if metric not in headlines]


def _build_limit(index: int, metric: Metric, goal: Mapping[str, Any]) -> html.Div:
    offered = _RELATIONS_BY_DIRECTION[metric.better]
    relation = next((each for each in offered if metric.key in goal.get(each, {})), offered[0])
    limit = goal.get(relation, {}).get(metric.key)
    unit = _UNITS[metric.unit]
    return html.Div(
        [
            html.Span(f"with {metric.label}"),
            dmc.Select(
                id={"relation": index},
                data=[{"value": each, "label": _RELATIONS[each]} for each in offered],
                value=relation,
                allowDeselect=False,
                **aria(f"Rule for {metric.label}"),
            ),
            dmc.TextInput(
                id={"bound": index},
                value="" if limit is None else f"{limit * get_scale(metric):.12g}",
                placeholder="any",
                rightSection=dmc.Text(unit, size="xs"),
                rightSectionWidth=7 * len(unit) + 14,
                **aria(f"Limit on {metric.label}"),
            ),
        ],
        id={"limit": index},
        className="limit",
    )


def _label_confidence(confidence: float) -> str:
    if not confidence:
        return "Hold on the validation rows alone"
    return f"Hold on new rows, with {format_percent(confidence)} confidence"


def _build_confidence(summary: Summary, goal: Mapping[str, Any]) -> html.Div:
    chosen = goal.get("confidence", DEFAULT_CONFIDENCE if summary.certifying_rows else 0) or 0
    options = [{"value": str(each), "label": _label_confidence(each)} for each in sorted({*_CONFIDENCES, chosen})]
    field = dmc.Select(
        id="choosing-confidence", data=options, value=str(chosen), allowDeselect=False, **aria("Confidence")
    )
    return html.Div(field, hidden=not get_panel(summary.description).offers_confidence)


def _parse_goal(
    metrics: list[Metric], aim: int, relations: list[str], bounds: list[str], confidence: float
) -> tuple[dict[str, Any], list[str | None]]:
    """Return the goal in the card's fields, and for each limit's field its error or None."""
    optimized = metrics[aim]
    goal: dict[str, Any] = {"minimize" if optimized.better == "lower" else "maximize": optimized.key}
    errors: list[str | None] = [None] * len(metrics)
    for index, (metric, relation, text) in enumerate(zip(metrics, relations, bounds, strict=True)):
        if metric is optimized or not text.strip():
            continue
        try:
            bound = numbers.parse_decimal(text.strip().removesuffix(_UNITS[metric.unit]))
            goal.setdefault(relation, {})[metric.key] = bound / get_scale(metric)
        except numbers.ParseError as error:
            errors[index] = str(error)
    if any(relation in goal for relation in _RELATIONS):
        goal["confidence"] = confidence
    return goal, errors


@callback(
    Output("explore-move", "data", allow_duplicate=True),
    Output("choosing-result", "children", allow_duplicate=True),
    Output("choosing-refusal", "children"),
    Output({"bound": ALL}, "error"),
    Input("choosing-find", "n_clicks"),
    Input("choosing-knee", "n_clicks"),
    Input({"bound": ALL}, "n_submit"),
    State("choosing-aim", "value"),
    State({"relation": ALL}, "value"),
    State({"bound": ALL}, "value"),
    State("choosing-confidence", "value"),
    State("explore-description", "data"),
    State("run-id", "data"),
    THRESHOLDS,
    prevent_initial_call=True,
)
def _choose(
    _finds: int,
    _suggestions: int,
    _submits: list[int],
    aim: str,
    relations: list[str],
    bounds: list[str],
    confidence: str,
    description_json: dict[str, Any],
    run_id: str,
    thresholds: Thresholds,
) -> tuple[Any, ...]:
    require_click()
    metrics = _list_metrics(Description.model_validate(description_json))
    goal: dict[str, Any] = {}
    errors: list[str | None] = [None] * len(metrics)
    if ctx.triggered_id != "choosing-knee":
        goal, errors = _parse_goal(metrics, int(aim), relations, bounds, float(confidence))
    if any(errors):
        return no_update, no_update, None, errors
    try:
        move, explanation = select(run_id, goal, thresholds)
    except ApiError as error:  # the present choice stays, and so does its explanation
        return no_update, no_update, error_alert(format_error(error)), errors
    return move, explanation, None, errors


# The metric that is optimized takes no limit.
clientside_callback(
    "(aim, rows) => rows.map(row => row.limit === Number(aim))",
    Output({"limit": ALL}, "hidden"),
    Input("choosing-aim", "value"),
    State({"limit": ALL}, "id"),
)
