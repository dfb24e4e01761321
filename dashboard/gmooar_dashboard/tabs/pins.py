"""Pinning a point under a name, and comparing pins."""

import itertools
import math
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, ctx, dcc, html, no_update, set_props

from gmooar.client import ApiError
from gmooar.schema.description import Description
from gmooar.schema.goal import Goal
from gmooar.schema.service import Pin
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, aria, card, clicked, hint, table
from gmooar_dashboard.figures.style import text
from gmooar_dashboard.forms.mistakes import causes
from gmooar_dashboard.tabs.choosing import chosen
from gmooar_dashboard.tabs.cut_offs import MOVED, Moved, redrawn
from gmooar_dashboard.tabs.points import drawn


def layout(solutions_only: bool = False) -> Node:
    name = dmc.TextInput(id="pins-name", placeholder="A name for this model", flex=1, **aria("Name of the pin"))
    return card(
        "Pins",
        dmc.Group([name, dmc.Button("Pin", id="pins-add", variant="default")], gap="xs", align="start"),
        hint("A pin goes to the nearest solution, since only those have test figures here.")
        if solutions_only
        else None,
        html.Div(id="pins-table"),
        dcc.Store(id="pins-drawn", data=[]),
    )


def _table(description: Description, pins: list[Pin]) -> Node:
    if not pins:
        return hint("Pin the models that you are torn between, and compare them here.")
    metrics = description.quoted

    def row(pin: Pin) -> list[Node]:
        figures: list[list[Node]] = [[metric.format(description.measures(pin.point)[metric.key])] for metric in metrics]
        # A stored pin of a published model may hold the test figures of a neighbour.
        if description.inputs != "none" and pin.test is not None and pin.test.preference == pin.point.preference:
            for cell, metric in zip(figures, metrics, strict=True):
                cell.append(html.Small(f" test {metric.format(description.measures(pin.test)[metric.key])}"))
        remove = dmc.Button(
            "Remove", id={"unpin": pin.id}, size="compact-xs", variant="default", **aria(f"Remove {pin.name}")
        )
        go = dmc.Button(pin.name, id={"go-to-pin": pin.id}, size="compact-sm", variant="light")
        cut = ", ".join(f"{value:g}" for value in pin.thresholds.values())
        return [[go, html.Small(f" cut at {cut}") if cut else None], *figures, remove]

    split = ", validation" * (description.inputs != "none")
    return table("Pins", ["Pin", *(metric.label + split for metric in metrics), "Remove"], map(row, pins))


def _add(run_id: str, name: str, choice: dict[str, Any], shown: list[str], moved: Moved) -> None:
    """`shown` has the ids of the pins on the page. A twin of any other is a repeat of this click."""
    pins, goal = client().pins(run_id), None if choice.get("goal") is None else Goal(**choice["goal"])
    if unseen := [pin.point.preference for pin in pins if pin.id not in shown and name in ("", pin.name)]:
        # A published model's pin goes to the nearest point that has figures on every split.
        split = client().summary(run_id).fronts[-1].split
        place = client().evaluate(run_id, choice["preference"], split).preference
        if place in unseen:
            return _go_near(choice, place)
    taken = {pin.name for pin in pins}
    name = name or next(free for number in itertools.count(len(pins) + 1) if (free := f"Pin {number}") not in taken)
    return _go_near(choice, client(moved).pin(run_id, name, choice["preference"], goal).point.preference)


def _go_near(choice: dict[str, Any], pinned: list[float]) -> None:
    """So that the figures on the page are the pin's."""
    if math.dist(pinned, choice["preference"]) > 1e-9:
        set_props("explore-move", {"data": {"preference": pinned}})
        set_props("choosing-result", {"children": None})


@callback(
    Output("pins-table", "children"),
    Output("pins-drawn", "data"),
    Output("pins-name", "value"),
    Output("pins-name", "error"),
    Input("pins-add", "n_clicks"),
    Input("pins-name", "n_submit"),
    Input({"unpin": ALL}, "n_clicks"),
    State("pins-name", "value"),
    State("explore-choice", "data"),
    State("pins-drawn", "data"),
    State("explore-description", "data"),
    State("run-id", "data"),
    MOVED,
)
def _change(*inputs: Any) -> tuple[Any, ...]:
    name, choice, shown, described, run_id, moved = inputs[3:]
    pressed = ctx.triggered_id if ctx.triggered[0]["value"] else None
    if isinstance(pressed, dict):
        client().unpin(run_id, pressed["unpin"])
    elif pressed:
        try:
            _add(run_id, (name or "").strip(), choice, [pin["id"] for pin in shown], moved)
        except ApiError as error:
            return no_update, no_update, no_update, causes(error)
    description, pins = Description.model_validate(described), client().pins(run_id)
    marks = [
        drawn(description, pin.point) | {"id": pin.id, "name": text(pin.name), "elsewhere": pin.thresholds != moved}
        for pin in pins
    ]
    return _table(description, pins), marks, "" if isinstance(pressed, str) else no_update, None


@callback(
    Output("explore-move", "data", allow_duplicate=True),
    Output("choosing-result", "children", allow_duplicate=True),
    Input({"go-to-pin": ALL}, "n_clicks"),
    State("axes-view", "data"),
    State("run-id", "data"),
    MOVED,
    prevent_initial_call=True,
)
def _go_to(_: list[int], axes: dict[str, Any] | None, run_id: str, moved: Moved) -> tuple[Any, Node]:
    pin_id = clicked()["go-to-pin"]
    pin = next((pin for pin in client().pins(run_id) if pin.id == pin_id), None)
    if pin is None:
        raise ApiError(404, "that pin has been removed")
    goal = None if pin.goal is None else pin.goal.model_dump(exclude_defaults=True)
    if pin.thresholds != moved:
        set_props(
            "run-query", {"data": redrawn(pin.thresholds, {"preference": pin.point.preference, "goal": goal}, axes)}
        )
        return no_update, no_update
    return ({"preference": pin.point.preference}, None) if goal is None else chosen(run_id, goal, moved)
