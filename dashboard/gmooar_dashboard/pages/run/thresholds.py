"""The fields that move a decision's threshold after training, which the page calls its cut-off.

Every figure changes with a threshold, so the whole Explore tab is built again, from a new query in `run-query`.
"""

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
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, collapsible, error_alert, hint, require_click, warning_notes
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.panels.base import Thresholds

_THRESHOLDS_ADAPTER = TypeAdapter(Thresholds)


def fetch_summary(run: Run, query: Mapping[str, str]) -> tuple[Summary, list[Node]]:
    """Fetch a run's summary at the thresholds in the query's `threshold`.

    Returns:
        The summary, and a warning if those thresholds do not fit the run and were left out.
    """
    try:
        thresholds = _THRESHOLDS_ADAPTER.validate_json(query.get("threshold", "{}"))
        return get_client(thresholds).summary(run.id), []
    except (ValueError, ApiError):
        warnings = warning_notes(["The cut-off in this link does not fit this run, so it is left out."])
        return get_client().summary(run.id), warnings


def layout(summary: Summary) -> Node:
    """Build a field for each threshold that can be moved, or return None if there is none."""
    if not summary.trained_thresholds:
        return None
    fields = [
        dmc.TextInput(
            id={"cut-off": name},
            label=f"Cut-off of {name}" if len(summary.trained_thresholds) > 1 else "Cut-off",
            value=str(summary.thresholds.get(name, trained)),  # in full, so that a field left alone moves nothing
            placeholder=f"{trained:g}",
            description=f"It was trained for {trained:g}.",
            inputWrapperOrder=["label", "input", "description"],
        )
        for name, trained in summary.trained_thresholds.items()
    ]
    return collapsible(
        "Move the cut-off",
        html.Div(fields, className="fields"),
        hint("The good outcome is given above this score. The figures, bounds, export and report all follow."),
        dmc.Group(dmc.Button("Move it", id="cut-offs-apply", variant="default", size="xs")),
        html.Div(id="cut-offs-refusal", role="status"),
        open=bool(summary.thresholds),
    )


def make_query(thresholds: Thresholds, choice: Mapping[str, Any], axes: Mapping[str, Any] | None) -> dict[str, str]:
    """Make the query that shows Explore at other thresholds.

    Args:
        thresholds: The new thresholds.
        choice: The `preference`, which stays, unless there is a `goal`, which then chooses again.
        axes: The data of the store `axes-view`.
    """
    query = {"threshold": json.dumps(thresholds), "axes": json.dumps(axes["keys"] if axes else None)}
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
def _apply_thresholds(
    _clicks: int,
    _submits: list[int],
    texts: list[str],
    ids: list[dict[str, str]],
    choice: dict[str, Any],
    axes: dict[str, Any] | None,
    run_id: str,
) -> tuple[Any, Node]:
    require_click()
    typed = {field["cut-off"]: text for field, text in zip(ids, texts, strict=True) if text.strip()}
    try:
        thresholds = {name: numbers.parse_decimal(text) for name, text in typed.items()}
        summary = get_client(thresholds).summary(run_id)
    except numbers.ParseError as error:
        return no_update, error_alert(str(error))
    except ApiError as error:
        return no_update, error_alert(format_error(error))
    return make_query(summary.thresholds, choice, axes), None


clientside_callback(
    "moved => { gmooar.remember({ threshold: Object.keys(moved).length ? moved : null }); return true; }",
    Output("explore-front", "data-cut"),  # without an output, Dash makes no first call
    Input("explore-cut-offs", "data"),
)
