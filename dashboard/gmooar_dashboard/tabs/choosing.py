"""Choosing a model by a limit."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, ctx, html, no_update

from gmooar.client import ApiError
from gmooar.spec.description import Description, Metric
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, aria, card, cautions, clicked, problem
from gmooar_dashboard.figures.style import scale

_UNITS = {"percent": "%", "points": "points", "number": ""}


def _limit(index: int, metric: Metric) -> html.Div:
    bound = "at_most" if metric.better == "lower" else "at_least"
    relations = [{"value": bound, "label": bound.replace("_", " ")}, {"value": "within", "label": "off its best by"}]
    unit = _UNITS[metric.unit]
    return html.Div(
        [
            html.Span(f"with {metric.label}"),
            dmc.Select(
                id={"relation": index},
                data=relations,
                value=bound,
                allowDeselect=False,
                **aria(f"Rule for {metric.label}"),
            ),
            dmc.NumberInput(
                id={"bound": index},
                placeholder="any",
                rightSection=dmc.Text(unit, size="xs"),
                rightSectionWidth=8 * len(unit) + 8,
                allowedDecimalSeparators=[".", ","],
                **aria(f"Limit on {metric.label}"),
            ),
        ],
        id={"limit": index},
        className="limit",
    )


def layout(description: Description, rule: Node) -> Node:
    aims = [{"value": str(index), "label": objective.goal} for index, objective in enumerate(description.objectives)]
    buttons = [
        dmc.Button("Find it", id="choosing-find"),
        dmc.Button("Suggest one", id="choosing-knee", variant="default"),
    ]
    return card(
        "Or choose by a limit",
        dmc.Select(id="choosing-aim", data=aims, value="0", allowDeselect=False, **aria("Aim")),
        html.Div([_limit(index, o.headline) for index, o in enumerate(description.objectives)], className="limits"),
        dmc.Group(buttons, gap="xs"),
        html.Div(rule, id="choosing-result", className="stack", role="status"),
    )


def chosen(run_id: str, goal: dict[str, Any]) -> tuple[dict[str, Any], list[Node]]:
    """The move to the goal's model, and what to say about it."""
    selection = client().select(run_id, **goal)
    move = {"preference": selection.point.preference, "goal": goal}
    return move, [html.P(selection.rule, className="rule"), *cautions(selection.warnings)]


@callback(
    Output("explore-move", "data", allow_duplicate=True),
    Output("choosing-result", "children", allow_duplicate=True),
    Input("choosing-find", "n_clicks"),
    Input("choosing-knee", "n_clicks"),
    Input({"bound": ALL}, "n_submit"),
    State("choosing-aim", "value"),
    State({"relation": ALL}, "value"),
    State({"bound": ALL}, "value"),
    State("explore-description", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _choose(*inputs: Any) -> tuple[Any, Node]:
    clicked()
    aim, relations, bounds, described, run_id = inputs[3:]
    metrics = [objective.headline for objective in Description.model_validate(described).objectives]
    goal: dict[str, Any] = {}
    if ctx.triggered_id != "choosing-knee":
        aimed = metrics[int(aim)]
        goal["minimize" if aimed.better == "lower" else "maximize"] = aimed.key
        for metric, relation, bound in zip(metrics, relations, bounds, strict=True):
            if metric is not aimed and bound not in (None, "", "-", "."):
                goal.setdefault(relation, {})[metric.key] = float(bound) / scale(metric)
    try:
        return chosen(run_id, goal)
    except ApiError as error:
        return no_update, problem(str(error))


clientside_callback(
    "(aim, rows) => rows.map(row => row.limit === Number(aim))",
    Output({"limit": ALL}, "hidden"),
    Input("choosing-aim", "value"),
    State({"limit": ALL}, "id"),
)
