"""Uploading a file, and its preview with corrections. The store `dataset-id` holds the current upload's id."""

from typing import Any, get_args

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import Column, Dataset, Kind
from gmooar.tabular.results.evidence import RATE
from gmooar_dashboard.api import decode_upload, get_client
from gmooar_dashboard.components import Node, aria, drop_zone, error_alert, hint, spinner, table, warning_notes
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.errors import format_error

_EXAMPLE_CELLS = 4


def layout(dataset_id: str | None) -> html.Div:
    """Build the drop zone, and the store that starts at `dataset_id`. The page also needs `build_preview_slot`."""
    formats = (
        "CSV, TSV, xlsx, JSONL, ARFF, Parquet, Stata, SPSS or SAS, plain or zipped, "
        f"up to {limits.FILE_BYTES >> 20} MiB. "
        "For images, a zip with one folder a class, or with a table that names them."
    )
    return html.Div(
        [
            drop_zone("upload-file", "Drop a table here, or choose a file", formats),
            html.Div(spinner("Reading the file…"), id="upload-busy", hidden=True),
            html.Div(id="upload-message"),
            html.Div(read_options.layout("upload"), id="upload-doubts", hidden=True),
            dcc.Store(id="dataset-id", data=dataset_id),
        ],
        className="stack",
    )


def build_preview_slot() -> html.Div:
    """Build the place where a callback shows the current upload's columns."""
    return html.Div([html.Div(id="preview-message"), html.Div(id="preview", className="stack")], className="stack")


def _warn_of_lost_kinds(previous_id: str | None, dataset: Dataset) -> list[str]:
    """Name the columns whose kind was corrected for the previous file. The form keeps other answers, but not these."""
    try:
        corrected = get_client().dataset(previous_id).options.kinds if previous_id else {}
    except ApiError:  # the previous upload has been deleted
        return []
    return [
        f"{column.name} is read as {column.kind} here. You chose {corrected[column.name]} for the file before."
        for column in dataset.columns
        if corrected.get(column.name, column.kind) != column.kind
    ]


@callback(
    Output("dataset-id", "data", allow_duplicate=True),
    Output("upload-message", "children"),
    Output("upload-doubts", "hidden"),
    Output("upload-options", "open"),
    Output("upload-file", "contents"),
    Output({"upload-option": ALL}, "value"),
    Input("upload-file", "contents"),
    Input({"upload-option": ALL}, "value"),
    State("upload-file", "filename"),
    State("dataset-id", "data"),
    running=[(Output("upload-busy", "hidden"), False, True)],
    prevent_initial_call=True,
)
def _upload(contents: str | None, option_values: list[Any], name: str, previous_id: str | None) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    if ctx.triggered_id == "upload-file":  # one file's options must not carry over to the next
        option_values = [""] * len(option_values)
    try:
        dataset = get_client().upload(name, decode_upload(contents), read_options.parse(option_values))
    except ApiError as error:
        message = error_alert(f"{name}: {' '.join(error.faults.values())}.")
        return no_update, message, False, read_options.can_fix(error), no_update, option_values
    return dataset.id, warning_notes(_warn_of_lost_kinds(previous_id, dataset)), True, False, None, option_values


def _build_thumbnails(dataset: Dataset) -> Node:
    figures = [
        html.Figure([html.Img(src=each.image, alt=""), html.Figcaption("/".join(each.file.split("/")[-2:]))])
        for each in dataset.thumbnails
    ]
    return html.Div(figures, className="thumbnails") if figures else None


def _build_column_row(dataset: Dataset, index: int, column: Column) -> list[Node]:
    kind: Node = column.kind
    if not dataset.runs:
        kind = dmc.Select(
            id={"column-kind": index},
            data=get_args(Kind),
            value=column.kind,
            allowDeselect=False,
            size="xs",
            w=110,
            **aria(f"Kind of {column.name}"),
        )
    cells = [str(row[column.name])[:30] for row in dataset.preview if row[column.name] is not None]
    examples = " · ".join(list(dict.fromkeys(cells))[:_EXAMPLE_CELLS])
    return [column.name, kind, RATE.format(column.missing), f"{column.distinct:,}", examples]


def _build_preview(dataset: Dataset) -> list[Node]:
    rows = [_build_column_row(dataset, index, column) for index, column in enumerate(dataset.columns)]
    locked = "Runs use this table, so it can no longer be read another way. For that, upload the file again."
    return [
        html.P([html.Strong(dataset.name), f": {dataset.rows:,} rows, {len(dataset.columns):,} columns"]),
        *warning_notes(dataset.warnings),
        _build_thumbnails(dataset),
        html.Div(table("Columns", ["Column", "Kind", "Missing", "Values", "First cells"], rows), className="capped"),
        hint(locked) if dataset.runs else read_options.layout("preview", dataset.options),
    ]


@callback(Output("preview", "children"), Input("dataset-id", "data"))
def _show_preview(dataset_id: str | None) -> list[Node]:
    return _build_preview(get_client().dataset(dataset_id)) if dataset_id else []


@callback(
    Output("dataset-id", "data", allow_duplicate=True),
    Output("preview-message", "children"),
    Input({"column-kind": ALL}, "value"),
    Input({"preview-option": ALL}, "value"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _reread(kinds: list[Kind], option_values: list[Any], dataset_id: str) -> tuple[Any, Node]:
    """Have the server reread the upload after a correction. Setting `dataset-id` anew rebuilds what shows it."""
    if not option_values or len(ctx.triggered) != 1:  # the fields have just been built
        raise PreventUpdate
    dataset = get_client().dataset(dataset_id)
    changed = {column.name: kind for column, kind in zip(dataset.columns, kinds, strict=True) if kind != column.kind}
    options = read_options.parse(option_values, kinds=dataset.options.kinds | changed)
    if (options.header, options.sheet) != (dataset.options.header, dataset.options.sheet):
        options = read_options.parse(option_values)  # the columns get other names
    if options == dataset.options:
        raise PreventUpdate
    try:
        get_client().reread(dataset_id, options)
    except ApiError as error:
        return dataset_id, error_alert(format_error(error))
    return dataset_id, None
