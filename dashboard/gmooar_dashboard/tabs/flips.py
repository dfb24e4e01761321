"""The held-out images and texts whose decision flips between two preferences."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, dcc, html

from gmooar.schema.results import Split
from gmooar.tabular.objective_specs.base import TaskSpec
from gmooar.tabular.results.evidence import Example
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, clicked, follows
from gmooar_dashboard.tabs.cut_offs import MOVED, Moved
from gmooar_dashboard.tabs.evidence import cell, said
from gmooar_dashboard.tabs.points import spelt_weights
from gmooar_dashboard.tabs.row_editor import tasks_of

_SHOWN, _LONGEST_TEXT = 12, 280


def layout() -> Node:
    buttons = [
        dmc.Button("Compare with this preference", id="flips-hold", variant="default", size="xs"),
        dmc.Button("Compare with the most accurate", id="flips-release", variant="subtle", size="xs"),
    ]
    return card(
        "Decisions that flip",
        html.Div(id="flips-shown", className="stack"),
        dmc.Group(buttons, gap="xs"),
        dcc.Store(id="flips-against"),
        id="flips",
        **follows("explore-settled"),
    )


def _figure(example: Example, columns: list[str], tasks: list[TaskSpec]) -> html.Figure:
    def shown(column: str) -> Node:
        own = cell(example, column, _LONGEST_TEXT)
        return own if column in example.thumbnails else own and html.Blockquote(own)

    lines = []
    for task in tasks:
        here, there = example.prediction[task.name], example.baseline[task.name]
        if here.get("label") != there.get("label"):
            truth = example.cells[task.column]
            lines.append(html.Div(html.Small(f"{task.name} is {'not known' if truth is None else truth}")))
            lines += [html.Div(["Here: ", html.Strong(said(here))]), html.Div(["There: ", html.Span(said(there))])]
    return html.Figure([*map(shown, columns), html.Figcaption(lines)])


@callback(
    Output("flips-against", "data"),
    Input("flips-hold", "n_clicks"),
    Input("flips-release", "n_clicks"),
    State("explore-choice", "data"),
    prevent_initial_call=True,
)
def _hold(_hold: int, _release: int, choice: dict[str, Any]) -> list[float] | None:
    return choice["preference"] if clicked() == "flips-hold" else None


@callback(
    Output("flips-shown", "children"),
    Input("explore-settled", "data"),
    Input("flips-against", "data"),
    Input("explore-split", "value"),
    State("run-id", "data"),
    MOVED,
    prevent_initial_call=True,
)
def _show(settled: dict[str, Any] | None, against: list[float] | None, split: Split, run_id: str, moved: Moved) -> Node:
    if settled is None:
        return None
    found = client(moved).evidence(run_id, settled["preference"], split, _SHOWN, against=against)
    columns = [column.name for column in found.inputs if column.kind in ("image", "text")]
    tasks = tasks_of(client().run(run_id))
    figures = [_figure(example, columns, tasks) for example in found.examples if example.changed]
    other = "the most accurate model" if against is None else f"the weights {spelt_weights(against)}"
    finding = (
        f"{found.changed:,} of {found.rows:,} {split} decisions differ between the weights "
        f"{spelt_weights(settled['preference'])} (here) and {other} (there)."
    )
    finding += " Move the slider to see some." if not figures else f" These are {_SHOWN}." * (found.changed > _SHOWN)
    return [html.P(finding, className="finding"), html.Div(figures, className="flips")]
