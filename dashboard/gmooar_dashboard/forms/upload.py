"""Dropping a file, and its preview with corrections. The store `dataset-id` holds the table in hand."""

from typing import Any, get_args

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import Dataset, Kind
from gmooar.tabular.results.evidence import RATE
from gmooar_dashboard.api import client, uploaded_bytes
from gmooar_dashboard.components import Node, aria, cautions, drop_zone, hint, problem, table, waiting
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.mistakes import causes

_EXAMPLE_CELLS = 4


def layout(dataset_id: str | None) -> html.Div:
    formats = "CSV, TSV, xlsx, JSONL, ARFF, Parquet, Stata, SPSS or SAS, plain or zipped, "
    formats += f"up to {limits.FILE_BYTES >> 20} MiB. "
    formats += "For images, a zip with one folder a class, or with a table that names them."
    return html.Div(
        [
            drop_zone("upload-file", "Drop a table here, or choose a file", formats),
            html.Div(waiting("Reading the file…"), id="upload-busy", hidden=True),
            html.Div(id="upload-message"),
            html.Div(read_options.layout("upload"), id="upload-doubts", hidden=True),
            dcc.Store(id="dataset-id", data=dataset_id),
        ],
        className="stack",
    )


def preview_slot() -> html.Div:
    return html.Div([html.Div(id="preview-message"), html.Div(id="preview", className="stack")], className="stack")


def _lost_kinds(earlier: str | None, dataset: Dataset) -> list[str]:
    """A form keeps its other answers for the next file, so one could take these for kept too."""
    try:
        chosen = client().dataset(earlier).options.kinds if earlier else {}
    except ApiError:  # it has been deleted
        return []
    return [
        f"{column.name} is read as {column.kind} here. You chose {chosen[column.name]} for the file before."
        for column in dataset.columns
        if chosen.get(column.name, column.kind) != column.kind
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
def _upload(contents: str | None, options: list[Any], name: str, earlier: str | None) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    # Answers about one file must not carry over to the next.
    options = [""] * len(options) if ctx.triggered_id == "upload-file" else options
    try:
        dataset = client().upload(name, uploaded_bytes(contents), read_options.chosen(options))
    except ApiError as error:
        return (
            no_update,
            problem(f"{name}: {' '.join(error.faults.values())}."),
            False,
            read_options.can_settle(error),
            no_update,
            options,
        )
    return dataset.id, cautions(_lost_kinds(earlier, dataset)), True, False, None, options


def _thumbnails(dataset: Dataset) -> Node:
    figures = [
        html.Figure([html.Img(src=each.image, alt=""), html.Figcaption("/".join(each.file.split("/")[-2:]))])
        for each in dataset.thumbnails
    ]
    return html.Div(figures, className="thumbnails") if figures else None


def _preview(dataset: Dataset) -> list[Node]:
    rows = []
    for index, column in enumerate(dataset.columns):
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
        rows.append(
            [
                column.name,
                column.kind if dataset.runs else kind,
                RATE.format(column.missing),
                f"{column.distinct:,}",
                examples,
            ]
        )
    locked = "Runs use this table, so it can no longer be read another way. For that, upload the file again."
    return [
        html.P([html.Strong(dataset.name), f": {dataset.rows:,} rows, {len(dataset.columns):,} columns"]),
        *cautions(dataset.warnings),
        _thumbnails(dataset),
        html.Div(table("Columns", ["Column", "Kind", "Missing", "Values", "First cells"], rows), className="capped"),
        hint(locked) if dataset.runs else read_options.layout("preview", dataset.options),
    ]


@callback(Output("preview", "children"), Input("dataset-id", "data"))
def _show(dataset_id: str | None) -> list[Node]:
    return _preview(client().dataset(dataset_id)) if dataset_id else []


@callback(
    Output("dataset-id", "data", allow_duplicate=True),
    Output("preview-message", "children"),
    Input({"column-kind": ALL}, "value"),
    Input({"preview-option": ALL}, "value"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _correct(kinds: list[Kind], values: list[Any], dataset_id: str) -> tuple[Any, Node]:
    if not values or len(ctx.triggered) != 1:  # the fields have just been drawn
        raise PreventUpdate
    dataset = client().dataset(dataset_id)
    changed = {column.name: kind for column, kind in zip(dataset.columns, kinds, strict=True) if kind != column.kind}
    options = read_options.chosen(values, kinds=dataset.options.kinds | changed)
    if (options.header, options.sheet) != (dataset.options.header, dataset.options.sheet):
        options = read_options.chosen(values)  # the columns get other names
    if options == dataset.options:
        raise PreventUpdate
    try:
        client().reread(dataset_id, options)
    except ApiError as error:
        return dataset_id, problem(causes(error))
    return dataset_id, None
