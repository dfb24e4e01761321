"""The links to the export and the report of the chosen model."""

import dash_mantine_components as dmc

from gmooar.schema.service import Run
from gmooar_dashboard.api import make_run_url
from gmooar_dashboard.components import Node, download_link, slugify


def build_download_links(
    run: Run,
    export_label: str = "Export (ONNX)",
    export_ending: str = ".onnx",
    *,
    suffix: str = "",
    query: dict[str, list[str]] | None = None,
) -> Node:
    """Build the two links. assets/explore.js completes their URLs and file names with the chosen preference.

    Args:
        run: The run.
        export_label: The text of the export's link.
        export_ending: The end of the export's file name.
        suffix: Goes into both file names, after the preference.
        query: Further query parameters of both URLs.
    """
    links = []
    for label, route, ending in ((export_label, "export", export_ending), ("Report (HTML)", "report", "-report.html")):
        templates = {
            "data-route": make_run_url(run.id, route, **(query or {})),
            "data-name": f"{slugify(run.name)}-{{point}}{suffix}{ending}",
        }
        links.append(download_link(label, None, "", **templates))
    return dmc.Group(links, gap="xs")
