"""Edit one row, and see its prediction at this preference and across the whole slider."""

import itertools
import math
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, State, callback, clientside_callback, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.io.datasets import Cell, Column, Kind
from gmooar.paper.datasets.table_specs import BuiltInTableSpec
from gmooar.schema.pretrained import HELD_OUT
from gmooar.schema.results import Matrix, Prediction
from gmooar.schema.service import Run
from gmooar.tabular.objective_specs.base import TaskSpec
from gmooar.tabular.results.evidence import Evidence, Example
from gmooar.tabular.spec import TableSpec
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, clicked, drop_zone, follows, hint, problem
from gmooar_dashboard.figures.row_trace import row_trace
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.mistakes import causes
from gmooar_dashboard.tabs import why
from gmooar_dashboard.tabs.cut_offs import MOVED, Moved
from gmooar_dashboard.tabs.evidence import said
from gmooar_dashboard.tabs.points import spelt_weights

_STEPS = 20
_LINES = 5
_MISSING = {"value": "?", "label": "(missing)"}
_DATE_ADVICE = "A date could have its day or its month first. Type it as year, month and day, such as 2024-02-01."


def tasks_of(run: Run) -> list[TaskSpec]:
    spec = run.spec.problem.as_table() if isinstance(run.spec.problem, BuiltInTableSpec) else run.spec.problem
    assert isinstance(spec, TableSpec)
    return spec.tasks


def _text(cell: Cell) -> str:
    return "" if cell is None else str(cell)


def editable(example: Example) -> dict[str, Any]:
    """A held-out image goes by its name, since its thumbnail would get another answer."""
    cells = example.cells | {name: f"{HELD_OUT}{example.cells[name]}" for name in example.thumbnails}
    return {"cells": cells, "thumbnails": example.thumbnails}


def _field(index: int, column: Column, row: dict[str, Any]) -> Node:
    value = _text(row["cells"][column.name])
    common = {"id": {"cell": index}, "label": column.name, "value": value, "size": "xs", "debounce": 300}
    if column.kind == "image":
        shown = html.Img(
            id={"cell": index, "part": "shown"},
            src=row["thumbnails"][column.name],
            alt=column.name,
            className="thumbnail",
        )
        drop = drop_zone(
            {"cell": index, "part": "file"}, "Drop an image", f"JPEG, PNG or WebP, for the column {column.name}"
        )
        return html.Div([shown, drop, html.Div(dmc.TextInput(**common), hidden=True)], className="image-cell whole-row")
    if column.kind == "text":
        return dmc.Textarea(
            placeholder="Type a sentence", autosize=True, minRows=3, maxRows=8, className="whole-row", **common
        )
    if column.kind == "category" and column.values:
        return dmc.Select(
            data=[*column.values, _MISSING], searchable=True, allowDeselect=False, placeholder="missing", **common
        )
    return dmc.TextInput(placeholder="missing", **common)


def first_row(run: Run, moved: Moved) -> Evidence:
    return client(moved).evidence(run.id, [0.0] * (len(run.objective_names) - 1) + [1.0], "validation", examples=1)


def layout(run: Run, found: Evidence) -> Node:
    columns = sorted(found.inputs, key=lambda column: column.kind not in ("image", "text"))
    row = editable(found.examples[0])
    fields = [_field(index, column, row) for index, column in enumerate(columns)]
    names = [task.name for task in tasks_of(run)]
    task = dmc.SegmentedControl(
        id="editor-task", data=names, value=names[0], size="xs", display=None if names[1:] else "none"
    )
    plot = html.Div(
        [html.Div(id="editor-decision", role="status"), html.Div(id="editor-plot", className="plot")], className="stack"
    )
    why_row = html.Div(id="editor-reasons", className="stack", **follows("explore-settled"))
    return card(
        "One row across the whole slider",
        hint("Change a cell, or press Edit on a held-out row."),
        html.Div(
            [html.Div([html.Div(fields, className="fields cells"), why_row], className="stack"), plot],
            className="columns even",
        ),
        dcc.Store(id="editor-columns", data=[(column.name, column.kind) for column in columns]),
        dcc.Store(id="editor-figure"),
        aside=task,
        id="editor",
        **follows("explore-choice"),
    )


@callback(
    Output({"cell": ALL}, "value"),
    Output({"cell": ALL, "part": "shown"}, "src"),
    Input({"edit-row": ALL}, "n_clicks"),
    State("explore-reply", "data"),
    State("editor-columns", "data"),
    prevent_initial_call=True,
)
def _take_row(_: list[int], reply: dict[str, Any], columns: list[tuple[str, Kind]]) -> tuple[list[str], ...]:
    row = reply["rows"][clicked()["edit-row"]]
    thumbnails = [row["thumbnails"][name] for name, kind in columns if kind == "image"]
    return [_text(row["cells"][name]) for name, _ in columns], thumbnails


def _read(text: str | None, kind: Kind) -> Cell:
    """What is no plain number, such as $12 or a mark of a missing cell, is left to the server."""
    try:
        return numbers.decimal(text or "") if kind == "number" else text
    except numbers.AmbiguousError:
        raise
    except numbers.UnreadableError:
        return text


