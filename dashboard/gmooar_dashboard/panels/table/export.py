"""The cards that export the chosen model, and score a file with it."""

from pathlib import PurePath
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, dcc, html, no_update
from dash.dcc.express import send_bytes
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar.io.datasets import Column
from gmooar.schema.service import Run
from gmooar.tabular.export.example_script import EXAMPLE_FILE, make_example_script
from gmooar_dashboard.api import decode_upload, get_client
from gmooar_dashboard.components import (
    Node,
    card,
    collapsible,
    drop_zone,
    error_alert,
    hint,
    slugify,
    spinner,
    warning_notes,
)
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.panels.base import CHOICE, Choice, describe_choice, tie_to_choice
from gmooar_dashboard.panels.downloads import build_download_links, build_file_name

_REASONS = 4


def layout(run: Run, inputs: list[Column]) -> list[Node]:
    """Build the two cards, for a run whose model reads the columns `inputs`."""
    kinds = {column.name: column.kind for column in inputs}
    export = "on raw cells" if {"image", "text"}.isdisjoint(kinds.values()) else "with its encoders inside"
    rows = "a zip with images" if "image" in kinds.values() else "rows"
    before, _, after = make_example_script(kinds).rpartition(EXAMPLE_FILE)
    example = html.Pre([before, build_file_name(run), after], id="shipping-example")
    exporting = card(
        "Take this model with you",
        build_download_links(run),
        hint(f"The export runs anywhere that ONNX does, {export}. The report holds the choice and its evidence."),
        collapsible("Run the export from Python", example),
    )
    scoring = card(
        "Or use it here",
        drop_zone("shipping-file", "Score a file", f"Drop {rows} here, and get them back with predictions."),
        dmc.Checkbox(id="shipping-reasons", label="Add each row's four main reasons", checked=False, size="xs"),
        html.Div(spinner("Scoring…"), id="shipping-busy", hidden=True),
        html.Div(id="shipping-message"),
        read_options.layout("shipping"),
        dcc.Download(id="shipping-scored"),
    )
    return [exporting, scoring]


@callback(
    Output("shipping-scored", "data"),
    Output("shipping-message", "children"),
    Output("shipping-options", "open"),
    Output("shipping-file", "contents"),
    Input("shipping-file", "contents"),
    Input({"shipping-option": ALL}, "value"),
    State({"shipping-option": ALL}, "id"),
    State("shipping-file", "filename"),
    CHOICE,
    State("shipping-reasons", "checked"),
    State("run-id", "data"),
    running=[(Output("shipping-busy", "hidden"), False, True)],
    prevent_initial_call=True,
)
def _score_file(
    contents: str | None,
    option_values: list[Any],
    option_ids: list[dict[str, str]],
    name: str | None,
    choice: Choice,
    add_reasons: bool,
    run_id: str,
) -> tuple[Any, ...]:
    if name is None:
        raise PreventUpdate
    if contents is None:  # an option has changed, and the file is no longer here
        return no_update, hint(f"Drop {name} again, to score it as it is now read."), no_update, no_update
    preference = choice["preference"]
    data = decode_upload(contents)
    options = read_options.parse(option_ids, option_values)
    reasons = _REASONS if add_reasons else 0
    client = get_client(choice["thresholds"])
    try:
        scored = client.score(run_id, data, preference, options, keep_format=True, reasons=reasons)
    except ApiError as error:
        return no_update, error_alert(format_error(error)), read_options.can_fix(error), no_update
    notes = [hint(f"Scored {name} at {describe_choice(choice)}."), *warning_notes(scored.warnings)]
    model = f"{slugify(get_client().run(run_id).name)}-{choice['label']}"
    message = tie_to_choice("scored", choice, notes, f"{name} was scored by another model.")
    # The drop zone is emptied, so that the same file can be scored again at another preference.
    return send_bytes(scored.csv, f"{PurePath(name).stem}-scored-by-{model}.csv"), message, no_update, None
