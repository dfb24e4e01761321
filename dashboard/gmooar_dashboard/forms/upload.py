"""Uploading a file, and its card with corrections. The store `dataset-id` holds the current upload's id."""

from typing import Any, get_args

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import Column, Dataset, Kind, ReadOptions
from gmooar.tabular.results.evidence import RATE
from gmooar_dashboard.api import decode_upload, get_client
from gmooar_dashboard.components import (
    Node,
    aria,
    card,
    collapsible,
    drop_zone,
    error_alert,
    format_count,
    hint,
    spinner,
    table,
    warning_notes,
)
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.errors import format_error, use_labels

_EXAMPLE_CELLS = 4
_WARNINGS_IN_VIEW = 3
_FORMATS = (
    "A table (CSV, Excel, JSONL, Parquet, ARFF, Stata, SPSS or SAS), a file of texts or chats, or a zip of images with "
    f"a folder for each class. Up to {limits.FILE_BYTES >> 20} MiB."
)


def layout(dataset_id: str | None, *, shows_columns: bool = False, problem: str | None = None) -> html.Div:
    """Build the drop zone, and the card that describes the upload.

    Args:
        dataset_id: The upload to start with.
        shows_columns: Whether the table of columns starts open.
        problem: An error to show until a file is dropped.
    """
    columns = collapsible(
        "Check how its columns were read", html.Div(id="preview", className="stack"), open=shows_columns
    )
    description = [html.Div(id="preview-head", className="stack"), html.Div(id="preview-message"), columns]
    return html.Div(
        [
            drop_zone("upload-file", "Drop a file here, or choose one", _FORMATS),
            html.Div(spinner("Reading the file…"), id="upload-busy", hidden=True),
            html.Div(error_alert(problem) if problem else None, id="upload-message", className="stack"),
            read_options.build_sheet_question("upload"),
            html.Div(read_options.layout("upload"), id="upload-doubts", hidden=True),
            card(None, *description, id="upload-card", hidden=dataset_id is None),
            dcc.Store(id="dataset-id", data=dataset_id),
        ],
        className="stack upload",
    )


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
    Output("preview-message", "children", allow_duplicate=True),
    Output("upload-doubts", "hidden"),
    Output("upload-options", "open"),
    Output("upload-file", "contents"),
    Output({"upload-option": ALL}, "value"),
    *read_options.list_sheet_outputs("upload"),
    Input("upload-file", "contents"),
    Input("upload-sheet", "value"),
    Input({"upload-option": ALL}, "value"),
    State({"upload-option": ALL}, "id"),
    State("upload-file", "filename"),
    State("dataset-id", "data"),
    running=[(Output("upload-busy", "hidden"), False, True)],
    prevent_initial_call=True,
)
def _upload(
    contents: str | None,
    sheet: str | None,
    values: list[Any],
    ids: list[dict[str, str]],
    name: str,
    previous_id: str | None,
) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    if ctx.triggered_id == "upload-file":  # one file's options must not carry over to the next
        sheet, values = None, [""] * len(values)
    options = read_options.parse(ids, values) | {"sheet": sheet}
    try:
        dataset = get_client().upload(name, decode_upload(contents), options)
    except ApiError as error:
        message = error_alert(format_error(error, read_options.LABELS), title=f"{name} could not be read")
        question = read_options.update_sheet_question(error, sheet)
        return no_update, message, no_update, False, read_options.can_fix(error), no_update, values, *question
    notes = warning_notes(_warn_of_lost_kinds(previous_id, dataset))
    return dataset.id, None, notes, True, False, None, values, *read_options.update_sheet_question(None, sheet)


def _build_thumbnails(dataset: Dataset) -> Node:
    figures = [
        html.Figure([html.Img(src=each.image, alt=""), html.Figcaption("/".join(each.file.split("/")[-2:]))])
        for each in dataset.thumbnails
    ]
    return html.Div(figures, className="thumbnails") if figures else None


def format_name(dataset: Dataset) -> str:
    """Name an upload by its file, and by its sheet if the file has several."""
    sheets = dataset.sheets
    return f"{dataset.name}, sheet {sheets.read}" if sheets and len(sheets.names) > 1 else dataset.name


