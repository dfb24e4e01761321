"""The cards that export the chosen model, and score a file with it."""

from pathlib import PurePath

import dash_mantine_components as dmc
from dash import State, dcc, html, set_props
from dash.dcc.express import send_bytes

from gmooar.io.datasets import Column
from gmooar.schema.service import Run
from gmooar.tabular.export.example_script import EXAMPLE_FILE, make_example_script
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import (
    Node,
    card,
    collapsible,
    drop_zone,
    hint,
    slugify,
    warning_notes,
)
from gmooar_dashboard.panels.base import describe_choice, tie_to_choice
from gmooar_dashboard.panels.downloads import build_download_links, build_file_name
from gmooar_dashboard.panels.table import file_drop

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
        *file_drop.build_results("shipping", "Scoring…"),
        dcc.Download(id="shipping-scored"),
    )
    return [exporting, scoring]


def _score_file(file: file_drop.DroppedFile, add_reasons: bool) -> Node:
    choice, reasons = file.choice, _REASONS if add_reasons else 0
    client = get_client(choice["thresholds"])
    scored = client.score(file.run_id, file.data, choice["preference"], file.options, keep_format=True, reasons=reasons)
    model = f"{slugify(get_client().run(file.run_id).name)}-{choice['label']}"
    set_props("shipping-scored", {"data": send_bytes(scored.csv, f"{PurePath(file.name).stem}-scored-by-{model}.csv")})
    notes = [hint(f"Scored {file.name} at {describe_choice(choice)}."), *warning_notes(scored.warnings)]
    return tie_to_choice("scored", choice, notes, f"{file.name} was scored by another model.")


file_drop.register("shipping", "score", _score_file, State("shipping-reasons", "checked"))
