"""Checking the chosen model on a later file."""

from typing import Any

from dash import ALL, Input, Output, State, callback, html, no_update
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar.schema.description import Description
from gmooar.tabular.results.audit import Audit
from gmooar_dashboard.api import client, uploaded_bytes
from gmooar_dashboard.components import Node, card, cautions, drop_zone, hint, problem, table, waiting
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.mistakes import causes
from gmooar_dashboard.tabs import evidence
from gmooar_dashboard.tabs.cut_offs import MOVED
from gmooar_dashboard.tabs.points import spelt_weights

_NO_LIMITS = "This choice has no limits to check. To have some checked, choose the model by a limit."


def layout() -> Node:
    return card(
        "Audit it on later rows",
        drop_zone(
            "audit-file", "Audit a file", "With or without labels: its figures, its limits and what has drifted."
        ),
        html.Div(waiting("Auditing…"), id="audit-busy", hidden=True),
        read_options.layout("audit"),
        html.Div(id="audit-result", className="stack", role="status"),
    )


def _shown(name: str, found: Audit, description: Description) -> list[Node]:
    verdicts = [
        html.P(limit.verdict, className="rule") if limit.holds else problem(limit.verdict)
        for limit in found.limits
        if limit.holds is not None
    ]
    measures = [
        [
            m.label,
            m.format(found.on_test[m.key]) if m.key in found.on_test else "",
            evidence.figure(m, found, found.measures),
        ]
        for m in description.reported
        if m.key in found.measures
    ]
    drifts = [
        [
            label,
            f"{each.psi:.3f}",
            each.level if each.level == "stable" else html.Span(each.level, className="changed"),
            each.change,
        ]
        for label, each in [
            *((f"The score of {e.column}", e) for e in found.score_drift),
            *((e.column, e) for e in found.drift),
        ]
    ]
    return [
        html.P([html.Strong(name), f": {found.rows:,} rows, at the weights {spelt_weights(found.preference)}."]),
        *(verdicts if found.limits else [hint(_NO_LIMITS)]),
        *cautions(found.warnings),
        table("Audited figures", ["Measure", "On test", "In this file, 95% interval"], measures),
        *evidence.groups(found, "this file"),
        html.H3("Drift since the held-out rows"),
        html.Div(table("Drift", ["Column", "PSI", "Level", "Largest change"], drifts), className="capped"),
        hint("The population stability index is moderate from 0.1 and major from 0.25, unless chance explains it."),
    ]


@callback(
    Output("audit-result", "children"),
    Output("audit-options", "open"),
    Output("audit-file", "contents"),
    Input("audit-file", "contents"),
    Input({"audit-option": ALL}, "value"),
    State("audit-file", "filename"),
    State("explore-choice", "data"),
    State("explore-description", "data"),
    State("run-id", "data"),
    MOVED,
    running=[(Output("audit-busy", "hidden"), False, True)],
    prevent_initial_call=True,
)
def _audit(*inputs: Any) -> tuple[Any, ...]:
    contents, options, name, choice, described, run_id, moved = inputs
    if contents is None:
        raise PreventUpdate
    try:
        data, read = uploaded_bytes(contents), read_options.chosen(options)
        found = client(moved).audit(run_id, data, choice["preference"], choice.get("goal"), read)
    except ApiError as error:
        return problem(causes(error)), read_options.can_settle(error), no_update
    return _shown(name, found, Description.model_validate(described)), no_update, None
