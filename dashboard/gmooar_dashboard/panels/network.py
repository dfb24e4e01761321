"""The panel for a user's own network. assets/network.js draws its outputs."""

from typing import Any

from dash import Input, Output, clientside_callback, dcc, html

from gmooar.schema.description import Description
from gmooar.schema.results import Point, Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import make_run_url
from gmooar_dashboard.components import Node, card, download_link, hint, slugify, spinner
from gmooar_dashboard.panels import measures
from gmooar_dashboard.panels.base import Panel, Sections
from gmooar_dashboard.panels.downloads import build_download_links

_MOST_FIGURES = 3


class NetworkPanel(Panel):
    """Draws the network's outputs on its samples, at the slider and at a second preference, and offers its export."""

    def can_show(self, run: Run) -> bool:
        """Return True: if the server cannot run the network, the card of its outputs says why."""
        return True

    def build(self, run: Run, summary: Summary) -> Sections:
        """Build the cards of the network's metrics, its outputs and its export."""
        outputs = card(
            None,
            html.Div(spinner("Starting the network…"), id="outputs", className="stack"),
            dcc.Store(id="outputs-setup", data=_make_setup(run, summary)),
        )
        ship = [] if run.cannot_predict else [_build_export_card(run)]
        return Sections([measures.layout(summary)], [outputs], ship, opens_at="try")


def _make_setup(run: Run, summary: Summary) -> dict[str, Any]:
    """Make what the script needs: the route, each stored point's figures as text, and the slider's ends."""
    description = summary.description
    points = [*summary.curve, *summary.validation.points]
    unbeaten = [point for point in summary.curve if not point.dominated] or points
    ends = []
    for index, objective in enumerate(description.objectives):
        values = [point.objectives[index] for point in unbeaten]
        ends.append({"label": objective.goal, "preference": unbeaten[values.index(min(values))].preference})
    return {
        "address": make_run_url(run.id, "preview"),
        "points": [{"preference": each.preference, "figures": _format_figures(description, each)} for each in points],
        "ends": ends,
    }


def _format_figures(description: Description, point: Point) -> str:
    values = description.measures(point)
    headlines = [objective.headline for objective in description.objectives[:_MOST_FIGURES]]
    return " · ".join(f"{metric.label}:\u00a0{metric.format(values[metric.key])}" for metric in headlines)


def _build_export_card(run: Run) -> Node:
    url, name = make_run_url(run.id, "export", slider="true"), f"{slugify(run.name)}-slider.onnx"
    note = "One file for every model on the slider. It takes the position as one more input, “preference”."
    parts = [build_download_links(run), html.Div(download_link("Whole slider (ONNX)", url, name)), hint(note)]
    if not run.spec.cannot_predict:
        parts.append(hint("An export is checked against the predictions here, which can take a minute."))
    return card("Take this model with you", *parts)


clientside_callback(
    "setup => { gmooar.startOutputs(setup); return true; }",
    Output("outputs", "data-started"),  # without an output, Dash makes no first call
    Input("outputs-setup", "data"),
)
