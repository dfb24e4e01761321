"""The card of held-out images and texts whose decision flips between two preferences."""

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, dcc, html

from gmooar.tabular.objective_specs.base import TaskSpec
from gmooar.tabular.results.evidence import Example
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, format_preference, require_click
from gmooar_dashboard.panels.base import CHOICE, Choice, Query, follows_rests, on_rest
from gmooar_dashboard.panels.table.examples import format_cell, format_prediction
from gmooar_dashboard.panels.table.row_editor import get_tasks

_MAX_EXAMPLES = 12
_MAX_TEXT_LENGTH = 280


def layout() -> Node:
    """Build the card. It compares with the most accurate model until the user holds another preference."""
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
        **follows_rests(),
    )


def _build_figure(example: Example, columns: list[str], tasks: list[TaskSpec]) -> html.Figure:
    inputs = []
    for column in columns:
        cell = format_cell(example, column, _MAX_TEXT_LENGTH)
        is_text = column not in example.thumbnails and cell != ""
        inputs.append(html.Blockquote(cell) if is_text else cell)
    lines = []
    for task in tasks:
        here = example.prediction[task.name]
        there = example.baseline[task.name]
        if here.get("label") != there.get("label"):
            truth = example.cells[task.column]
            lines += [
                html.Div(html.Small(f"{task.name} is {'not known' if truth is None else truth}")),
                html.Div(["Here: ", html.Strong(format_prediction(here))]),
                html.Div(["There: ", html.Span(format_prediction(there))]),
            ]
    return html.Figure([*inputs, html.Figcaption(lines)])


@callback(
    Output("flips-against", "data"),
    Input("flips-hold", "n_clicks"),
    Input("flips-release", "n_clicks"),
    CHOICE,
    prevent_initial_call=True,
)
def _set_baseline(_holds: int, _releases: int, choice: Choice) -> list[float] | None:
    return choice["preference"] if require_click() == "flips-hold" else None


@callback(
    Output("flips-shown", "children"),
    on_rest("try"),
    Input("flips-against", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _show_flips(query: Query | None, against: list[float] | None, run_id: str) -> Node:
    if query is None:
        return None
    client, split = get_client(query["thresholds"]), query["split"]
    evidence = client.evidence(run_id, query["preference"], split, _MAX_EXAMPLES, against=against)
    columns = [column.name for column in evidence.inputs if column.kind in ("image", "text")]
    tasks = get_tasks(get_client().run(run_id))
    figures = [_build_figure(example, columns, tasks) for example in evidence.examples if example.changed]
    baseline = "the most accurate model" if against is None else f"the weights {format_preference(against)}"
    finding = (
        f"{evidence.changed:,} of {evidence.rows:,} {split} decisions differ between the weights "
        f"{format_preference(query['preference'])} (here) and {baseline} (there)."
    )
    if not figures:
        finding += " Move the slider to see some."
    elif evidence.changed > _MAX_EXAMPLES:
        finding += f" These are {_MAX_EXAMPLES}."
    return [html.P(finding, className="finding"), html.Div(figures, className="flips")]
