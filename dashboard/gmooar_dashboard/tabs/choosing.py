"""Choosing a model by a limit."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, ctx, html, no_update

from gmooar.client import ApiError
from gmooar.schema import preference as preferences
from gmooar.schema.description import Description, Metric
from gmooar.schema.goal import Goal, percent
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, aria, card, cautions, clicked, folded, problem
from gmooar_dashboard.figures.style import scale
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.mistakes import causes
from gmooar_dashboard.tabs.cut_offs import MOVED, Moved
from gmooar_dashboard.tabs.points import band

_UNITS = {"percent": "%", "points": "points", "number": ""}
_RELATIONS = {"at_most": "at most", "at_least": "at least", "within": "off its best by"}
_USUAL_CONFIDENCE = 0.9
_CONFIDENCES = (0, 0.8, _USUAL_CONFIDENCE, 0.95, 0.99)
_NO_PROMISE = "Hold on the validation rows alone"

Move = dict[str, Any]


def _measures(description: Description) -> list[Metric]:
    """Each objective's headline, and then a table's or a language model's other figures."""
    headlines = [objective.headline for objective in description.objectives]
    return headlines + [
        metric
        for metric in description.reported
        if metric not in headlines and description.inputs in ("rows", "prompts")
    ]


def _limit(index: int, metric: Metric, goal: Mapping[str, Any]) -> html.Div:
    offered = {"lower": ["at_most", "within"], "higher": ["at_least", "within"], None: ["at_least", "at_most"]}[
        metric.better
    ]
    relations = [{"value": each, "label": _RELATIONS[each]} for each in offered]
    unit, relation = (
        _UNITS[metric.unit],
        next((each for each in offered if metric.key in goal.get(each, {})), offered[0]),
    )
    limit = goal.get(relation, {}).get(metric.key)
    return html.Div(
        [
            html.Span(f"with {metric.label}"),
            dmc.Select(
                id={"relation": index},
                data=relations,
                value=relation,
                allowDeselect=False,
                **aria(f"Rule for {metric.label}"),
            ),
            dmc.TextInput(
                id={"bound": index},
                value="" if limit is None else f"{limit * scale(metric):.12g}",
                placeholder="any",
                rightSection=dmc.Text(unit, size="xs"),
                rightSectionWidth=7 * len(unit) + 14,
                **aria(f"Limit on {metric.label}"),
            ),
        ],
        id={"limit": index},
        className="limit",
    )


def _confidence(summary: Summary, goal: Mapping[str, Any]) -> html.Div:
    limited = any(goal.get(relation) for relation in _RELATIONS)
    chosen = goal.get("confidence", 0 if limited or not summary.certifying_rows else _USUAL_CONFIDENCE)
    options = [
        {"value": str(each), "label": f"Hold on new rows, with {percent(each)} confidence" if each else _NO_PROMISE}
        for each in sorted({*_CONFIDENCES, chosen})
    ]
    select = dmc.Select(
        id="choosing-confidence", data=options, value=str(chosen), allowDeselect=False, **aria("Confidence")
    )
    return html.Div(select, hidden=summary.description.inputs != "rows")


def layout(summary: Summary, goal: Mapping[str, Any], rule: Node) -> Node:
    description = summary.description
    metrics, count = _measures(description), len(description.objectives)
    aim = next((i for i, metric in enumerate(metrics) if metric.key in (goal.get("minimize"), goal.get("maximize"))), 0)
    aims = [{"value": str(index), "label": objective.goal} for index, objective in enumerate(description.objectives)]
    aims += [
        {"value": str(index), "label": f"{'Lowest' if metric.better == 'lower' else 'Highest'} {metric.in_prose}"}
        for index, metric in enumerate(metrics)
        if index >= count and metric.better
    ]
    rows = [_limit(index, metric, goal) for index, metric in enumerate(metrics)]
    limited = any(metric.key in goal.get(relation, {}) for metric in metrics[count:] for relation in _RELATIONS)
    buttons = [
        dmc.Button("Find it", id="choosing-find"),
        dmc.Button("Suggest one", id="choosing-knee", variant="default"),
    ]
    return card(
        "Or choose by a limit",
        dmc.Select(id="choosing-aim", data=aims, value=str(aim), allowDeselect=False, **aria("Aim")),
        html.Div(rows[:count], className="limits"),
        folded("More limits", html.Div(rows[count:], className="limits"), open=limited) if rows[count:] else None,
        _confidence(summary, goal),
        dmc.Group(buttons, gap="xs"),
        html.Div(id="choosing-refusal", role="status"),
        html.Div(rule, id="choosing-result", className="stack", role="status"),
    )


