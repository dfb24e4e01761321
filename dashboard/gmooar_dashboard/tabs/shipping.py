"""Taking the chosen model away."""

from pathlib import PurePath
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, dcc, html, no_update
from dash.dcc.express import send_bytes
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar.io.datasets import Column
from gmooar.schema.service import Run
from gmooar.tabular import thresholds
from gmooar.tabular.export.example_script import export_example
from gmooar_dashboard.api import client, run_url, uploaded_bytes
from gmooar_dashboard.components import (
    Node,
    card,
    cautions,
    download_link,
    drop_zone,
    file_name,
    folded,
    hint,
    problem,
    waiting,
)
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.mistakes import causes
from gmooar_dashboard.tabs.cut_offs import MOVED, Moved
from gmooar_dashboard.tabs.points import spelt_weights


def _cut(moved: Moved) -> str:
    """For a file's name."""
    return "".join(f"-cut-{value:g}" for value in moved.values())


def _link(label: str, run: Run, route: str, ending: str, moved: Moved) -> Node:
    """assets/explore.js completes its address and its file's name with the choice."""
    address = run_url(run.id, route, **({"threshold": thresholds.spell(moved)} if moved else {}))
    parts = {"data-route": address, "data-name": f"{file_name(run.name)}-{{point}}{_cut(moved)}{ending}"}
    return download_link(label, None, "", **parts)


def _links(run: Run, moved: Moved, export: str = "Export (ONNX)", ending: str = ".onnx") -> Node:
    links = [
        _link(export, run, "export", ending, moved),
        _link("Report (HTML)", run, "report", "-report.html", moved),
    ]
    return dmc.Group(links, gap="xs")


def of_network(run: Run) -> Node:
    said = "The export is checked against the predictions here, which can take a minute. The report holds the choice."
    return card("Ship this model", _links(run, {}), hint(said))


def of_language_model(run: Run) -> Node:
    said = "An ordinary LoRA adapter for this preference, with a model card, and one for each objective."
    return card("Ship this model", _links(run, {}, "Adapter (PEFT)", "-adapter.zip"), hint(said))


def layout(run: Run, moved: Moved, inputs: list[Column]) -> Node:
    kinds = {column.name: column.kind for column in inputs}
    export = "on raw cells" if {"image", "text"}.isdisjoint(kinds.values()) else "with its encoders inside"
    rows = "a zip with images" if "image" in kinds.values() else "rows"
    return card(
        "Ship this model",
        _links(run, moved),
        hint(f"The export runs anywhere that ONNX does, {export}. The report holds the choice and its evidence."),
        folded("Run the export from Python", html.Pre(export_example(kinds), id="shipping-example")),
        drop_zone("shipping-file", "Score a file", f"Drop {rows} here, and get them back with predictions."),
        dmc.Checkbox(id="shipping-reasons", label="Add each row's four main reasons", checked=False, size="xs"),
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
    State("shipping-reasons", "checked"),
    State("run-id", "data"),
    MOVED,
    running=[(Output("shipping-busy", "hidden"), False, True)],
    prevent_initial_call=True,
)
def _score(*inputs: Any) -> tuple[Any, ...]:
    contents, options, name, choice, reasons, run_id, moved = inputs
    if contents is None:
        raise PreventUpdate
    try:
        data, read = uploaded_bytes(contents), read_options.chosen(options)
        scored = client(moved).score(run_id, choice["preference"], data, read, keep_format=True, reasons=4 * reasons)
    except ApiError as error:
        return no_update, problem(causes(error)), read_options.can_settle(error), no_update
    said = [hint(f"Scored {name} at the weights {spelt_weights(choice['preference'])}."), *cautions(scored.warnings)]
    saved = f"{PurePath(name).stem}-scored-by-{file_name(client().run(run_id).name)}-{choice['label']}{_cut(moved)}.csv"
    # Emptied, so that the same file can be scored again at another preference.
    return send_bytes(scored.csv, saved), said, no_update, None
