"""The Explore tab: the front, the preference, and the figures at it.

assets/explore.js owns the choice: `{preference, goal}`, where `goal` is what selected it, if anything. It takes moves
from the store `explore-move`, each with the `band` of its goal's bounds if it has one. It keeps the present choice in
`explore-choice`, and asks for its figures through `explore-asked`, one question at a time. What is slower to work out
waits for `explore-settled`.
"""

import math
import operator
import uuid
from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, clientside_callback, dcc, html, no_update

from gmooar.errors import InputError
from gmooar.schema import preference as preferences
from gmooar.schema.description import Description
from gmooar.schema.goal import Goal
from gmooar.schema.results import Matrix, Point, Split, Summary
from gmooar.schema.service import Run
from gmooar.tabular.results.evidence import Evidence
from gmooar_dashboard import address
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, cautions, clicked, folded, follows, hint
from gmooar_dashboard.figures.front import CHALLENGERS, views
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.tabs import (
    auditing,
    axes,
    choosing,
    cut_offs,
    evidence,
    flips,
    images,
    outputs,
    pins,
    row_editor,
    shipping,
    why,
    writing,
)
from gmooar_dashboard.tabs.points import drawn, lacks_conflict, slider_stops, spelt_weights
from gmooar_dashboard.tabs.training import losses_switch

_SPLITS = ("validation", "test")
_NO_CONFLICT = (
    "This run found no trade-off: one of its models is about its best at both objectives, so the figures need not "
    "follow the slider's labels. If you expected one, train for longer."
)


def _controls(run: Run, summary: Summary, conflict: bool) -> Node:
    label = f"Weights for {', '.join(run.objective_names)}"
    apply = dmc.Button("Apply", id="explore-apply", variant="subtle", size="compact-sm")
    typed = dmc.TextInput(
        id="explore-typed", label=label, rightSection=apply, rightSectionWidth=72, rightSectionPointerEvents="all"
    )
    cut = None if run.cannot_predict else cut_offs.layout(summary.trained_thresholds, summary.thresholds)
    notes = [] if conflict else cautions([_NO_CONFLICT])
    return card("What matters more?", html.Div(id="explore-control"), *notes, folded("Type a preference", typed), cut)


