"""The fields that choose which rows are used, and how they are split and weighted."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import Dataset
from gmooar_dashboard.api import decode_upload, get_client
from gmooar_dashboard.components import Node, collapsible, error_alert
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.forms.fields import DESCRIPTION_BELOW, Schema, build_from_schema, checkbox, field_id

COLUMN_FIELDS = ("time", "group")
"""The fields of a split that name a column of an upload."""
_TEST_FILE = ("problem", "test_dataset")


def layout(schema: Schema, dataset: Dataset, answers: Answers) -> Node:
    """Build the section on the split, which is collapsed unless one of its fields is changed.

    Args:
        schema: The JSON Schema of a table's spec.
        dataset: The upload.
        answers: The answers so far.
    """

    def select_column(path: Path, label: str, description: str, kinds: tuple[str, ...] = ()) -> dmc.Select:
        names = [column.name for column in dataset.columns if not kinds or column.kind in kinds]
        return dmc.Select(
            id=field_id(*path),
            label=label,
            description=description,
            placeholder="none",
            data=names,
            value=answers.get_choice(names, *path),
            searchable=True,
            clearable=True,
            clearButtonProps={"aria-label": "Clear"},
            inputWrapperOrder=DESCRIPTION_BELOW,
        )

    fields = [
        select_column(
            ("problem", "split", "time"),
            "Order in time by",
            "It learns from the earliest rows, and is tested on the latest.",
            kinds=("date", "number"),
        ),
        select_column(("problem", "split", "group"), "Keep together rows with the same", "Such as a customer's id."),
        select_column(
            ("problem", "weights"),
            "Weigh rows by",
            "In training, in every figure and in the bounds.",
            kinds=("number",),
        ),
        _build_test_file(dataset, answers),
    ]
    all_but_shares = {*schema["properties"], *COLUMN_FIELDS} - {"split"}
    shares = build_from_schema(schema, ("problem",), answers, skip=all_but_shares)
    label = "A row that lacks one label still trains the other predictions"
    partial_labels = checkbox(answers, "problem", "partial_labels", label=label, default=True)
    changed = answers.has_any(("problem",), ["split", "weights", "test_dataset"]) or not partial_labels.value
    parts = [html.Div(fields, className="fields pairs"), html.Div(id="split-message"), shares, partial_labels]
    return collapsible("Split", *parts, open=changed)


def _list_other_uploads(dataset_id: str) -> list[dict[str, str]]:
    uploads = get_client().datasets(limit=limits.SNAPSHOTS).items
    return [
        {"value": upload.id, "label": f"{upload.name} ({upload.rows:,} rows)"}
        for upload in uploads
        if upload.id != dataset_id
    ]


def _build_test_file(dataset: Dataset, answers: Answers) -> Node:
    uploads = _list_other_uploads(dataset.id)
    select = dmc.Select(
        id=field_id(*_TEST_FILE),
        label="A separate file to test on",
        data=uploads,
        value=answers.get_choice([upload["value"] for upload in uploads], *_TEST_FILE),
        placeholder="none",
    )
    button = dmc.Button("Upload one", variant="subtle", size="compact-xs")
    return html.Div([select, dcc.Upload(button, id="split-file", className="attach")])


@callback(
    Output(field_id(*_TEST_FILE), "data"),
    Output(field_id(*_TEST_FILE), "value"),
    Output("split-message", "children"),
    Input("split-file", "contents"),
    State("split-file", "filename"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _upload_test_file(contents: str | None, name: str, dataset_id: str) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    options = get_client().dataset(dataset_id).options.model_copy(update={"kinds": {}, "sheet": None})
    try:
        upload = get_client().upload(name, decode_upload(contents), options)
    except ApiError as error:
        return no_update, no_update, error_alert(f"{name}: {format_error(error)}")
    return _list_other_uploads(dataset_id), upload.id, None