def _with_weight(preference: list[float], moved: int, weight: float) -> list[float]:
    """As its slider would move it: the other weights keep their proportions."""
    others = [0 if index == moved else value + 1e-12 for index, value in enumerate(preference)]
    return [weight if index == moved else (1 - weight) * value / sum(others) for index, value in enumerate(others)]


def _paths(setup: dict[str, Any], preference: list[float]) -> tuple[dict[str, Matrix], list[float], tuple[str, str]]:
    """The preferences along each slider, where `preference` lies on each, and the names of the sliders' ends."""
    names = setup["names"]
    if len(names) == 2:
        stops = [stop["preference"] for stop in setup["curve"]]
        nearest = min(range(len(stops)), key=lambda index: math.dist(stops[index], preference))
        return {"": stops}, [nearest / max(len(stops) - 1, 1)], (setup["goals"][0], setup["goals"][1])
    paths = {
        f"Weight on {name}": [_with_weight(preference, index, step / _STEPS) for step in range(_STEPS + 1)]
        for index, name in enumerate(names[:_LINES])
    }
    return paths, preference[:_LINES], ("No weight", "All of it")


def _decision(prediction: Prediction, preference: list[float]) -> Node:
    answers = [html.Span([f"{name}: ", html.Strong(said(answer))]) for name, answer in prediction.items()]
    return html.P([html.Span(f"At the weights {spelt_weights(preference)}"), *answers], className="rule decision")


@callback(
    Output("editor-figure", "data"),
    Output("editor-decision", "children"),
    Output({"cell": ALL}, "error"),
    Input({"cell": ALL}, "value"),
    Input("editor-task", "value"),
    Input("explore-asked", "data"),
    State({"cell": ALL}, "error"),
    State("editor-columns", "data"),
    State("explore-setup", "data"),
    State("run-id", "data"),
    MOVED,
    prevent_initial_call=True,
)
def _trace(
    cells: list[str | None],
    name: str,
    asked: dict[str, Any],
    marked: list[str | None],
    columns: list[tuple[str, Kind]],
    setup: dict[str, Any],
    run_id: str,
    moved: Moved,
) -> tuple[Any, ...]:
    task = next(task for task in tasks_of(client().run(run_id)) if task.name == name)
    row, mistakes = {}, {}
    for index, ((column, kind), text) in enumerate(zip(columns, cells, strict=True)):
        try:
            row[column] = _read(text, kind)
        except numbers.AmbiguousError as error:
            mistakes[index] = str(error)
    # Only where it changes: drawing every field again would make the slider stutter.
    errors = [no_update if mistakes.get(index) == old else mistakes.get(index) for index, old in enumerate(marked)]
    if mistakes:
        return None, hint("Correct the marked cell to see this row's prediction."), errors
    preference = asked["preference"]
    paths, places, ends = _paths(setup, preference)
    try:
        here, *others = client(moved).trace(run_id, row, [preference, *itertools.chain(*paths.values())])
    except ApiError as error:
        return None, problem(_DATE_ADVICE if "day_first" in error.faults else causes(error)), errors
    (value, *values), measure, threshold = task.trace([prediction[name] for prediction in (here, *others)])
    along, threshold = iter(values), moved.get(name, threshold)
    lines = {path: list(itertools.islice(along, len(preferences))) for path, preferences in paths.items()}
    return row_trace(lines, places, value, ends, measure, threshold), _decision(here, preference), errors


@callback(
    Output("editor-reasons", "children"),
    Input({"cell": ALL}, "value"),
    Input("editor-task", "value"),
    Input("explore-settled", "data"),
    State("editor-columns", "data"),
    State("run-id", "data"),
    MOVED,
    prevent_initial_call=True,
)
def _reasons(*inputs: Any) -> Node:
    cells, task, settled, columns, run_id, moved = inputs
    if settled is None:
        return None
    try:
        row = {column: _read(text, kind) for (column, kind), text in zip(columns, cells, strict=True)}
        (found,) = client(moved).reasons(run_id, settled["preference"], [row])
    except (numbers.AmbiguousError, ApiError):  # the prediction beside it says what is wrong
        return None
    return why.reasons(found[task])


clientside_callback(
    "figure => (figure && gmooar.showFigure('editor-plot', figure), !figure)",
    Output("editor-plot", "hidden"),
    Input("editor-figure", "data"),
    prevent_initial_call=True,
)
clientside_callback(
    "clicks => { if (clicks.some(Boolean)) document.getElementById('editor').scrollIntoView({block: 'nearest'}); }",
    Input({"edit-row": ALL}, "n_clicks"),
)
clientside_callback(
    "file => file ? [file, file, null] : Array(3).fill(dash_clientside.no_update)",  # emptied, to take the same again
    Output({"cell": MATCH}, "value", allow_duplicate=True),
    Output({"cell": MATCH, "part": "shown"}, "src", allow_duplicate=True),
    Output({"cell": MATCH, "part": "file"}, "contents"),
    Input({"cell": MATCH, "part": "file"}, "contents"),
    prevent_initial_call=True,
)
