"""The fields that choose which rows are used, and how they are split and weighted."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import Dataset
from gmooar_dashboard.api import decode_upload, get_client
from gmooar_dashboard.components import Node, collapsible, error_alert, make_options
from gmooar_dashboard.forms import read_options
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.forms.fields import Schema, build_from_schema, checkbox, field_id, select
from gmooar_dashboard.forms.upload import format_name

COLUMN_FIELDS = ("time", "group")
"""The fields of a split that name a column of an upload."""
WORDING: dict[Path, dict[str, Any]] = {
    ("problem", "split", "train"): {
        "label": "Share to train on",
        "holds": "share",
        "placeholder": "the rest",
        "description": "The model learns from these rows.",
    },
    ("problem", "split", "validation"): {
        "label": "Share to choose on",
        "holds": "share",
        "placeholder": "to suit the data",
        "description": "Validation: the slider shows figures on these rows.",
    },
    ("problem", "split", "test"): {
        "label": "Share to test on",
        "holds": "share",
        "placeholder": "20%",
        "description": "Kept aside, to check the model that you chose.",
    },
    ("problem", "split", "seed"): {"label": "Seed of the split", "description": "Another seed deals the rows anew."},
    ("problem", "split", "cross_fit"): {
        "label": "Cross-fit a small table",
        "description": "Its rows then take turns at training and at validation.",
    },
}
"""The labels of a split's fields, for `build_from_schema`."""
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
        options = {name: name for name in names}
        return select(answers, path, options, label=label, description=description, placeholder="none", searchable=True)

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
    shares = build_from_schema(schema, ("problem",), answers, skip=all_but_shares, wording=WORDING)
    label = "A row that lacks one label still trains the other predictions"
    partial_labels = checkbox(answers, "problem", "partial_labels", label=label, default=True)
    changed = answers.has_any(("problem",), ["split", "weights", "test_dataset"]) or not partial_labels.value
    test_file_questions = [html.Div(id="split-message"), read_options.build_sheet_question("split")]
    parts = [shares, html.Div(fields, className="fields pairs"), *test_file_questions, partial_labels]
    return collapsible("Rows to train and test on", *parts, open=changed)


def _list_other_uploads(dataset_id: str) -> dict[str, str]:
    uploads = get_client().datasets(limit=limits.SNAPSHOTS).items
    return {upload.id: f"{format_name(upload)} ({upload.rows:,} rows)" for upload in uploads if upload.id != dataset_id}


def _build_test_file(dataset: Dataset, answers: Answers) -> Node:
    uploads = _list_other_uploads(dataset.id)
    test_file = select(answers, _TEST_FILE, uploads, label="A separate file to test on", placeholder="none")
    button = dmc.Button("Upload one", variant="subtle", size="compact-xs")
    return html.Div([test_file, dcc.Upload(button, id="split-file", className="attach")])


@callback(
    Output(field_id(*_TEST_FILE), "data"),
    Output(field_id(*_TEST_FILE), "value"),
    Output("split-message", "children"),
    *read_options.list_sheet_outputs("split"),
    Input("split-file", "contents"),
    Input("split-sheet", "value"),
    State("split-file", "filename"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _upload_test_file(contents: str | None, sheet: str | None, name: str, dataset_id: str) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    if ctx.triggered_id == "split-file":
        sheet = None
    options = get_client().dataset(dataset_id).options.model_copy(update={"kinds": {}, "sheet": sheet})
    try:
        upload = get_client().upload(name, decode_upload(contents), options)
    except ApiError as error:
        message = error_alert(f"{name}: {format_error(error)}")
        return no_update, no_update, message, *read_options.update_sheet_question(error, sheet)
    uploads = make_options(_list_other_uploads(dataset_id))
    return uploads, upload.id, None, *read_options.update_sheet_question(None, sheet)
