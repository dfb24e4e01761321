"""The panel for a user's own network. assets/network.js draws its outputs."""

import json
from typing import Any

from dash import Input, Output, clientside_callback, dcc, html

from gmooar.schema.description import Description
from gmooar.schema.preview import PreviewLayout
from gmooar.schema.results import Point, Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client, make_run_url
from gmooar_dashboard.components import Node, card, download_link, hint, slugify, spinner
from gmooar_dashboard.panels import measures
from gmooar_dashboard.panels.base import Panel, Query, Sections, place_answer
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
        ship = [] if run.cannot_predict else [_build_export_card(run), card("Use it", place_answer("ship"))]
        return Sections([measures.layout(summary)], [outputs], ship, opens_at="try")

    def answer(self, run_id: str, description: Description, query: Query) -> list[Node]:
        """Show how to run the chosen model from its export, and on this server."""
        layout = get_client().preview_layout(run_id)
        if layout.fault:
            return [hint(layout.fault)]
        preference = [round(share, 6) for share in query["preference"]]
        rows = ", ".join(f"{json.dumps(name)}: [...]" for name in layout.input_names)
        request = f'POST {make_run_url(run_id, "predict")}\n{{"preference": {preference}, "inputs": [{{{rows}}}]}}'
        return [
            hint("The whole slider runs with ONNX Runtime alone. The export of one model takes no preference."),
            html.Pre(_write_example(layout, preference)),
            hint("Or ask this server, with one entry in “inputs” for each row."),
            html.Pre(request),
        ]


def _write_example(layout: PreviewLayout, preference: list[float]) -> str:
    """Write a script that runs the exported slider, with each input's shape as the samples have it."""
    shapes = {each.name: ["rows", *each.shape] if each.per_sample else each.shape for each in layout.inputs}
    lines = [
        "import numpy as np",
        "import onnxruntime",
        "",
        "session = onnxruntime.InferenceSession(path)",
        "inputs = {",
    ]
    for name in layout.input_names:
        shape = f" of shape [{', '.join(map(str, shapes[name]))}]" if name in shapes else ""
        lines.append(f"    {json.dumps(name)}: ...,  # a NumPy array{shape}")
    lines += [f'    "preference": np.array({preference}, np.float32),', "}"]
    names = ", ".join(json.dumps(tensor.name) for tensor in layout.outputs)
    lines.append("outputs = session.run(None, inputs)" + (f"  # {names}" if names else ""))
    return "\n".join(lines)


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
