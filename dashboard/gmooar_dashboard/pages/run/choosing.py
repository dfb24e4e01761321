"""The card that chooses a model by a goal: one metric to optimize, and limits on others."""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, ctx, html, no_update, set_props

from gmooar.client import ApiError
from gmooar.schema.description import Description, Metric
from gmooar.schema.goal import DEFAULT_CONFIDENCE, aim_for_best, format_percent
from gmooar.schema.results import Summary
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, aria, card, collapsible, error_alert, require_click, submitted_input
from gmooar_dashboard.figures.style import get_scale
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.pages.run import moves
from gmooar_dashboard.panels.base import CHOICE, Choice
from gmooar_dashboard.panels.registry import get_panel

_UNITS = {"percent": "%", "points": "points", "number": ""}
_RELATIONS = {"at_most": "at most", "at_least": "at least", "within": "off its best by"}
_RELATIONS_BY_DIRECTION = {
    "lower": ["at_most", "within"],
    "higher": ["at_least", "within"],
    None: ["at_least", "at_most"],
}
_CONFIDENCES = (0, 0.8, DEFAULT_CONFIDENCE, 0.95, 0.99)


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
    rows = [_build_limit(index, metric, goal) for index, metric in enumerate(metrics)]
    more_limits = html.Div(rows[objectives:], className="limits")
    confidence = dmc.Select(
        id="choosing-confidence", allowDeselect=False, **_list_confidences(summary, goal), **aria("Confidence")
    )
    buttons = [
        dmc.Button("Find it", id="choosing-find"),
        dmc.Button("Suggest one", id="choosing-knee", variant="default"),
    ]
    return card(
        "Choose by a limit",
        dmc.Select(id="choosing-aim", data=aims, value=_find_aim(metrics, goal), allowDeselect=False, **aria("Aim")),
        html.Div(rows[:objectives], className="limits"),
        collapsible(
            "More limits",
            more_limits,
            id="choosing-more",
            open=_has_limit(metrics[objectives:], goal),
            hidden=len(rows) == objectives,
        ),
        html.Div(confidence, hidden=not get_panel(description).offers_confidence),
        dmc.Group(buttons, gap="xs"),
        html.Div(id="choosing-refusal", role="status"),
        html.Div(explanation, id="choosing-result", className="stack", role="status"),
    )


def show_goal(summary: Summary, goal: Mapping[str, Any]) -> None:
    """From a callback, set every field to a `goal` that was not typed into them. An empty one clears them."""
    metrics = _list_metrics(summary.description)
    set_props("choosing-aim", {"value": _find_aim(metrics, goal)})
    set_props("choosing-confidence", _list_confidences(summary, goal))
    set_props("choosing-more", {"open": _has_limit(metrics[len(summary.description.objectives) :], goal)})
    set_props("choosing-refusal", {"children": None})
    for index, metric in enumerate(metrics):
        relation, bound = _find_limit(metric, goal)
        set_props({"relation": index}, {"value": relation})
        set_props({"bound": index}, {"value": bound, "error": None})


def _list_metrics(description: Description) -> list[Metric]:
    """List the metrics that can be optimized or limited. Each objective's headline metric comes first."""
    headlines = [objective.headline for objective in description.objectives]
    return headlines + [metric for metric in description.reported if metric not in headlines]


def _find_aim(metrics: list[Metric], goal: Mapping[str, Any]) -> str:
    optimized = (goal.get("minimize"), goal.get("maximize"))
    return str(next((index for index, metric in enumerate(metrics) if metric.key in optimized), 0))


def _has_limit(metrics: list[Metric], goal: Mapping[str, Any]) -> bool:
    return any(_find_limit(metric, goal)[1] for metric in metrics)


def _find_limit(metric: Metric, goal: Mapping[str, Any]) -> tuple[str, str]:
    """Return the values of a metric's two fields under a goal: the relation, and the bound or else a blank."""
    offered = _RELATIONS_BY_DIRECTION[metric.better]
    relation = next((each for each in offered if metric.key in goal.get(each, {})), offered[0])
    bound = goal.get(relation, {}).get(metric.key)
    return relation, "" if bound is None else f"{bound * get_scale(metric):.12g}"


def _build_limit(index: int, metric: Metric, goal: Mapping[str, Any]) -> html.Div:
    relation, bound = _find_limit(metric, goal)
    unit = _UNITS[metric.unit]
    return html.Div(
        [
            html.Span(f"with {metric.label}"),
            dmc.Select(
                id={"relation": index},
                data=[{"value": each, "label": _RELATIONS[each]} for each in _RELATIONS_BY_DIRECTION[metric.better]],
                value=relation,
                allowDeselect=False,
                **aria(f"Rule for {metric.label}"),
            ),
            submitted_input(
                {"bound": index},
                value=bound,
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


def _list_confidences(summary: Summary, goal: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `data` and the `value` of the field of the confidence."""
    chosen = goal.get("confidence", DEFAULT_CONFIDENCE if summary.certifying_rows else 0) or 0
    options = [{"value": str(each), "label": _label_confidence(each)} for each in sorted({*_CONFIDENCES, chosen})]
    return {"data": options, "value": str(chosen)}


def _parse_goal(
    metrics: list[Metric], aim: int, relations: list[str], bounds: list[str], confidence: float
) -> tuple[dict[str, Any], list[str | None]]:
    """Return the goal in the card's fields, and for each limit's field its error or None."""
    optimized = metrics[aim]
    goal: dict[str, Any] = aim_for_best(optimized)
    errors: list[str | None] = [None] * len(metrics)
    for index, (metric, relation, text) in enumerate(zip(metrics, relations, bounds, strict=True)):
        if metric is optimized or not text.strip():
            continue
        try:
            bound = numbers.parse_decimal(text.strip().removesuffix(_UNITS[metric.unit]))
            goal.setdefault(relation, {})[metric.key] = bound / get_scale(metric)
        except numbers.ParseError as error:
            errors[index] = str(error)
            continue
        # The server would refuse it too, but in fractions, where these fields are in hundredths.
        if metric.unit != "number" and not (0 <= bound < 100 or (bound == 100 and relation == "at_least")):
            errors[index] = "Type a number between 0 and 100"
    if any(relation in goal for relation in _RELATIONS):
        goal["confidence"] = confidence
    return goal, errors


@callback(
    *moves.output_move(),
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
    CHOICE,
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
    choice: Choice,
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
        move, explanation = moves.select(run_id, goal, choice["thresholds"])
    except ApiError as error:  # the present choice stays, and so does its explanation
        return no_update, no_update, error_alert(format_error(error)), errors
    if not goal:
        show_goal(get_client().summary(run_id), goal)
    return move, explanation, None, errors


# The metric that is optimized takes no limit.
clientside_callback(
    "(aim, rows) => rows.map(row => row.limit === Number(aim))",
    Output({"limit": ALL}, "hidden"),
    Input("choosing-aim", "value"),
    State({"limit": ALL}, "id"),
)
