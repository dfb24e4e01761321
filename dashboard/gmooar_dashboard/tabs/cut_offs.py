"""Moving a decision's cut-off after training. Every figure changes with it, so the whole tab is drawn again."""

import json
from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, html, no_update
from pydantic import TypeAdapter

from gmooar.client import ApiError
from gmooar.schema import preference as preferences
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, cautions, clicked, folded, hint, problem
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.mistakes import causes

MOVED = State("explore-cut-offs", "data")
Moved = dict[str, float]
_MOVED = TypeAdapter(Moved)


def summary_in(run: Run, query: Mapping[str, str]) -> tuple[Summary, list[Node]]:
    """At the cut-offs that an address holds, with a word if it holds none of this run's."""
    try:
        return client(_MOVED.validate_json(query.get("threshold", "{}"))).summary(run.id), []
    except (ValueError, ApiError):
        return client().summary(run.id), cautions(
            ["The cut-off in this link does not fit this run, so it is left out."]
        )


def layout(trained: Mapping[str, float], moved: Moved) -> Node:
    if not trained:
        return None
    fields = [
        dmc.TextInput(
            id={"cut-off": name},
            label="Cut-off" + f" of {name}" * (len(trained) > 1),
            value=f"{moved.get(name, usual):g}",
            placeholder=f"{usual:g}",
            description=f"It was trained for {usual:g}.",
            inputWrapperOrder=["label", "input", "description"],
        )
        for name, usual in trained.items()
    ]
    return folded(
        "Move the cut-off",
        html.Div(fields, className="fields"),
        hint("The good outcome is given above this probability. The figures, bounds, export and report all follow."),
        dmc.Group(dmc.Button("Move it", id="cut-offs-apply", variant="default", size="xs")),
        html.Div(id="cut-offs-refusal", role="status"),
        open=bool(moved),
    )


def redrawn(moved: Moved, choice: Mapping[str, Any], axes: Mapping[str, Any] | None) -> dict[str, str]:
    """The query of the tab at other cut-offs. A goal chooses again, and else the preference stays."""
    query = {"threshold": json.dumps(moved), "axes": json.dumps(axes and axes["keys"])}
    if choice.get("goal") is None:
        return query | {"preference": preferences.format_preference(choice["preference"])}
    return query | {"goal": json.dumps(choice["goal"])}


@callback(
    Output("run-query", "data", allow_duplicate=True),
    Output("cut-offs-refusal", "children"),
    Input("cut-offs-apply", "n_clicks"),
    Input({"cut-off": ALL}, "n_submit"),
    State({"cut-off": ALL}, "value"),
    State({"cut-off": ALL}, "id"),
    State("explore-choice", "data"),
    State("axes-view", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _move(*inputs: Any) -> tuple[Any, Node]:
    clicked()
    texts, ids, choice, axes, run_id = inputs[2:]
    try:
        moved = {each["cut-off"]: numbers.decimal(text) for each, text in zip(ids, texts, strict=True) if text.strip()}
        return redrawn(client(moved).summary(run_id).thresholds, choice, axes), None
    except numbers.UnreadableError as error:
        return no_update, problem(str(error))
    except ApiError as error:
        return no_update, problem(causes(error))


clientside_callback(
    "moved => (gmooar.remember({ threshold: Object.keys(moved).length ? moved : null }), true)",
    Output("explore-front", "data-cut"),  # without an output, Dash makes no first call
    Input("explore-cut-offs", "data"),
)
