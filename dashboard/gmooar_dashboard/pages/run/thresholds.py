"""The fields that move a decision's threshold after training.

Every figure changes with a threshold, so the move brings a new setup. Nothing is built again, so what was typed stays.
"""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, html, no_update, set_props
from pydantic import TypeAdapter

from gmooar.client import ApiError
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, collapsible, error_alert, hint, require_click, submitted_input
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.pages.run import moves
from gmooar_dashboard.pages.run.setup import build_notes, make_setup
from gmooar_dashboard.panels.base import CHOICE, Choice, Thresholds

_THRESHOLDS_ADAPTER = TypeAdapter(Thresholds)


def fetch_summary(run: Run, query: Mapping[str, str]) -> tuple[Summary, list[str]]:
    """Fetch a run's summary at the thresholds in the query's `threshold`.

    Returns:
        The summary, and a warning if those thresholds do not fit the run and were left out.
    """
    try:
        thresholds = _THRESHOLDS_ADAPTER.validate_json(query.get("threshold", "{}"))
        return get_client(thresholds).summary(run.id), []
    except (ValueError, ApiError):
        return get_client().summary(run.id), ["The threshold in this link does not fit this run, so it is left out."]


def layout(summary: Summary) -> Node:
    """Build a field for each threshold that can be moved, or return None if there is none."""
    if not summary.trained_thresholds:
        return None
    fields = [
        submitted_input(
            {"threshold": name},
            label=f"Threshold of {name}" if len(summary.trained_thresholds) > 1 else "Threshold",
            value=_format_threshold(summary, name),
            placeholder=f"{trained:g}",
            description=f"It was trained for {trained:g}.",
            inputWrapperOrder=["label", "input", "description"],
        )
        for name, trained in summary.trained_thresholds.items()
    ]
    return collapsible(
        "Move the threshold",
        html.Div(fields, className="fields"),
        hint("The good outcome is given above this score. The figures, bounds, export and report all follow."),
        dmc.Group(dmc.Button("Move it", id="thresholds-apply", variant="default", size="xs")),
        html.Div(id="thresholds-refusal", role="status"),
        id="thresholds",
        open=bool(summary.thresholds),
    )


def switch_to(run_id: str, summary: Summary) -> dict[str, Any]:
    """From a callback, set the fields and the run's notes to a summary's thresholds, and return the move's `setup`."""
    setup = make_setup(get_client().run(run_id), summary)
    set_props("explore-notes", {"children": build_notes(summary)})
    set_props("thresholds", {"open": True})
    for name in summary.trained_thresholds:
        set_props({"threshold": name}, {"value": _format_threshold(summary, name)})
    return setup


def _format_threshold(summary: Summary, name: str) -> str:
    """Format a threshold in full, so that a field that is left alone moves nothing."""
    return str((summary.trained_thresholds | summary.thresholds)[name])


@callback(
    *moves.output_move(),
    Output("thresholds-refusal", "children"),
    Input("thresholds-apply", "n_clicks"),
    Input({"threshold": ALL}, "n_submit"),
    State({"threshold": ALL}, "value"),
    State({"threshold": ALL}, "id"),
    CHOICE,
    State("run-id", "data"),
    running=[(Output("thresholds-apply", "loading"), True, False)],
    prevent_initial_call=True,
)
def _apply_thresholds(
    _clicks: int, _submits: list[int], texts: list[str], ids: list[dict[str, str]], choice: Choice, run_id: str
) -> tuple[Any, ...]:
    """Move the thresholds. The preference stays, unless a goal chose it, which then chooses again."""
    require_click()
    typed = {field["threshold"]: text for field, text in zip(ids, texts, strict=True) if text.strip()}
    move: moves.Move = {"preference": choice["preference"]}
    explanation = None
    try:
        summary = get_client({name: numbers.parse_decimal(text) for name, text in typed.items()}).summary(run_id)
        if choice["goal"] is not None:
            move, explanation = moves.select(run_id, choice["goal"], summary.thresholds)
    except numbers.ParseError as error:
        return no_update, no_update, error_alert(str(error))
    except ApiError as error:
        return no_update, no_update, error_alert(format_error(error))
    return move | {"setup": switch_to(run_id, summary)}, explanation, None