def _list_remarks(dataset: Dataset) -> list[str]:
    """List the warnings that merely say that a column is an identifier or a text, which the forms see to."""
    columns = [column for column in dataset.columns if column.identifier or column.kind == "text"]
    return [f"{column.name}: {warning}" for column in columns for warning in column.warnings[:1]]


def _build_head(dataset: Dataset) -> list[Node]:
    """Name the file, and show what cannot wait: its sheets, some of its images, and the first warnings."""
    size = f"{format_count(dataset.rows, 'row')}, {format_count(len(dataset.columns), 'column')}"
    sheets = dataset.sheets
    can_choose_sheet = sheets is not None and len(sheets.names) > 1 and not dataset.runs
    remarks = _list_remarks(dataset)
    notes = warning_notes(use_labels(each, read_options.LABELS) for each in dataset.warnings if each not in remarks)
    others = notes[_WARNINGS_IN_VIEW:]
    return [
        html.Div([html.H2(format_name(dataset)), hint(size)], className="file-name"),
        read_options.build_sheet_list("preview", sheets) if sheets and can_choose_sheet else None,
        _build_thumbnails(dataset),
        *notes[:_WARNINGS_IN_VIEW],
        collapsible(format_count(len(others), "more warning"), *others) if others else None,
    ]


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


def _build_columns(dataset: Dataset) -> list[Node]:
    rows = [_build_column_row(dataset, index, column) for index, column in enumerate(dataset.columns)]
    locked = "Runs use this table, so it can no longer be read another way. For that, upload the file again."
    return [
        html.Div(table("Columns", ["Column", "Kind", "Missing", "Values", "First cells"], rows), className="capped"),
        *map(hint, _list_remarks(dataset)),
        hint(locked) if dataset.runs else read_options.layout("preview", dataset.options),
    ]


@callback(
    Output("preview-head", "children"),
    Output("preview", "children"),
    Output("upload-card", "hidden"),
    Input("dataset-id", "data"),
)
def _show_dataset(dataset_id: str | None) -> tuple[list[Node], list[Node], bool]:
    if dataset_id is None:
        return [], [], True
    dataset = get_client().dataset(dataset_id)
    return _build_head(dataset), _build_columns(dataset), False


def _read_other_table(dataset: Dataset, options: ReadOptions) -> None:
    """Read the file with options that may give other columns, and then correct the kinds of those that remain."""
    other = get_client().reread(dataset.id, options.model_copy(update={"kinds": {}}))
    kinds = {column.name: options.kinds[column.name] for column in other.columns if column.name in options.kinds}
    if kinds:
        get_client().reread(dataset.id, options.model_copy(update={"kinds": kinds}))


@callback(
    Output("dataset-id", "data", allow_duplicate=True),
    Output("preview-message", "children"),
    Input({"column-kind": ALL}, "value"),
    Input({"preview-option": ALL}, "value"),
    State({"preview-option": ALL}, "id"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _reread(kinds: list[Kind], values: list[Any], ids: list[dict[str, str]], dataset_id: str) -> tuple[Any, Node]:
    """Have the server reread the upload after a correction. Setting `dataset-id` anew rebuilds what shows it."""
    if not values or len(ctx.triggered) != 1:  # the fields have just been built
        raise PreventUpdate
    dataset = get_client().dataset(dataset_id)
    given = read_options.parse(ids, values)
    changed = {column.name: kind for column, kind in zip(dataset.columns, kinds, strict=True) if kind != column.kind}
    options = ReadOptions.model_validate(dict(dataset.options) | given | {"kinds": dataset.options.kinds | changed})
    if options == dataset.options:
        raise PreventUpdate
    try:
        if all(getattr(options, name) == getattr(dataset.options, name) for name in ("header", "lines", "sheet")):
            get_client().reread(dataset_id, options)
        else:
            _read_other_table(dataset, options)
    except ApiError as error:
        return dataset_id, error_alert(format_error(error, read_options.LABELS))
    return dataset_id, None