def chosen(run_id: str, goal: dict[str, Any], moved: Moved) -> tuple[Move, list[Node]]:
    """The move to the goal's model, and what to say about it."""
    selection = client(moved).select(run_id, **goal)
    move = {"preference": selection.point.preference, "goal": goal}
    if selection.band:
        move["band"] = band(client(moved).summary(run_id), selection.band)
    promise = [html.P(selection.guarantee, className="guarantee")] if selection.guarantee else []
    return move, [html.P(selection.rule, className="rule"), *promise, *cautions(selection.warnings)]


def _move_in(query: Mapping[str, str], run: Run, moved: Moved) -> tuple[Move, list[Node]]:
    """The choice that an address holds. Raises ValueError or ApiError if it holds none of this run's."""
    weights = None
    if "preference" in query:
        weights = preferences.normalised(preferences.parse(query["preference"]), run.objective_names)
    if "goal" not in query:
        return {"preference": weights}, []
    move, rule = chosen(run.id, Goal.model_validate_json(query["goal"]).model_dump(exclude_defaults=True), moved)
    if weights and math.dist(weights, move["preference"]) > 1e-9:
        return {"preference": weights}, cautions(["The rule in this link chooses another model, so it is left out."])
    return move, rule


def first_move(run: Run, summary: Summary, query: Mapping[str, str]) -> tuple[Move, list[Node]]:
    """The choice in the address, or else the suggested one."""
    notes = []
    if query.keys() & {"preference", "goal"}:
        with suppress(ValueError, ApiError):
            return _move_in(query, run, summary.thresholds)
        notes = cautions(["The choice in this link cannot be read or does not fit this run, so this is another."])
    try:
        move, rule = chosen(run.id, {}, summary.thresholds)
    except ApiError:  # nothing is worth suggesting, and the run's warnings say why
        move, rule = {"preference": summary.validation.points[0].preference}, []
    return move, [*notes, *rule]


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
    MOVED,
    prevent_initial_call=True,
)
def _choose(*inputs: Any) -> tuple[Any, ...]:
    clicked()
    aim, relations, bounds, confidence, described, run_id, moved = inputs[3:]
    metrics = _measures(Description.model_validate(described))
    goal: dict[str, Any] = {}
    errors: list[str | None] = [None] * len(metrics)
    if ctx.triggered_id != "choosing-knee":
        aimed = metrics[int(aim)]
        goal["minimize" if aimed.better == "lower" else "maximize"] = aimed.key
        for index, (metric, relation, text) in enumerate(zip(metrics, relations, bounds, strict=True)):
            if metric is not aimed and text.strip():
                try:
                    bound = numbers.decimal(text.strip().removesuffix(_UNITS[metric.unit]))
                    goal.setdefault(relation, {})[metric.key] = bound / scale(metric)
                except numbers.UnreadableError as error:
                    errors[index] = str(error)
        if float(confidence) and goal.keys() & set(_RELATIONS):
            goal["confidence"] = float(confidence)
    try:
        return *((no_update, no_update) if any(errors) else chosen(run_id, goal, moved)), None, errors
    except ApiError as error:  # the present choice stays, and so does its rule
        return no_update, no_update, problem(causes(error)), errors


clientside_callback(
    "(aim, rows) => rows.map(row => row.limit === Number(aim))",
    Output({"limit": ALL}, "hidden"),
    Input("choosing-aim", "value"),
    State({"limit": ALL}, "id"),
)
