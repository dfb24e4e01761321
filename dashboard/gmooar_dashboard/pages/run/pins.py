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
from gmooar_dashboard.components import Node, aria, card, hint, require_click, table, warning_notes
from gmooar_dashboard.figures.style import escape
from gmooar_dashboard.forms.errors import format_error
from gmooar_dashboard.pages.run import choosing
from gmooar_dashboard.pages.run.points import serialize_point
from gmooar_dashboard.pages.run.thresholds import make_query
from gmooar_dashboard.panels.base import THRESHOLDS, Thresholds


def layout(solutions_only: bool = False) -> Node:
    """Build the card. With `solutions_only`, it says that a pin goes to the nearest solution."""
    name = dmc.TextInput(id="pins-name", placeholder="A name for this model", flex=1, **aria("Name of the pin"))
    note = hint("A pin goes to the nearest solution, since only those have test figures here.")
    return card(
        "Pins",
        dmc.Group([name, dmc.Button("Pin", id="pins-add", variant="default")], gap="xs", align="start"),
        note if solutions_only else None,
        html.Div(id="pins-table"),
        dcc.Store(id="pins-drawn", data=[]),
    )


def _build_row(description: Description, pin: Pin) -> list[Node]:
    name = dmc.Button(pin.name, id={"go-to-pin": pin.id}, size="compact-sm", variant="light")
    thresholds = ", ".join(f"{value:g}" for value in pin.thresholds.values())
    row: list[Node] = [[name, html.Small(f" cut at {thresholds}") if thresholds else None]]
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
    split = ", validation" if description.has_data else ""
    head = ["Pin", *(metric.label + split for metric in description.headline_metrics), "Remove"]
    return table("Pins", head, [_build_row(description, pin) for pin in pins])


def _make_free_name(pins: list[Pin]) -> str:
    taken = {pin.name for pin in pins}
    names = (f"Pin {number}" for number in itertools.count(len(pins) + 1))
    return next(name for name in names if name not in taken)


def _add_pin(
    run_id: str, name: str, choice: dict[str, Any], shown_ids: list[str], thresholds: Thresholds
) -> list[float]:
    """Pin the choice, and return the pin's preference.

    A matching pin that is not yet among `shown_ids` comes from a repeat of this click, so no second one is made.
    """
    client = get_client()
    pins = client.pins(run_id)
    unseen = [pin.point.preference for pin in pins if pin.id not in shown_ids and name in ("", pin.name)]
    if unseen:
        # A published model's pin goes to the nearest point that has figures on every split.
        split = client.summary(run_id).fronts[-1].split
        preference = client.evaluate(run_id, choice["preference"], split).preference
        if preference in unseen:
            return preference
    goal = None if choice.get("goal") is None else Goal(**choice["goal"])
    pin = get_client(thresholds).pin(run_id, name or _make_free_name(pins), choice["preference"], goal)
    return pin.point.preference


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
    THRESHOLDS,
)
def _update_pins(
    _adds: int,
    _submits: int,
    _removals: list[int],
    name: str | None,
    choice: dict[str, Any],
    shown: list[dict[str, Any]],
    description_json: dict[str, Any],
    run_id: str,
    thresholds: Thresholds,
) -> tuple[Any, ...]:
    """Add or remove a pin if a button was pressed, and show the pins in any case."""
    pressed = ctx.triggered_id if ctx.triggered[0]["value"] else None
    is_adding = isinstance(pressed, str)
    if is_adding:
        try:
            pinned = _add_pin(run_id, (name or "").strip(), choice, [pin["id"] for pin in shown], thresholds)
        except ApiError as error:
            return no_update, no_update, no_update, format_error(error)
        if math.dist(pinned, choice["preference"]) > 1e-9:  # so that the figures on the page are the pin's
            set_props("explore-move", {"data": {"preference": pinned}})
            set_props("choosing-result", {"children": None})
    elif pressed:
        get_client().unpin(run_id, pressed["unpin"])
    description = Description.model_validate(description_json)
    pins = get_client().pins(run_id)
    markers = [
        serialize_point(description, pin.point)
        | {"id": pin.id, "name": escape(pin.name), "atOtherThresholds": pin.thresholds != thresholds}
        for pin in pins
    ]
    return _build_table(description, pins), markers, "" if is_adding else no_update, None


@callback(
    Output("explore-move", "data", allow_duplicate=True),
    Output("choosing-result", "children", allow_duplicate=True),
    Input({"go-to-pin": ALL}, "n_clicks"),
    State("axes-view", "data"),
    State("run-id", "data"),
    THRESHOLDS,
    prevent_initial_call=True,
)
def _go_to_pin(
    _clicks: list[int], axes: dict[str, Any] | None, run_id: str, thresholds: Thresholds
) -> tuple[Any, Node]:
    pin_id = require_click()["go-to-pin"]
    pin = next((pin for pin in get_client().pins(run_id) if pin.id == pin_id), None)
    if pin is None:
        raise ApiError(404, "that pin has been removed")
    goal = None if pin.goal is None else pin.goal.model_dump(exclude_defaults=True)
    if pin.thresholds != thresholds:
        query = make_query(pin.thresholds, {"preference": pin.point.preference, "goal": goal}, axes)
        set_props("run-query", {"data": query})
        return no_update, no_update
    if goal is None:
        return {"preference": pin.point.preference}, None
    move, explanation = choosing.select(run_id, goal, thresholds)
    if math.dist(move["preference"], pin.point.preference) > 1e-9:
        warning = "This pin's rule now chooses another model, so it is left out."
        return {"preference": pin.point.preference}, warning_notes([warning])
    return move, explanation
