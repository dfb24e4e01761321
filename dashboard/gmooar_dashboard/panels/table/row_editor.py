"""The card that edits one row, and shows its prediction at the chosen preference and across the whole slider."""

import itertools
import math
from typing import Any, NamedTuple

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
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import (
    Node,
    card,
    drop_zone,
    error_alert,
    follows,
    format_preference,
    hint,
    require_click,
    side_by_side,
)
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.panels.base import THRESHOLDS, Thresholds
from gmooar_dashboard.panels.table.evidence import format_prediction
from gmooar_dashboard.panels.table.explanations import build_reasons
from gmooar_dashboard.panels.table.figures import plot_row

_STEPS = 20
_MAX_SLIDERS = 5
_MISSING = {"value": "?", "label": "(missing)"}
_AMBIGUOUS_DATE = "A date could have its day or its month first. Type it as year, month and day, such as 2024-02-01."


class _Sliders(NamedTuple):
    """The preferences along each slider, where the chosen one lies on each, and the names of their two ends."""

    paths: dict[str, Matrix]
    positions: list[float]
    end_labels: tuple[str, str]


def get_tasks(run: Run) -> list[TaskSpec]:
    """Return the classifications and regressions of a run on a table, whether uploaded or built in."""
    spec = run.spec.problem.as_table() if isinstance(run.spec.problem, BuiltInTableSpec) else run.spec.problem
    assert isinstance(spec, TableSpec)
    return spec.tasks


def to_editable(example: Example) -> dict[str, Any]:
    """Convert a held-out row to the editor's JSON.

    An image is referred to by its name, since its thumbnail would get another prediction.
    """
    cells = example.cells | {name: f"{HELD_OUT}{example.cells[name]}" for name in example.thumbnails}
    return {"cells": cells, "thumbnails": example.thumbnails}


def fetch_first_row(run: Run, thresholds: Thresholds) -> Evidence:
    """Fetch the row that the editor starts with: the first example when the last objective has all the weight."""
    preference = [0.0] * (len(run.objective_names) - 1) + [1.0]
    return get_client(thresholds).evidence(run.id, preference, "validation", examples=1)


def layout(run: Run, first: Evidence) -> Node:
    """Build the card, with a field for each input, filled in from the result of `fetch_first_row`."""
    columns = sorted(first.inputs, key=lambda column: column.kind not in ("image", "text"))
    row = to_editable(first.examples[0])
    fields = html.Div(
        [_build_field(index, column, row) for index, column in enumerate(columns)], className="fields cells"
    )
    reasons = html.Div(id="editor-reasons", className="stack", **follows("explore-settled"))
    result = [html.Div(id="editor-decision", role="status"), html.Div(id="editor-plot", className="plot")]
    tasks = [task.name for task in get_tasks(run)]
    switch = dmc.SegmentedControl(
        id="editor-task", data=tasks, value=tasks[0], size="xs", display=None if len(tasks) > 1 else "none"
    )
    return card(
        "One row across the whole slider",
        hint("Change a cell, or press Edit on a held-out row."),
        side_by_side(html.Div([fields, reasons], className="stack"), html.Div(result, className="stack")),
        dcc.Store(id="editor-columns", data=[(column.name, column.kind) for column in columns]),
        dcc.Store(id="editor-figure"),
        aside=switch,
        id="editor",
        **follows("explore-choice"),
    )


def _to_text(cell: Cell) -> str:
    return "" if cell is None else str(cell)


def _build_field(index: int, column: Column, row: dict[str, Any]) -> Node:
    value = _to_text(row["cells"][column.name])
    props = {"id": {"cell": index}, "label": column.name, "value": value, "size": "xs", "debounce": 300}
    if column.kind == "image":
        image = html.Img(
            id={"cell": index, "part": "shown"},
            src=row["thumbnails"][column.name],
            alt=column.name,
            className="thumbnail",
        )
        drop = drop_zone(
            {"cell": index, "part": "file"}, "Drop an image", f"JPEG, PNG or WebP, for the column {column.name}"
        )
        return html.Div([image, drop, html.Div(dmc.TextInput(**props), hidden=True)], className="image-cell whole-row")
    if column.kind == "text":
        return dmc.Textarea(
            placeholder="Type a sentence", autosize=True, minRows=3, maxRows=8, className="whole-row", **props
        )
    if column.kind == "category" and column.values:
        return dmc.Select(
            data=[*column.values, _MISSING], searchable=True, allowDeselect=False, placeholder="missing", **props
        )
    return dmc.TextInput(placeholder="missing", **props)


@callback(
    Output({"cell": ALL}, "value"),
    Output({"cell": ALL, "part": "shown"}, "src"),
    Input({"edit-row": ALL}, "n_clicks"),
    State("explore-reply", "data"),
    State("editor-columns", "data"),
    prevent_initial_call=True,
)
def _load_row(_clicks: list[int], reply: dict[str, Any], columns: list[tuple[str, Kind]]) -> tuple[list[str], ...]:
    row = reply["rows"][require_click()["edit-row"]]
    thumbnails = [row["thumbnails"][name] for name, kind in columns if kind == "image"]
    return [_to_text(row["cells"][name]) for name, _ in columns], thumbnails


