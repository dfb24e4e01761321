"""The Datasets page: uploads, their columns and warnings, and the runs that use them."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, callback, clientside_callback, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.io.datasets import Dataset
from gmooar_dashboard import address
from gmooar_dashboard.api import fetch_page, get_client
from gmooar_dashboard.components import Node, aria, card, error_alert, hint, pagination, require_click, table
from gmooar_dashboard.forms import upload


def layout(page: str = "", **_query: str) -> html.Div:
    """Build the page, with the list of uploads at page number `page`."""
    listing = [html.Div(id="datasets-message"), html.Div(id="datasets-list")]
    return html.Div(
        [
            html.H1("Datasets"),
            upload.layout(None, shows_columns=True),
            card("Uploads", *listing, pagination("datasets-page", address.parse_page_number(page))),
        ],
        className="stack",
    )


def _build_row(dataset: Dataset) -> list[Node]:
    delete = dcc.ConfirmDialogProvider(
        dmc.Button("Delete", size="compact-sm", variant="default", **aria(f"Delete {dataset.name}")),
        id={"delete-dataset": dataset.id},
        message=f"Delete {dataset.name} for good?",
    )
    actions = [dmc.Anchor("Train on it", href=f"/new?dataset={dataset.id}", size="sm"), delete]
    runs = [dmc.Anchor(run.name, href=f"/runs/{run.id}", size="sm", display="block") for run in dataset.runs]
    return [
        dmc.Button(upload.format_name(dataset), id={"show-dataset": dataset.id}, size="compact-sm", variant="light"),
        dmc.Group(actions, wrap="nowrap"),
        f"{dataset.rows:,}",
        f"{len(dataset.columns):,}",
        len(dataset.warnings) or "none",
        runs or "none",
    ]


@callback(
    Output("datasets-list", "children"),
    Output("datasets-page", "total"),
    Input("datasets-page", "value"),
    Input("dataset-id", "data"),
)
def _show_datasets(number: int, _dataset_id: str | None) -> tuple[Node, int]:
    datasets, pages = fetch_page("datasets-page", number, get_client().datasets)
    head = ["Name", "Actions", "Rows", "Columns", "Warnings", "Runs"]
    listing = table("Datasets", head, map(_build_row, datasets)) if datasets else hint("Nothing has been uploaded yet.")
    return listing, pages


@callback(
    Output("dataset-id", "data", allow_duplicate=True),
    Output("datasets-message", "children"),
    Input({"show-dataset": ALL}, "n_clicks"),
    Input({"delete-dataset": ALL}, "submit_n_clicks"),
    prevent_initial_call=True,
)
def _preview_or_delete(*_clicks: list[int]) -> tuple[Any, Node]:
    pressed = require_click()
    if "show-dataset" in pressed:
        return pressed["show-dataset"], None
    try:
        get_client().delete_dataset(pressed["delete-dataset"])
    except ApiError as error:
        return no_update, error_alert(f"It was not deleted, because {error}")
    return None, None


address.remember("page", "datasets-page", default=1)
# The upload's card is above the list.
clientside_callback("clicks => { if (clicks.some(Boolean)) scrollTo(0, 0); }", Input({"show-dataset": ALL}, "n_clicks"))
