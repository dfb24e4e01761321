"""The panel for a user's own network."""

import math

from dash import html

from gmooar.schema.description import format_significant
from gmooar.schema.results import Output, RowOutputs
from gmooar_dashboard.api import get_client, make_run_url
from gmooar_dashboard.components import Node, card, download_link, hint, side_by_side, slugify, table
from gmooar_dashboard.panels.base import Context, Evaluation, Layout, Panel, Query
from gmooar_dashboard.panels.downloads import build_download_links


class NetworkPanel(Panel):
    """Shows the network's outputs on a few validation rows, and offers its export."""

    def build(self, context: Context) -> Layout:
        """Build the cards of the network's outputs and of its export."""
        note = (
            "The export is checked against the predictions here, which can take a minute. The report holds the choice."
        )
        url, name = make_run_url(context.run.id, "export", slider="true"), f"{slugify(context.run.name)}-slider.onnx"
        slider = html.Div(download_link("Whole slider (ONNX)", url, name))
        export = card("Ship this model", build_download_links(context.run), slider, hint(note))
        return Layout([context.build_predictions_card(offer_split=False), side_by_side(export, context.pins)])

    def evaluate(self, query: Query) -> Evaluation:
        """Fetch the validation metrics, and the network's outputs on the first validation rows."""
        client = get_client()
        point = client.evaluate(query.run_id, query.preference, rows=query.description.quick_rows)
        return Evaluation(point, predictions=_build_outputs(client.outputs(query.run_id, query.preference)))


def _format_output(output: Output) -> str:
    first = ", ".join(map(format_significant, output.first))
    count = math.prod(output.shape)
    if count == len(output.first):
        return first
    return f"{first}, … ({count:,} numbers; the largest is at {output.largest_at})"


def _build_outputs(rows: list[RowOutputs]) -> list[Node]:
    cells = [[number, *map(_format_output, row.values())] for number, row in enumerate(rows, 1)]
    return [hint("The network's outputs on the first validation rows."), table("Outputs", ["Row", *rows[0]], cells)]
