"""The field that takes a position on the slider, or loss weights by name."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, no_update

from gmooar.errors import InputError
from gmooar.schema import preference as preferences
from gmooar.schema.results import Summary
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, collapsible, require_click, submitted_input
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.pages.run import moves


def layout(summary: Summary) -> Node:
    """Build the field, in a collapsed section."""
    field = submitted_input(
        "explore-typed",
        label=f"Weights for {', '.join(summary.description.objective_names)}",
        description=_explain(summary),
        rightSection=dmc.Button("Apply", id="explore-apply", variant="subtle", size="compact-sm"),
        rightSectionWidth=72,
        rightSectionPointerEvents="all",
    )
    return collapsible("Type a preference", field)


def _explain(summary: Summary) -> str:
    if not summary.has_trained_weights:
        return "One number each. Only their ratios count."
    middle = summary.to_weights([1.0] * len(summary.description.objectives))
    example = ", ".join(f"{name}={preferences.format_weight(weight)}" for name, weight in middle.items())
    return f"Plain numbers are a position on the slider. For loss weights, write {example}"


@callback(
    *moves.output_move(),
    Output("explore-typed", "error"),
    Input("explore-typed", "n_submit"),
    Input("explore-apply", "n_clicks"),
    State("explore-typed", "value"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _apply(_submits: int, _clicks: int, text: str | None, run_id: str) -> tuple[Any, ...]:
    require_click()
    summary = get_client().summary(run_id)
    try:
        if text and "=" in text:
            preference, fault = summary.find_preference(preferences.parse_preference(text))
            return (no_update, no_update, fault) if fault else (moves.make_move(summary, preference), None, None)
        weights = numbers.parse_decimals(text or "", min_count=2)  # one weight is no preference, so 1,2 is two
        return moves.make_move(summary, summary.to_preference(weights)), None, None
    except numbers.ParseError as error:
        return no_update, no_update, str(error)
    except InputError as error:
        return no_update, no_update, error.cause
