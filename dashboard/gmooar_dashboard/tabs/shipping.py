"""Taking the chosen model of a table away."""

import json
from pathlib import PurePath
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, dcc, html, no_update
from dash.dcc.express import send_bytes
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar.spec.preference import spell
from gmooar_dashboard.api import client, run_url, uploaded_bytes
from gmooar_dashboard.components import Node, card, cautions, download_link, drop_zone, hint, problem, waiting
from gmooar_dashboard.forms import read_options


def layout() -> Node:
    links = [download_link("Export (ONNX)", id="shipping-export"), download_link("Report (HTML)", id="shipping-report")]
    return card(
        "Ship this model",
        dmc.Group(links, gap="xs"),
        hint("The export runs anywhere that ONNX does, on raw cells. The report holds the choice and its evidence."),
        drop_zone("shipping-file", "Score a file", "Drop rows here, and get them back with predictions."),
        html.Div(waiting("Scoring…"), id="shipping-busy", hidden=True),
        html.Div(id="shipping-message"),
        read_options.layout("shipping"),
        dcc.Download(id="shipping-scored"),
    )


@callback(
    Output("shipping-export", "href"),
    Output("shipping-report", "href"),
    Input("explore-asked", "data"),
    Input("shipping-export", "id"),
    State("run-id", "data"),
)
def _links(asked: dict[str, Any] | None, _: str, run_id: str) -> tuple[str, str]:
    if asked is None:
        raise PreventUpdate
    preference = spell(asked["preference"])
    goal = None if asked.get("goal") is None else json.dumps(asked["goal"])
    return run_url(run_id, "export", preference=preference), run_url(run_id, "report", preference=preference, goal=goal)


@callback(
    Output("shipping-scored", "data"),
    Output("shipping-message", "children"),
    Output("shipping-options", "open"),
    Output("shipping-file", "contents"),
    Input("shipping-file", "contents"),
    Input({"shipping-option": ALL}, "value"),
    State("shipping-file", "filename"),
    State("explore-asked", "data"),
    State("run-id", "data"),
    running=[(Output("shipping-busy", "hidden"), False, True)],
    prevent_initial_call=True,
)
def _score(contents: str | None, options: list[Any], name: str, asked: dict[str, Any], run_id: str) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    try:
        scored = client().score(run_id, asked["preference"], uploaded_bytes(contents), read_options.chosen(options))
    except ApiError as error:
        return no_update, problem(str(error)), read_options.can_settle(error), no_update
    said = [hint(f"Scored {name}."), *cautions(scored.warnings)]
    # Emptied, so that the same file can be scored again at another preference.
    return send_bytes(scored.csv, f"{PurePath(name).stem}-scored.csv"), said, no_update, None
