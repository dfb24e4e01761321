"""The end of the New run page: what to know before training, and the bar with Train, which stays in view.

The form is checked whenever typing pauses, so a mistake shows when it is made and goes when it is fixed. An unanswered
question counts as one only once Train has been pressed.
"""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, clientside_callback, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar.schema.service import Checked
from gmooar_dashboard.api import get_client, make_idempotency_key
from gmooar_dashboard.components import Node, card, format_count, require_click, warning_notes
from gmooar_dashboard.forms.answers import make_key
from gmooar_dashboard.forms.checking import Verdict, check_form
from gmooar_dashboard.forms.fields import ALL_FIELDS, get_path
from gmooar_dashboard.forms.mistakes import Mistake
from gmooar_dashboard.forms.run_form import Field, RunForm
from gmooar_dashboard.forms.upload import format_name

_FORM = {
    "ids": State(ALL_FIELDS, "id"),
    "values": State(ALL_FIELDS, "value"),
    "labels": State(ALL_FIELDS, "label"),
    "dataset_id": State("dataset-id", "data"),
}


def build_advice_slot() -> html.Div:
    """Build the place for what to know before training."""
    return html.Div(id="new-advice")


def build_bar() -> list[Node]:
    """Build the bar, with the stores of its callbacks."""
    bar = [html.Div(id="new-state", role="status"), dmc.Button("Train", id="new-submit", size="md")]
    return [
        html.Div(bar, className="action-bar"),
        dcc.Store(id="new-paused"),
        dcc.Store(id="new-refusals", data=0),
        dcc.Store(id="new-mistakes"),
        dcc.Location(id="new-go", refresh="callback-nav"),
    ]


def _read_form(
    ids: list[dict[str, Any]], values: list[Any], labels: list[str | None], dataset_id: str | None
) -> RunForm:
    fields = {
        get_path(each): Field(value, each["holds"], label)
        for each, value, label in zip(ids, values, labels, strict=True)
    }
    if not fields["problem", "kind"].value:  # there is neither a file nor an example yet
        raise PreventUpdate
    return RunForm(fields, get_client().dataset(dataset_id) if dataset_id else None)


def _list_warnings(runs: Sequence[Checked]) -> list[str]:
    return list(dict.fromkeys(warning for run in runs for warning in run.warnings))


def _build_advice(form: RunForm, runs: Sequence[Checked]) -> Node:
    """Build the card with the groups that will be compared, and the warnings."""
    parts: list[Node] = []
    for objective, sizes in (runs[0].groups if runs else {}).items():
        items = [html.Li([html.Strong(group), f": {format_count(rows, 'row')}"]) for group, rows in sizes.items()]
        parts += [html.H3(f"The {len(sizes)} groups of {objective}"), html.Ul(items, className="groups")]
    parts += warning_notes(map(form.reword, _list_warnings(runs)))
    return card("Before you train", *parts) if parts else None


def _list_labels(form: RunForm, mistakes: Sequence[Mistake]) -> str:
    labels = (form.fields[path].label for mistake in mistakes for path in mistake.paths)
    return " · ".join(dict.fromkeys(filter(None, labels)))


def _build_state(form: RunForm, verdict: Verdict, shown: Sequence[Mistake]) -> list[Node]:
    """Name what will be trained, and say what stands in the way."""
    if shown:
        whole_form = " ".join(mistake.message for mistake in shown if not mistake.paths)
        text = f"{format_count(len(shown), 'thing')} to fix: {whole_form} {_list_labels(form, shown)}"
        state = html.P(text.strip(), role="alert")
    elif verdict.mistakes:
        state = html.P(f"Next: {_list_labels(form, verdict.mistakes[:1])}")
    else:
        text = f"This queues {format_count(len(verdict.runs), 'run')}. " if form.sweep else "Ready to train. "
        warnings = len(_list_warnings(verdict.runs))
        link = html.Button(f"See {format_count(warnings, 'warning')}", className="to-advice") if warnings else None
        state = html.P([text, link])
    return [html.Strong(format_name(form.dataset)) if form.dataset else None, state]


@callback(
    output=[Output("new-mistakes", "data"), Output("new-state", "children"), Output("new-advice", "children")],
    inputs={"_paused": Input("new-paused", "data"), "refusals": Input("new-refusals", "data"), "given": _FORM},
    prevent_initial_call=True,
)
def _check(_paused: Any, refusals: int, given: dict[str, Any]) -> tuple[Any, ...]:
    form = _read_form(**given)
    verdict = check_form(form, get_client())
    shown = [mistake for mistake in verdict.mistakes if refusals or not mistake.is_omission]
    messages = {make_key(*path): mistake.message for mistake in shown for path in mistake.paths}
    mistakes = {"messages": messages, "refusals": refusals}
    return mistakes, _build_state(form, verdict, shown), _build_advice(form, verdict.runs)


def _queue(form: RunForm, visit: str) -> str:
    """Queue the form's run or sweep, and return the URL of its page."""
    if form.sweep:
        sweep = get_client().sweep(form.sweep, make_idempotency_key(visit, form.sweep))
        return f"/compare?sweep={sweep.id}"
    run = get_client().submit(form.spec, make_idempotency_key(visit, form.spec))
    return f"/runs/{run.id}"


@callback(
    output=[Output("new-go", "href"), Output("new-refusals", "data")],
    inputs={"clicks": Input("new-submit", "n_clicks"), "visit": State("visit", "data"), "given": _FORM},
    running=[(Output("new-submit", "loading"), True, False)],
    prevent_initial_call=True,
)
def _submit(clicks: int, visit: str, given: dict[str, Any]) -> tuple[Any, Any]:
    """Queue the run, or else count a refusal, which has the form checked."""
    require_click()
    form = _read_form(**given)
    if form.mistakes:
        return no_update, clicks
    try:
        return _queue(form, visit), no_update
    except ApiError as error:
        if error.status != 422:
            raise
        return no_update, clicks


clientside_callback("() => gmooar.awaitPause()", Output("new-paused", "data"), Input("new-answers", "data"))
clientside_callback(
    "(...given) => gmooar.showMistakes(...given)",
    Output(ALL_FIELDS, "error"),
    Input("new-mistakes", "data"),
    State(ALL_FIELDS, "id"),
    State(ALL_FIELDS, "error"),
    prevent_initial_call=True,
)