def layout(run: Run, query: Mapping[str, str]) -> html.Div:
    summary, link_notes = cut_offs.summary_in(run, query)
    description, moved = summary.description, summary.thresholds
    conflict = not lacks_conflict(summary)
    banded = bool(summary.certifying_rows) and len(description.objectives) == 2
    move, rule = choosing.first_move(run, summary, query)
    challengers = dict(zip(CHALLENGERS, summary.challengers, strict=False))
    roles = [*["band"] * banded, *["curve"] * conflict, "faded", "solutions", *challengers, "pins", "choice"]
    legend = {role: each.name for role, each in challengers.items()}
    setup: dict[str, Any] = {
        "views": views(description, roles, bool(summary.region), legend),
        "roles": ["region"] * bool(summary.region) + [role for role in roles if role != "band"],
        "legend": legend,
        "challengers": {
            role: drawn(description, each.validation) | {"name": each.name} for role, each in challengers.items()
        },
        "region": [drawn(description, point) for point in summary.region],
        "names": description.objective_names,
        "goals": [objective.goal for objective in description.objectives],
        "truth": description.true_front,
        "curve": [drawn(description, point) for point in slider_stops(summary)],
        "solutions": [drawn(description, point) for point in summary.validation.points],
    }
    if description.inputs == "prompts":  # the text goes on changing where the losses no longer do
        setup["stops"] = [drawn(description, point) for point in summary.curve]
    cost = ", and gaining on one costs on another" * conflict
    front: Node = card(
        "The front" if description.inputs == "none" else "The front, on validation",
        html.Div(id="explore-front", className="plot tall"),
        hint(
            [
                html.Span(f"Lower is better on every axis{cost}. ", id="explore-direction"),
                "Click a solution to go there.",
            ]
        ),
        hint("Drag along an axis to keep only the solutions that cross there.")
        if len(run.objective_names) > 3
        else None,
        axes.layout(description, query),
        aside=losses_switch("explore-losses", description, query.get("losses") == "true"),
    )
    current = follows("explore-choice")
    side = [
        _controls(run, summary, conflict),
        card(None, html.Div(id="explore-figures", className="stack", role="status"), **current),
        choosing.layout(summary, move.get("goal") or {}, rule),
    ]
    chosen_split = address.one_of(_SPLITS, query.get("split", ""))
    split = dmc.SegmentedControl(id="explore-split", data=list(_SPLITS), value=chosen_split, size="xs")
    answer = html.Div(id="explore-answer", className="stack")
    below: list[Node] = [card("Predictions at this preference", answer, aside=split, **current)]
    if run.cannot_predict:
        reason = f"This server cannot run the model. {run.cannot_predict} The figures are the nearest stored point's."
        remedy = "To predict here, install the problem on the server as a plug-in, and fit it by its kind."
        split.display = "none"
        below = [
            card("No predictions here", html.P(reason), hint(remedy), answer, aside=split),
            pins.layout(solutions_only=description.inputs != "none" and summary.test is not None),
        ]
    elif description.inputs == "rows":
        tasks, first = row_editor.tasks_of(run), row_editor.first_row(run, moved)
        editor, reliance = row_editor.layout(run, first), why.layout([task.name for task in tasks])
        if summary.encoders:  # what one came to try goes right under the slider
            decides = any(task.column_of_classes for task in tasks)
            below = [editor, flips.layout() if decides else None, *below, reliance if first.inputs[1:] else None]
        else:
            below += [reliance, editor]
        below += [
            html.Div([shipping.layout(run, moved, first.inputs), pins.layout()], className="columns even"),
            auditing.layout(),
        ]
    elif description.inputs == "prompts":
        shipped = html.Div([shipping.of_language_model(run), pins.layout()], className="columns even")
        front = html.Div([writing.layout(run, summary), front], className="stack")  # the text, beside its slider
        below = [shipped, html.Div([answer, split], hidden=True)]
    elif description.inputs == "pictures":
        below += [html.Div([images.own_image(), pins.layout()], className="columns even")]
    else:
        split.display = "none"
        ships = description.inputs == "tensors"
        below += [
            html.Div([shipping.of_network(run), pins.layout()], className="columns even") if ships else pins.layout()
        ]
    stores = [
        dcc.Store(id="explore-setup", data=setup),
        dcc.Store(id="explore-description", data=description.model_dump(exclude={"true_front"})),
        dcc.Store(id="explore-runs-here", data=not run.cannot_predict),
        dcc.Store(id="explore-move", data=move),
        dcc.Store(id="explore-solutions", data=[solution["plotted"] for solution in setup["solutions"]]),
        dcc.Store(id="explore-choice"),
        dcc.Store(id="explore-asked"),
        dcc.Store(id="explore-reply"),
        dcc.Store(id="explore-settled"),
        dcc.Store(id="explore-cut-offs", data=moved),
    ]
    top = html.Div([front, html.Div(side, className="stack")], className="columns")
    # Under a new id, or drawing it at another cut-off would keep the old elements with their plots and controls.
    return html.Div(
        [*link_notes, *cautions(summary.notes), top, *below, *stores], id=f"explore-{uuid.uuid4()}", className="stack"
    )


def _figures(
    description: Description, point: Point, test: Point | None, found: Evidence | None, goal: Goal
) -> list[Node]:
    tiles = []
    source = f"on {description.quick_rows} of validation" if description.quick_rows else "on validation"
    quoted = description.quoted
    for metric in quoted + [each for each in description.reported if each.key in goal.measures and each not in quoted]:
        value = metric.format(description.measures(point)[metric.key])
        on_test = f"; {metric.format(description.measures(test)[metric.key])} on test" if test else ""
        splits = None if description.inputs == "none" else hint(source + on_test)
        tiles.append(html.Div([html.Span(metric.label), html.Strong(value), splits]))
    return [html.Div(tiles, className="tiles"), *(evidence.in_brief(found) if found else [])]


def _notes(description: Description, point: Point, asked: list[float], solutions: Matrix) -> list[str]:
    own = description.plotted(point)
    beaten = any(all(map(operator.lt, other, own)) for other in solutions)
    elsewhere = math.dist(point.preference, asked) > 1e-9
    exact = description.inputs in ("rows", "prompts")
    notes = {
        f"These are the figures of the nearest stored point, at {spelt_weights(point.preference)}.": elsewhere,
        "This model gives nearly everyone the same answer.": point.constant,
        "A solution on the front beats this model on every objective.": beaten and exact,
    }
    return [note for note, holds in notes.items() if holds]


