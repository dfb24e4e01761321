"""The Explore tab: the front, the preference, and the figures at it.

assets/explore.js owns the preference. It writes to the store `explore-asked` one question at a time, and takes
moves from the store `explore-move`. Both hold `{preference, goal}`, where `goal` is what selected it, if anything.
"""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, clientside_callback, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.errors import InputError
from gmooar.spec import preference as preferences
from gmooar.spec.description import Description
from gmooar.spec.evidence import Evidence
from gmooar.spec.results import Point, Split, Summary
from gmooar.spec.service import Run
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, cautions, folded, hint
from gmooar_dashboard.figures.front import views
from gmooar_dashboard.tabs import choosing, evidence, outputs, pictures, pins, row_editor, shipping
from gmooar_dashboard.tabs.points import drawn, slider_stops
from gmooar_dashboard.tabs.training import losses_switch


def _first_move(run: Run, summary: Summary, from_address: str) -> tuple[dict[str, Any], Node]:
    try:
        return {"preference": preferences.normalised(preferences.parse(from_address), run.objective_names)}, None
    except InputError:
        pass
    try:
        return choosing.chosen(run.id, {})
    except ApiError:  # nothing is worth suggesting, and the run's warnings say why
        return {"preference": summary.validation.points[0].preference}, None


def layout(run: Run, preference: str) -> html.Div:
    summary = client().summary(run.id)
    description = summary.description
    move, rule = _first_move(run, summary, preference)
    setup = {
        "views": views(description, ["curve", "faded", "solutions", "pins", "choice"], bool(summary.region)),
        "region": [drawn(description, point) for point in summary.region],
        "names": description.objective_names,
        "goals": [objective.goal for objective in description.objectives],
        "truth": description.true_front,
        "curve": [drawn(description, point) for point in slider_stops(summary)],
        "solutions": [drawn(description, point) for point in summary.validation.points],
    }
    front = card(
        "The front" if description.inputs == "none" else "The front, on validation",
        html.Div(id="explore-front", className="plot tall"),
        hint("Lower is better on every axis, and gaining on one costs on another. Click a point to go there."),
        hint("Drag along an axis to keep only the solutions that cross there.")
        if len(run.objective_names) > 3
        else None,
        aside=losses_switch("explore-losses", description),
    )
    typed = dmc.TextInput(id="explore-typed", label=f"Weights for {', '.join(run.objective_names)}", debounce=True)
    side = [
        card("What matters more?", html.Div(id="explore-control"), folded("Type a preference", typed)),
        card(None, html.Div(id="explore-figures", className="stack", role="status")),
        choosing.layout(description, rule),
    ]
    split = dmc.SegmentedControl(id="explore-split", data=["validation", "test"], value="validation", size="xs")
    answer = html.Div(id="explore-answer", className="stack")
    below: list[Node] = [card("Predictions at this preference", answer, aside=split)]
    if run.cannot_predict:
        reason = f"This server cannot run the model. {run.cannot_predict} The figures are the nearest stored point's."
        remedy = "To predict here, install the problem on the server as a plug-in, and fit it by its kind."
        split.display = "none"
        below = [card("No predictions here", html.P(reason), hint(remedy), answer, aside=split), pins.layout()]
    elif description.inputs == "rows":
        below += [row_editor.layout(run), html.Div([shipping.layout(), pins.layout()], className="columns even")]
    elif description.inputs == "pictures":
        below += [html.Div([pictures.own_picture(), pins.layout()], className="columns even")]
    else:
        split.display = "none"
        below += [pins.layout()]
    stores = [
        dcc.Store(id="explore-setup", data=setup),
        dcc.Store(id="explore-description", data=description.model_dump(exclude={"true_front"})),
        dcc.Store(id="explore-runs-here", data=not run.cannot_predict),
        dcc.Store(id="explore-move", data=move),
        dcc.Store(id="explore-asked"),
        dcc.Store(id="explore-reply"),
    ]
    top = html.Div([front, html.Div(side, className="stack")], className="columns")
    return html.Div([*cautions(summary.notes), top, *below, *stores], className="stack")


def _figures(description: Description, point: Point, test: Point | None, found: Evidence | None) -> list[Node]:
    tiles = []
    source = f"on {description.quick_rows} of validation" if description.quick_rows else "on validation"
    for metric in description.quoted:
        value = metric.format(description.measures(point)[metric.key])
        on_test = f"; {metric.format(description.measures(test)[metric.key])} on test" if test else ""
        splits = None if description.inputs == "none" else hint(source + on_test)
        tiles.append(html.Div([html.Span(metric.label), html.Strong(value), splits]))
    notes = ["This model gives nearly everyone the same answer."] if point.constant else []
    notes += ["A solution on the front beats this model on every objective."] if point.dominated and found else []
    return [html.Div(tiles, className="tiles"), *(evidence.in_brief(found) if found else []), *cautions(notes)]


@callback(
    Output("explore-figures", "children"),
    Output("explore-answer", "children"),
    Output("explore-reply", "data"),
    Input("explore-asked", "data"),
    Input("explore-split", "value"),
    State("run-id", "data"),
    State("explore-description", "data"),
    State("explore-runs-here", "data"),
    prevent_initial_call=True,
)
def _answer(
    asked: dict[str, Any], split: Split, run_id: str, described: dict[str, Any], runs_here: bool
) -> tuple[Any, ...]:
    description, preference = Description.model_validate(described), asked["preference"]
    answer: list[Node] = []
    if not runs_here:
        description.quick_rows = None
        point, test, found = client().evaluate(run_id, preference), None, None
    elif description.inputs == "none":
        point, test, found = client().evaluate(run_id, preference), None, None
        answer = outputs.decision_vector(description, client().predict(run_id, preference).predictions[0]["x"]["value"])
    elif description.inputs == "tensors":
        point, test, found = client().evaluate(run_id, preference, rows=description.quick_rows), None, None
        answer = outputs.network_outputs(client().predict(run_id, preference).predictions)
    elif description.inputs == "pictures":
        point, found = client().evaluate(run_id, preference, rows=description.quick_rows), None
        # A whole test split of pictures takes seconds, so it is scored only when asked for.
        test = client().evaluate(run_id, preference, "test", description.quick_rows) if split == "test" else None
        answer = pictures.gallery(client().pictures(run_id, preference, split), split)
    else:
        found = client().evidence(run_id, preference, split, examples=8)
        point = found.point if split == "validation" else client().evaluate(run_id, preference)
        test = found.point if split == "test" else client().evaluate(run_id, preference, "test")
        answer = evidence.in_full(description, found)
    reply = {
        "number": asked["number"],
        "point": None if description.quick_rows else drawn(description, point),
        "rows": [example.cells for example in found.examples] if found else [],
    }
    return _figures(description, point, test, found), answer, reply


@callback(
    Output("explore-move", "data", allow_duplicate=True),
    Output("explore-typed", "error"),
    Output("choosing-result", "children", allow_duplicate=True),
    Input("explore-typed", "value"),
    State("explore-setup", "data"),
    prevent_initial_call=True,
)
def _typed(text: str, setup: dict[str, Any]) -> tuple[Any, ...]:
    if not text:
        return no_update, None, no_update
    try:
        return {"preference": preferences.normalised(preferences.parse(text), setup["names"])}, None, None
    except InputError as error:
        return no_update, error.cause, no_update


clientside_callback(
    "(...inputs) => { gmooar.explore(...inputs); }",
    Input("explore-move", "data"),
    Input("explore-reply", "data"),
    Input("explore-losses", "checked"),
    Input("pins-drawn", "data"),
    State("explore-setup", "data"),
)
