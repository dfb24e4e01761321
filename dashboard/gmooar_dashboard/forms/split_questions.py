"""The questions about which rows are used and how they are split. They are folded away until someone needs them."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import Dataset
from gmooar_dashboard.api import client, uploaded_bytes
from gmooar_dashboard.components import Node, folded, problem
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.fields import DESCRIPTION_BELOW, Schema, field_id, from_schema, tick
from gmooar_dashboard.forms.mistakes import causes

_TEST_FILE, _PARTIAL = ("problem", "test_dataset"), ("problem", "partial_labels")
COLUMNS = ("time", "group")
"""The fields of a split that name a column of one's own table."""


def _uploads(but: str) -> list[dict[str, str]]:
    uploads = client().datasets(limit=limits.SNAPSHOTS).items
    return [{"value": each.id, "label": f"{each.name} ({each.rows:,} rows)"} for each in uploads if each.id != but]


def layout(schema: Schema, dataset: Dataset, answers: Answers) -> Node:
    def column(path: Path, label: str, description: str, *kinds: str) -> dmc.Select:
        names = [each.name for each in dataset.columns if not kinds or each.kind in kinds]
        words = {
            "label": label,
            "description": description,
            "placeholder": "none",
            "inputWrapperOrder": DESCRIPTION_BELOW,
        }
        value = answers.choice(names, *path)
        return dmc.Select(
            id=field_id(*path),
            data=names,
            value=value,
            searchable=True,
            clearable=True,
            clearButtonProps={"aria-label": "Clear"},
            **words,
        )

    uploads = _uploads(but=dataset.id)
    test_file = dmc.Select(
        id=field_id(*_TEST_FILE),
        label="A separate file to test on",
        data=uploads,
        value=answers.choice([each["value"] for each in uploads], *_TEST_FILE),
        placeholder="none",
    )
    attach = dcc.Upload(
        dmc.Button("Upload one", variant="subtle", size="compact-xs"), id="split-file", className="attach"
    )
    columns = [
        column(
            ("problem", "split", "time"),
            "Order in time by",
            "It learns from the earliest rows, and is tested on the latest.",
            "date",
            "number",
        ),
        column(("problem", "split", "group"), "Keep together rows with the same", "Such as a customer's id."),
        column(("problem", "weights"), "Weigh rows by", "In training, in every figure and in the bounds.", "number"),
        html.Div([test_file, attach]),
    ]
    partial = tick(
        answers, *_PARTIAL, label="A row that lacks one label still trains the other predictions", default=True
    )
    shares = from_schema(schema, ("problem",), answers, skip={*schema["properties"], *COLUMNS} - {"split"})
    answered = answers.has(("problem",), ["split", "weights", "test_dataset"]) or not partial.value
    parts = [html.Div(columns, className="fields pairs"), html.Div(id="split-message"), shares, partial]
    return folded("Split", *parts, open=answered)


@callback(
    Output(field_id(*_TEST_FILE), "data"),
    Output(field_id(*_TEST_FILE), "value"),
    Output("split-message", "children"),
    Input("split-file", "contents"),
    State("split-file", "filename"),
    State("dataset-id", "data"),
    prevent_initial_call=True,
)
def _attach(contents: str | None, name: str, dataset_id: str) -> tuple[Any, ...]:
    if contents is None:
        raise PreventUpdate
    options = client().dataset(dataset_id).options.model_copy(update={"kinds": {}, "sheet": None})
    try:
        test = client().upload(name, uploaded_bytes(contents), options)
    except ApiError as error:
        return no_update, no_update, problem(f"{name}: {causes(error)}")
    return _uploads(but=dataset_id), test.id, None