@callback(
    Output("explore-figures", "children"),
    Output("explore-answer", "children"),
    Output("explore-reply", "data"),
    Input("explore-asked", "data"),
    Input("explore-split", "value"),
    State("run-id", "data"),
    State("explore-description", "data"),
    State("explore-runs-here", "data"),
    State("explore-solutions", "data"),
    cut_offs.MOVED,
    prevent_initial_call=True,
)
def _answer(
    asked: dict[str, Any],
    split: Split,
    run_id: str,
    described: dict[str, Any],
    runs_here: bool,
    solutions: Matrix,
    moved: cut_offs.Moved,
) -> tuple[Any, ...]:
    description, preference = Description.model_validate(described), asked["preference"]
    answer: list[Node] = []
    if not runs_here:
        description.quick_rows = None
        point, test, found = client().evaluate(run_id, preference), None, None
    elif description.inputs == "none":
        point, test, found = client().evaluate(run_id, preference), None, None
        answer = outputs.decision_vector(description, client().predict(run_id, preference).predictions[0]["x"]["value"])
    elif description.inputs == "prompts":  # scoring a preference would take the time of many texts
        stored = (each.preference for each in client().front(run_id).points)
        nearest, found = min(stored, key=lambda each: math.dist(each, preference)), None
        point, test = client().evaluate(run_id, nearest), client().evaluate(run_id, nearest, "test")
    elif description.inputs == "tensors":
        point, test, found = client().evaluate(run_id, preference, rows=description.quick_rows), None, None
        answer = outputs.network_outputs(client().outputs(run_id, preference))
    elif description.inputs == "pictures":
        point, found = client().evaluate(run_id, preference, rows=description.quick_rows), None
        # A whole test split of images takes seconds, so it is scored only when asked for.
        test = client().evaluate(run_id, preference, "test", description.quick_rows) if split == "test" else None
        answer = images.gallery(client().pictures(run_id, preference, split), split)
    else:
        found = client(moved).evidence(run_id, preference, split, examples=8)
        point = found.point if split == "validation" else client(moved).evaluate(run_id, preference)
        test = found.point if split == "test" else client(moved).evaluate(run_id, preference, "test")
        answer = evidence.in_full(description, found)
    reply = {
        "number": asked["number"],
        "point": None if description.quick_rows else drawn(description, point),
        "rows": [row_editor.editable(example) for example in found.examples] if found else [],
    }
    notes = cautions(_notes(description, point, preference, solutions))
    return [*_figures(description, point, test, found, Goal(**asked.get("goal") or {})), *notes], answer, reply


@callback(
    Output("explore-move", "data", allow_duplicate=True),
    Output("explore-typed", "error"),
    Output("choosing-result", "children", allow_duplicate=True),
    Input("explore-typed", "n_submit"),
    Input("explore-apply", "n_clicks"),
    State("explore-typed", "value"),
    State("explore-description", "data"),
    prevent_initial_call=True,
)
def _typed(_submits: int, _clicks: int, text: str | None, described: dict[str, Any]) -> tuple[Any, ...]:
    clicked()
    names = Description.model_validate(described).objective_names
    try:
        # One weight is no preference, so 1,2 can only be two.
        return {"preference": preferences.normalised(numbers.several(text or "", fewest=2), names)}, None, None
    except numbers.UnreadableError as error:
        return no_update, str(error), no_update
    except InputError as error:
        return no_update, error.cause, no_update


address.remember("split", "explore-split", default=_SPLITS[0])
address.remember("losses", "explore-losses", "checked", default=False)
# One callback each, since Dash holds a callback back for as long as any of its inputs is being worked out.
_SETUP = State("explore-setup", "data")
clientside_callback(
    "(move, setup) => (gmooar.explore(setup, explorer => explorer.move(move)), true)",
    Output("explore-control", "data-started"),  # without an output, Dash makes no first call
    Input("explore-move", "data"),
    _SETUP,
)
clientside_callback(
    "(reply, setup) => { if (reply) gmooar.explore(setup, explorer => explorer.hear(reply)); }",
    Input("explore-reply", "data"),
    _SETUP,
)
clientside_callback(
    "(losses, pins, axes, setup) => { gmooar.explore(setup, explorer => explorer.showWith(losses, pins, axes)); }",
    Input("explore-losses", "checked"),
    Input("pins-drawn", "data"),
    Input("axes-view", "data"),
    _SETUP,
)
