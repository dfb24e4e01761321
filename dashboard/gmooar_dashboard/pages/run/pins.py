"""The card that pins a model under a name, and compares the pins."""

import itertools
import math
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, ctx, dcc, html, no_update, set_props

from gmooar.client import ApiError
from gmooar.schema.description import Description
from gmooar.schema.goal import Goal
from gmooar.schema.service import Pin
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, aria, card, hint, require_click, submitted_input, table
from gmooar_dashboard.figures.style import escape
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.pages.run import choosing, moves, thresholds
from gmooar_dashboard.pages.run.points import serialize_point
from gmooar_dashboard.panels.base import CHOICE, Choice

_PINNED_NEAREST = "The slider has moved to the pin, which is at the nearest point that has figures."


def layout() -> Node:
    """Build the card."""
    name = submitted_input("pins-name", placeholder="A name for this model", flex=1, **aria("Name of the pin"))
    return card(
        "Pins",
        dmc.Group([name, dmc.Button("Pin", id="pins-add", variant="default")], gap="xs", align="start"),
        html.Div(id="pins-table"),
        dcc.Store(id="pins-drawn", data=[]),
    )


def _build_row(description: Description, pin: Pin) -> list[Node]:
    name = dmc.Button(pin.name, id={"go-to-pin": pin.id}, size="compact-sm", variant="light")
    moved = ", ".join(f"{value:g}" for value in pin.thresholds.values())
    row: list[Node] = [[name, html.Small(f" at the threshold {moved}") if moved else None]]
    for metric in description.headline_metrics:
        cell: list[Node] = [metric.format(description.measures(pin.point)[metric.key])]
        # A stored pin of a published model may hold the test figures of a neighbour.
        if description.has_data and pin.test is not None and pin.test.preference == pin.point.preference:
            cell.append(html.Small(f" test {metric.format(description.measures(pin.test)[metric.key])}"))
        row.append(cell)
    remove = dmc.Button(
        "Remove", id={"unpin": pin.id}, size="compact-xs", variant="default", **aria(f"Remove {pin.name}")
    )
    return [*row, remove]


def _build_table(description: Description, pins: list[Pin]) -> Node:
    if not pins:
        return hint("Pin the models that you are torn between, and compare them here.")
    head = ["Pin", *(metric.label for metric in description.headline_metrics), "Remove"]
    return table("Pins", head, [_build_row(description, pin) for pin in pins])


def _make_free_name(pins: list[Pin]) -> str:
    taken = {pin.name for pin in pins}
    names = (f"Pin {number}" for number in itertools.count(len(pins) + 1))
    return next(name for name in names if name not in taken)


def _add_pin(run_id: str, name: str, choice: Choice, shown_ids: list[str]) -> None:
    """Pin the choice. A matching pin that is not yet among `shown_ids` comes from a repeat of this click."""
    client = get_client(choice["thresholds"])
    pins = get_client().pins(run_id)
    unseen = [pin.point.preference for pin in pins if pin.id not in shown_ids and name in ("", pin.name)]
    # A server that cannot score the model pins the nearest stored point.
    if unseen and client.evaluate(run_id, choice["preference"]).preference in unseen:
        return
    goal = None if choice["goal"] is None else Goal(**choice["goal"])
    pinned = client.pin(run_id, name or _make_free_name(pins), choice["preference"], goal).point.preference
    if math.dist(pinned, choice["preference"]) > 1e-9:  # so that the page shows the model that was pinned
        set_props("explore-move", {"data": {"preference": pinned}})
        set_props("choosing-result", {"children": hint(_PINNED_NEAREST)})


@callback(
    Output("pins-table", "children"),
    Output("pins-drawn", "data"),
    Output("pins-name", "value"),
    Output("pins-name", "error"),
    Input("pins-add", "n_clicks"),
    Input("pins-name", "n_submit"),
    Input({"unpin": ALL}, "n_clicks"),
    State("pins-name", "value"),
    CHOICE,
    State("pins-drawn", "data"),
    State("explore-description", "data"),
    State("run-id", "data"),
)
def _update_pins(
    _adds: int,
    _submits: int,
    _removals: list[int],
    name: str | None,
    choice: Choice,
    shown: list[dict[str, Any]],
    description_json: dict[str, Any],
    run_id: str,
) -> tuple[Any, ...]:
    """Add or remove a pin if a button was pressed, and show the pins in any case."""
    pressed = ctx.triggered_id if ctx.triggered[0]["value"] else None
    is_adding = isinstance(pressed, str)
    if is_adding:
        try:
            _add_pin(run_id, (name or "").strip(), choice, [pin["id"] for pin in shown])
        except ApiError as error:
            return no_update, no_update, no_update, format_error(error)
    elif pressed:
        get_client().unpin(run_id, pressed["unpin"])
    description = Description.model_validate(description_json)
    pins = get_client().pins(run_id)
    markers = [
        serialize_point(description, pin.point) | {"id": pin.id, "name": escape(pin.name), "thresholds": pin.thresholds}
        for pin in pins
    ]
    return _build_table(description, pins), markers, "" if is_adding else no_update, None


@callback(
    *moves.output_move(),
    Input({"go-to-pin": ALL}, "n_clicks"),
    CHOICE,
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _go_to_pin(_clicks: list[int], choice: Choice, run_id: str) -> tuple[moves.Move, Node]:
    pin_id = require_click()["go-to-pin"]
    pin = next((pin for pin in get_client().pins(run_id) if pin.id == pin_id), None)
    if pin is None:
        raise ApiError(404, "that pin has been removed")
    summary = get_client(pin.thresholds).summary(run_id)
    move, explanation = moves.restore(run_id, summary, pin.point.preference, pin.goal)
    if pin.thresholds != choice["thresholds"]:
        move["setup"] = thresholds.switch_to(run_id, summary)
    choosing.show_goal(summary, move.get("goal") or {})
    return move, explanation
