"""Edit one row, and see its prediction across the whole slider."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.spec.datasets import Cell, Column
from gmooar.spec.fairness_sets import BuiltInTableSpec
from gmooar.spec.objectives import Classification, Regression
from gmooar.spec.results import Matrix
from gmooar.spec.service import Run
from gmooar.spec.table import TableSpec
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, clicked, hint, problem
from gmooar_dashboard.figures.row_trace import row_trace

_STEPS = 20
_LINES = 5


def _tasks(run: Run) -> list[Classification | Regression]:
    spec = run.spec.problem.as_table() if isinstance(run.spec.problem, BuiltInTableSpec) else run.spec.problem
    assert isinstance(spec, TableSpec)
    return spec.tasks


def _text(cell: Cell) -> str:
    return "" if cell is None else str(cell)


def _field(index: int, column: Column, cell: Cell) -> Node:
    common = {"id": {"cell": index}, "label": column.name, "value": _text(cell), "size": "xs", "debounce": 300}
    if column.kind == "category" and column.values:
        return dmc.Select(data=column.values, searchable=True, clearable=False, placeholder="missing", **common)
    return dmc.TextInput(placeholder="missing", **common)


def layout(run: Run) -> Node:
    found = client().evidence(run.id, [0.0] * (len(run.objective_names) - 1) + [1.0], "validation", examples=1)
    fields = [_field(i, column, found.examples[0].cells[column.name]) for i, column in enumerate(found.inputs)]
    names = [task.name for task in _tasks(run)]
    task = dmc.SegmentedControl(
        id="editor-task", data=names, value=names[0], size="xs", display=None if names[1:] else "none"
    )
    plot = html.Div([html.Div(id="editor-error"), html.Div(id="editor-plot", className="plot")], className="stack")
    return card(
        "One row across the whole slider",
        hint("Change a cell, or press Edit on a row above."),
        html.Div([html.Div(fields, className="fields cells"), plot], className="columns even"),
        dcc.Store(id="editor-columns", data=[column.name for column in found.inputs]),
        dcc.Store(id="editor-figure"),
        aside=task,
        id="editor",
    )


@callback(
    Output({"cell": ALL}, "value"),
    Input({"edit-row": ALL}, "n_clicks"),
    State("explore-reply", "data"),
    State("editor-columns", "data"),
    prevent_initial_call=True,
)
def _take_row(_: list[int], reply: dict[str, Any], columns: list[str]) -> list[str]:
    row = reply["rows"][clicked()["edit-row"]]
    return [_text(row[name]) for name in columns]


def _paths(setup: dict[str, Any]) -> tuple[dict[str, Matrix], tuple[str, str]]:
    """The preferences along each slider, and the names of the sliders' ends."""
    names = setup["names"]
    if len(names) == 2:
        return {"": [stop["preference"] for stop in setup["curve"]]}, (setup["goals"][0], setup["goals"][1])
    weights = [step / _STEPS for step in range(_STEPS + 1)]
    paths = {
        f"Weight on {name}": [[w if other == name else (1 - w) / (len(names) - 1) for other in names] for w in weights]
        for name in names[:_LINES]
    }
    return paths, ("No weight", "All of it")


@callback(
    Output("editor-figure", "data"),
    Output("editor-error", "children"),
    Input({"cell": ALL}, "value"),
    Input("editor-task", "value"),
    State("editor-columns", "data"),
    State("explore-setup", "data"),
    State("run-id", "data"),
)
def _trace(cells: list[Cell], name: str, columns: list[str], setup: dict[str, Any], run_id: str) -> tuple[Any, Node]:
    task = next(task for task in _tasks(client().run(run_id)) if task.name == name)
    paths, ends = _paths(setup)
    row = dict(zip(columns, cells, strict=True))
    try:
        said = {
            path: [p[name] for p in client().trace(run_id, row, preferences)] for path, preferences in paths.items()
        }
    except ApiError as error:
        return no_update, problem(str(error))
    if isinstance(task, Regression):
        return row_trace({path: [p["value"] for p in line] for path, line in said.items()}, ends, name, None), None
    label = task.favourable or next(iter(said.values()))[0]["label"]
    lines = {path: [p["probabilities"][label] for p in line] for path, line in said.items()}
    return row_trace(lines, ends, f"Probability of {label}", task.threshold), None


clientside_callback(
    "figure => { if (figure) gmooar.showFigure('editor-plot', figure); }", Input("editor-figure", "data")
)
clientside_callback(
    "clicks => { if (clicks.some(Boolean)) document.getElementById('editor').scrollIntoView({block: 'nearest'}); }",
    Input({"edit-row": ALL}, "n_clicks"),
)
