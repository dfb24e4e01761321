"""The panel for a user's own network."""

import math

from dash import html

from gmooar.schema.description import Description, format_significant
from gmooar.schema.results import Output, RowOutputs, Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client, make_run_url
from gmooar_dashboard.components import Node, card, download_link, hint, slugify, table
from gmooar_dashboard.panels import measures
from gmooar_dashboard.panels.base import Panel, Query, Sections, place_answer
from gmooar_dashboard.panels.downloads import build_download_links


class NetworkPanel(Panel):
    """Shows the network's outputs on a few validation rows, and offers its export."""

    def build(self, run: Run, summary: Summary) -> Sections:
        """Build the cards of the network's metrics, its outputs and its export."""
        note = (
            "The export is checked against the predictions here, which can take a minute. The report holds the choice."
        )
        url, name = make_run_url(run.id, "export", slider="true"), f"{slugify(run.name)}-slider.onnx"
        slider = html.Div(download_link("Whole slider (ONNX)", url, name))
        export = card("Take this model with you", build_download_links(run), slider, hint(note))
        outputs = card("What it gives", place_answer("try"))
        return Sections([measures.layout(summary)], [outputs], [export], opens_at="try")

    def answer(self, run_id: str, description: Description, query: Query) -> list[Node]:
        """Fetch the network's outputs on the first validation rows."""
        return _build_outputs(get_client().outputs(run_id, query["preference"]))


def _format_output(output: Output) -> str:
    first = ", ".join(map(format_significant, output.first))
    count = math.prod(output.shape)
    if count == len(output.first):
        return first
    return f"{first}, … ({count:,} numbers; the largest is at {output.largest_at})"


def _build_outputs(rows: list[RowOutputs]) -> list[Node]:
    cells = [[number, *map(_format_output, row.values())] for number, row in enumerate(rows, 1)]
    return [hint("The network's outputs on the first validation rows."), table("Outputs", ["Row", *rows[0]], cells)]
