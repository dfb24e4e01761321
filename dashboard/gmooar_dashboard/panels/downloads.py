"""The links to the export and the report of the chosen model."""

from typing import Any

import dash_mantine_components as dmc
from dash import html

from gmooar.schema.service import Run
from gmooar_dashboard.api import make_run_url
from gmooar_dashboard.components import Node, download_link, hint, slugify


def build_download_links(run: Run, export_label: str = "Export (ONNX)", export_ending: str = ".onnx") -> Node:
    """Build the two links. assets/explore.js completes their URLs and file names with the choice.

    Args:
        run: The run.
        export_label: The text of the export's link.
        export_ending: The end of the export's file name.
    """
    export = html.A(
        export_label, className="button-link main", download="", **_make_templates(run, "export", export_ending)
    )
    report = download_link("Report (HTML)", None, "", **_make_templates(run, "report", "-report.html"))
    name = hint(["The model at the slider is saved as ", build_file_name(run, export_ending)])
    return html.Div([dmc.Group([export, report], gap="xs"), name], className="stack")


def build_file_name(run: Run, ending: str = ".onnx") -> html.Span:
    """Build a text that assets/explore.js keeps at the name under which the chosen model is downloaded."""
    name: dict[str, Any] = {"data-name": _make_name(run, ending)}
    return html.Span(className="file-name", **name)


def _make_name(run: Run, ending: str) -> str:
    return f"{slugify(run.name)}-{{point}}{ending}"


def _make_templates(run: Run, route: str, ending: str) -> dict[str, Any]:
    return {"data-route": make_run_url(run.id, route), "data-name": _make_name(run, ending)}
