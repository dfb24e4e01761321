"""The card that edits one row, and shows its prediction at the chosen preference and across the whole slider."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, MATCH, Input, Output, State, callback, clientside_callback, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar.client import ApiError
from gmooar.io.datasets import Cell, Column, Kind, Row
from gmooar.paper.datasets.table_specs import BuiltInTableSpec
from gmooar.schema.results import Prediction, Split
from gmooar.schema.service import Run
from gmooar.tabular.objective_specs.base import TaskSpec
from gmooar.tabular.results.evidence import Evidence
from gmooar.tabular.spec import TableSpec
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, drop_zone, error_alert, hint, side_by_side, warning_notes
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.panels.base import (
    CHOICE,
    Choice,
    Query,
    Thresholds,
    follows_moves,
    follows_rests,
    on_move,
    on_rest,
)
from gmooar_dashboard.panels.table import row_plot
from gmooar_dashboard.panels.table.examples import format_prediction, to_editable
from gmooar_dashboard.panels.table.explanations import build_reasons

_MISSING = {"value": "?", "label": "(missing)"}
_PROBABILITY_STAYS = (
    "The slider moves the score that decides, and not the probability, so a label can be the less likely one."
)
_AMBIGUOUS_DATE = "A date could have its day or its month first. Type it as year, month and day, such as 2024-02-01."


def get_tasks(run: Run) -> list[TaskSpec]:
    """Return the classifications and regressions of a run on a table, whether uploaded or built in."""
    spec = run.spec.problem.as_table() if isinstance(run.spec.problem, BuiltInTableSpec) else run.spec.problem
    assert isinstance(spec, TableSpec)
    return spec.tasks


def fetch_first_row(run: Run, split: Split, thresholds: Thresholds) -> Evidence:
    """Fetch the row that the editor starts with: the first example when the last objective has all the weight."""
    preference = [0.0] * (len(run.objective_names) - 1) + [1.0]
    return get_client(thresholds).evidence(run.id, preference, split, examples=1)


def layout(run: Run, first: Evidence, only_decides: bool) -> Node:
    """Build the card.

    Args:
        run: The run.
        first: The result of `fetch_first_row`, which gives the fields and their first values.
        only_decides: Whether the slider moves the decisions on top of one scorer, and not the probabilities.
    """
    columns = sorted(first.inputs, key=lambda column: column.kind not in ("image", "text"))
    row = to_editable(first.examples[0])
    fields = html.Div(
        [_build_field(index, column, row) for index, column in enumerate(columns)], className="fields cells"
    )
    tasks = [task.name for task in get_tasks(run)]
    switch = dmc.SegmentedControl(
        id="editor-task", data=tasks, value=tasks[0], size="xs", display=None if len(tasks) > 1 else "none"
    )
    return card(
        "One row across the whole slider",
        html.Div(id="editor-decision", role="status"),
        html.Div(id="editor-warnings", className="stack", role="status"),
        side_by_side(fields, html.Div(id="editor-plot", className="plot")),
        hint(f"Change a cell, or press Edit on one of the rows below. {_PROBABILITY_STAYS if only_decides else ''}"),
        html.Div(id="editor-reasons", className="stack", **follows_rests()),
        dcc.Store(id="editor-columns", data=[(column.name, column.kind) for column in columns]),
        dcc.Store(id="editor-figure"),
        aside=switch,
        id="editor",
        **follows_moves(),
    )


def _build_field(index: int, column: Column, row: dict[str, dict[str, str]]) -> Node:
    value = row["texts"][column.name]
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


def _parse_cell(text: str | None, kind: Kind) -> Cell:
    """Parse a typed cell. What is no plain number, such as $12 or a mark of a missing cell, is left to the server."""
    try:
        return numbers.parse_decimal(text or "") if kind == "number" else text
    except numbers.AmbiguousError:
        raise
    except numbers.ParseError:
        return text


def _parse_row(columns: list[tuple[str, Kind]], cells: list[str | None]) -> Row:
    return {column: _parse_cell(text, kind) for (column, kind), text in zip(columns, cells, strict=True)}


def _build_decision(prediction: Prediction) -> Node:
    tasks = [html.Span([f"{task}: ", html.Strong(format_prediction(result))]) for task, result in prediction.items()]
    return html.P([html.Span("This model says"), *tasks], className="rule decision")


@callback(
    Output("editor-figure", "data"),
    Output("editor-decision", "children"),
    Output({"cell": ALL}, "error"),
    Input({"cell": ALL}, "value"),
    Input("editor-task", "value"),
    on_move("try"),
    State({"cell": ALL}, "error"),
    State("editor-columns", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _show_prediction(
    cells: list[str | None],
    task_name: str,
    query: Query | None,
    shown_errors: list[str | None],
    columns: list[tuple[str, Kind]],
    run_id: str,
) -> tuple[Any, ...]:
    if query is None:
        raise PreventUpdate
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

    paths = row_plot.trace_sliders(query)
    try:
        predictions = get_client(query["thresholds"]).trace(run_id, row, paths.preferences)
    except ApiError as error:
        return None, error_alert(_AMBIGUOUS_DATE if "day_first" in error.faults else format_error(error)), updates
    threshold = query["slider"]["thresholds"].get(task_name)
    figure = row_plot.plot(task, paths, [prediction[task_name] for prediction in predictions], threshold)
    return figure, _build_decision(predictions[0]), updates


@callback(
    Output("editor-warnings", "children"),
    Input({"cell": ALL}, "value"),
    State("editor-columns", "data"),
    CHOICE,
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _show_warnings(cells: list[str | None], columns: list[tuple[str, Kind]], choice: Choice, run_id: str) -> Node:
    """Say what is odd about the edited row, which no move of the slider changes."""
    try:
        return warning_notes(
            get_client().predict(run_id, [_parse_row(columns, cells)], preference=choice["preference"]).warnings
        )
    except (numbers.AmbiguousError, ApiError):  # the prediction above it says what is wrong
        return None


@callback(
    Output("editor-reasons", "children"),
    Input({"cell": ALL}, "value"),
    Input("editor-task", "value"),
    on_rest("try"),
    State("editor-columns", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _show_reasons(
    cells: list[str | None], task_name: str, query: Query | None, columns: list[tuple[str, Kind]], run_id: str
) -> Node:
    if query is None or len(columns) == 1:  # the only input is the only reason
        return None
    try:
        (reasons,) = get_client(query["thresholds"]).reasons(
            run_id, [_parse_row(columns, cells)], preference=query["preference"]
        )
    except (numbers.AmbiguousError, ApiError):  # the prediction above it says what is wrong
        return None
    return build_reasons(reasons[task_name])


clientside_callback(
    "figure => { if (figure) gmooar.showFigure('editor-plot', figure); return !figure; }",
    Output("editor-plot", "hidden"),
    Input("editor-figure", "data"),
    prevent_initial_call=True,
)
clientside_callback(
    "(...inputs) => gmooar.loadRow(...inputs)",
    Output({"cell": ALL}, "value"),
    Output({"cell": ALL, "part": "shown"}, "src"),
    Input({"edit-row": ALL}, "n_clicks"),
    State("editor-rows", "data", allow_optional=True),
    State("editor-columns", "data"),
    prevent_initial_call=True,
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
