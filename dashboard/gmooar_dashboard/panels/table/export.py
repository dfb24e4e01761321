"""The card that exports the chosen model, and scores a file with it."""

from pathlib import PurePath
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, dcc, html, no_update
from dash.dcc.express import send_bytes
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar.io.datasets import Column
from gmooar.schema.service import Run
from gmooar.tabular.export.example_script import make_example_script
from gmooar.tabular.thresholds import format_thresholds
from gmooar_dashboard.api import decode_upload, get_client
from gmooar_dashboard.components import (
    Node,
    card,
    collapsible,
    drop_zone,
    error_alert,
    format_preference,
    hint,
    slugify,
    spinner,
    warning_notes,
)
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.panels.base import THRESHOLDS, Thresholds
from gmooar_dashboard.panels.downloads import build_download_links

_REASONS = 4


def layout(run: Run, thresholds: Thresholds, inputs: list[Column]) -> Node:
    """Build the card.

    Args:
        run: The run.
        thresholds: The moved thresholds, which the export and the report apply.
        inputs: The columns that the model reads.
    """
    kinds = {column.name: column.kind for column in inputs}
    export = "on raw cells" if {"image", "text"}.isdisjoint(kinds.values()) else "with its encoders inside"
    rows = "a zip with images" if "image" in kinds.values() else "rows"
    query = {"threshold": format_thresholds(thresholds)} if thresholds else None
    return card(
        "Ship this model",
        build_download_links(run, suffix=_make_file_suffix(thresholds), query=query),
        hint(f"The export runs anywhere that ONNX does, {export}. The report holds the choice and its evidence."),
        collapsible("Run the export from Python", html.Pre(make_example_script(kinds), id="shipping-example")),
        drop_zone("shipping-file", "Score a file", f"Drop {rows} here, and get them back with predictions."),
        dmc.Checkbox(id="shipping-reasons", label="Add each row's four main reasons", checked=False, size="xs"),
        html.Div(spinner("Scoring…"), id="shipping-busy", hidden=True),
        html.Div(id="shipping-message"),
        read_options.layout("shipping"),
        dcc.Download(id="shipping-scored"),
    )


def _make_file_suffix(thresholds: Thresholds) -> str:
    return "".join(f"-cut-{value:g}" for value in thresholds.values())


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
    THRESHOLDS,
    running=[(Output("shipping-busy", "hidden"), False, True)],
    prevent_initial_call=True,
)
def _score_file(
    contents: str | None,
    option_values: list[Any],
    name: str,
    choice: dict[str, Any],
    add_reasons: bool,
    run_id: str,
    thresholds: Thresholds,
) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    preference = choice["preference"]
    data = decode_upload(contents)
    options = read_options.parse(option_values)
    reasons = _REASONS if add_reasons else 0
    try:
        scored = get_client(thresholds).score(run_id, preference, data, options, keep_format=True, reasons=reasons)
    except ApiError as error:
        return no_update, error_alert(format_error(error)), read_options.can_fix(error), no_update
    notes = [hint(f"Scored {name} at the weights {format_preference(preference)}."), *warning_notes(scored.warnings)]
    model = f"{slugify(get_client().run(run_id).name)}-{choice['label']}{_make_file_suffix(thresholds)}"
    # The drop zone is emptied, so that the same file can be scored again at another preference.
    return send_bytes(scored.csv, f"{PurePath(name).stem}-scored-by-{model}.csv"), notes, no_update, None
