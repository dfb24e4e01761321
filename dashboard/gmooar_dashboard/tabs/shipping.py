"""Taking the chosen model away."""

from pathlib import PurePath
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, dcc, html, no_update
from dash.dcc.express import send_bytes
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar.spec.service import Run
from gmooar_dashboard.api import client, run_url, uploaded_bytes
from gmooar_dashboard.components import (
    Node,
    card,
    cautions,
    download_link,
    drop_zone,
    file_name,
    hint,
    problem,
    waiting,
)
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.mistakes import causes
from gmooar_dashboard.tabs.points import spelt_weights


def _link(label: str, run: Run, route: str, ending: str) -> Node:
    """assets/explore.js completes its address and its file's name with the choice."""
    parts = {"data-route": run_url(run.id, route), "data-name": f"{file_name(run.name)}-{{point}}{ending}"}
    return download_link(label, None, "", **parts)


def _links(run: Run) -> Node:
    links = [_link("Export (ONNX)", run, "export", ".onnx"), _link("Report (HTML)", run, "report", "-report.html")]
    return dmc.Group(links, gap="xs")


def of_network(run: Run) -> Node:
    said = "The export is checked against the predictions here, which can take a minute. The report holds the choice."
    return card("Ship this model", _links(run), hint(said))


def layout(run: Run) -> Node:
    return card(
        "Ship this model",
        _links(run),
        hint("The export runs anywhere that ONNX does, on raw cells. The report holds the choice and its evidence."),
        drop_zone("shipping-file", "Score a file", "Drop rows here, and get them back with predictions."),
        html.Div(waiting("Scoring…"), id="shipping-busy", hidden=True),
        html.Div(id="shipping-message"),
        read_options.layout("shipping"),
        dcc.Download(id="shipping-scored"),
    )


@callback(
    Output("shipping-scored", "data"),
    Output("shipping-message", "children"),
    Output("shipping-options", "open"),
    Output("shipping-file", "contents"),
    Input("shipping-file", "contents"),
    Input({"shipping-option": ALL}, "value"),
    State("shipping-file", "filename"),
    State("explore-choice", "data"),
    State("run-id", "data"),
    running=[(Output("shipping-busy", "hidden"), False, True)],
    prevent_initial_call=True,
)
def _score(contents: str | None, options: list[Any], name: str, choice: dict[str, Any], run_id: str) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    try:
        data, read = uploaded_bytes(contents), read_options.chosen(options)
        scored = client().score(run_id, choice["preference"], data, read, keep_format=True)
    except ApiError as error:
        return no_update, problem(causes(error)), read_options.can_settle(error), no_update
    said = [hint(f"Scored {name} at the weights {spelt_weights(choice['preference'])}."), *cautions(scored.warnings)]
    saved = f"{PurePath(name).stem}-scored-by-{file_name(client().run(run_id).name)}-{choice['label']}.csv"
    # Emptied, so that the same file can be scored again at another preference.
    return send_bytes(scored.csv, saved), said, no_update, None
