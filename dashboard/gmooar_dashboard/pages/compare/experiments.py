"""The card that starts one of the paper's experiments as a sweep."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, dcc, html, no_update

from gmooar import limits
from gmooar.client import ApiError
from gmooar.paper.experiments import EXPERIMENTS
from gmooar.schema.base import Preset
from gmooar_dashboard.api import get_client, make_idempotency_key
from gmooar_dashboard.components import Node, card, error_alert, hint, require_click
from gmooar_dashboard.forms.fields import parse_value
from gmooar_dashboard.forms.numbers import ParseError

_MAX_SEEDS = 50


def layout() -> Node:
    """Build the card."""
    parts = [
        {"value": f"{key} {index}", "label": f"{experiment.title} ({panel.name})"}
        for key, experiment in EXPERIMENTS.items()
        for index, panel in enumerate(experiment.panels)
    ]
    fields = [
        dmc.Select(
            id="experiment-preset", label="Preset", data=["paper", "default"], value="paper", allowDeselect=False
        ),
        dmc.TextInput(id="experiment-seeds", label="Seeds", placeholder="as in the paper"),
        dmc.TextInput(id="experiment-steps", label="Steps", placeholder="as in the paper"),
    ]
    return card(
        "Rerun an experiment of the paper",
        dmc.Select(id="experiment-part", label="Experiment", data=parts, value=parts[0]["value"], allowDeselect=False),
        html.Div(fields, className="fields"),
        hint("At full size, Figure 2 takes a minute on a CPU, Table 2 an hour or two, and the images need a GPU."),
        html.Div(id="experiment-message"),
        html.Div(dmc.Button("Run it", id="experiment-run")),
        dcc.Location(id="experiment-go", refresh="callback-nav"),
    )


def _parse_count(text: str | None, maximum: int) -> tuple[int | None, str | None]:
    """Return the number, which is None for a blank field, and the field's error, if any."""
    try:
        count = parse_value(text, "integer")
    except ParseError as error:
        return None, str(error)
    if count is not None and not 1 <= count <= maximum:
        return None, f"Type a number from 1 to {maximum:,}."
    return count, None


@callback(
    Output("experiment-go", "href"),
    Output("experiment-message", "children"),
    Output("experiment-seeds", "error"),
    Output("experiment-steps", "error"),
    Input("experiment-run", "n_clicks"),
    State("experiment-part", "value"),
    State("experiment-preset", "value"),
    State("experiment-seeds", "value"),
    State("experiment-steps", "value"),
    State("visit", "data"),
    running=[(Output("experiment-run", "loading"), True, False)],
    prevent_initial_call=True,
)
def _start(_clicks: int, part: str, preset: Preset, seeds_text: str, steps_text: str, visit: str) -> tuple[Any, ...]:
    require_click()
    seeds, seeds_error = _parse_count(seeds_text, _MAX_SEEDS)
    steps, steps_error = _parse_count(steps_text, limits.STEPS)
    if seeds_error or steps_error:
        return no_update, None, seeds_error, steps_error
    key, index = part.split()
    experiment = EXPERIMENTS[key]
    panel = experiment.panels[int(index)]
    request = panel.sweep(seeds or experiment.seeds, preset, (), {"steps": steps}).model_dump(mode="json")
    try:
        sweep = get_client().sweep(request, make_idempotency_key(visit, request))
    except ApiError as error:
        return no_update, error_alert(str(error)), None, None
    return f"/compare?sweep={sweep.id}", None, None, None