def _parse_cell(text: str | None, kind: Kind) -> Cell:
    """Parse a typed cell. What is no plain number, such as $12 or a mark of a missing cell, is left to the server."""
    try:
        return numbers.parse_decimal(text or "") if kind == "number" else text
    except numbers.AmbiguousError:
        raise
    except numbers.ParseError:
        return text


def _set_weight(preference: list[float], objective: int, weight: float) -> list[float]:
    """Set one weight as its slider would: the other weights keep their proportions."""
    others = [0 if index == objective else value + 1e-12 for index, value in enumerate(preference)]
    return [weight if index == objective else (1 - weight) * value / sum(others) for index, value in enumerate(others)]


def _trace_sliders(setup: dict[str, Any], preference: list[float]) -> _Sliders:
    names = setup["names"]
    if len(names) == 2:
        stops = [stop["preference"] for stop in setup["curve"]]
        nearest = min(range(len(stops)), key=lambda index: math.dist(stops[index], preference))
        return _Sliders({"": stops}, [nearest / max(len(stops) - 1, 1)], (setup["goals"][0], setup["goals"][1]))
    paths = {
        f"Weight on {name}": [_set_weight(preference, index, step / _STEPS) for step in range(_STEPS + 1)]
        for index, name in enumerate(names[:_MAX_SLIDERS])
    }
    return _Sliders(paths, preference[:_MAX_SLIDERS], ("No weight", "All of it"))


def _build_decision(prediction: Prediction, preference: list[float]) -> Node:
    tasks = [html.Span([f"{task}: ", html.Strong(format_prediction(result))]) for task, result in prediction.items()]
    return html.P([html.Span(f"At the weights {format_preference(preference)}"), *tasks], className="rule decision")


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
    THRESHOLDS,
    prevent_initial_call=True,
)
def _show_prediction(
    cells: list[str | None],
    task_name: str,
    asked: dict[str, Any],
    shown_errors: list[str | None],
    columns: list[tuple[str, Kind]],
    setup: dict[str, Any],
    run_id: str,
    thresholds: Thresholds,
) -> tuple[Any, ...]:
    task = next(task for task in get_tasks(get_client().run(run_id)) if task.name == task_name)
    row = {}
    errors = {}
    for index, ((column, kind), text) in enumerate(zip(columns, cells, strict=True)):
        try:
            row[column] = _parse_cell(text, kind)
        except numbers.AmbiguousError as error:
            errors[index] = str(error)
    # Only the errors that change are sent: drawing every field again would make the slider stutter.
    updates = [no_update if errors.get(index) == old else errors.get(index) for index, old in enumerate(shown_errors)]
    if errors:
        return None, hint("Correct the marked cell to see this row's prediction."), updates

    preference = asked["preference"]
    sliders = _trace_sliders(setup, preference)
    preferences = [preference, *itertools.chain(*sliders.paths.values())]
    try:
        predictions = get_client(thresholds).trace(run_id, row, preferences)
    except ApiError as error:
        return None, error_alert(_AMBIGUOUS_DATE if "day_first" in error.faults else format_error(error)), updates
    values, measure, is_share = task.trace([prediction[task_name] for prediction in predictions])
    along_paths = iter(values[1:])
    lines = {name: list(itertools.islice(along_paths, len(path))) for name, path in sliders.paths.items()}
    threshold = setup["thresholds"].get(task_name)
    figure = plot_row(lines, sliders.positions, values[0], sliders.end_labels, measure, is_share, threshold)
    return figure, _build_decision(predictions[0], preference), updates


@callback(
    Output("editor-reasons", "children"),
    Input({"cell": ALL}, "value"),
    Input("editor-task", "value"),
    Input("explore-settled", "data"),
    State("editor-columns", "data"),
    State("run-id", "data"),
    THRESHOLDS,
    prevent_initial_call=True,
)
def _show_reasons(
    cells: list[str | None],
    task_name: str,
    settled: dict[str, Any] | None,
    columns: list[tuple[str, Kind]],
    run_id: str,
    thresholds: Thresholds,
) -> Node:
    if settled is None:
        return None
    try:
        row = {column: _parse_cell(text, kind) for (column, kind), text in zip(columns, cells, strict=True)}
        (reasons,) = get_client(thresholds).reasons(run_id, settled["preference"], [row])
    except (numbers.AmbiguousError, ApiError):  # the prediction beside it says what is wrong
        return None
    return build_reasons(reasons[task_name])


clientside_callback(
    "figure => { if (figure) gmooar.showFigure('editor-plot', figure); return !figure; }",
    Output("editor-plot", "hidden"),
    Input("editor-figure", "data"),
    prevent_initial_call=True,
)
clientside_callback(
    "clicks => { if (clicks.some(Boolean)) document.getElementById('editor').scrollIntoView({block: 'nearest'}); }",
    Input({"edit-row": ALL}, "n_clicks"),
)
# A dropped image becomes the cell and its thumbnail. The drop zone is emptied, to take the same file again.
clientside_callback(
    "file => file ? [file, file, null] : Array(3).fill(dash_clientside.no_update)",
    Output({"cell": MATCH}, "value", allow_duplicate=True),
    Output({"cell": MATCH, "part": "shown"}, "src", allow_duplicate=True),
    Output({"cell": MATCH, "part": "file"}, "contents"),
    Input({"cell": MATCH, "part": "file"}, "contents"),
    prevent_initial_call=True,
)
