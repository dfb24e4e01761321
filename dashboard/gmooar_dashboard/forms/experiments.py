"""Starts one of the paper's experiments as a sweep."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, dcc, html, no_update

from gmooar import limits
from gmooar.client import ApiError
from gmooar.paper.experiments import EXPERIMENTS
from gmooar.schema.base import Preset
from gmooar_dashboard.api import client, once
from gmooar_dashboard.components import Node, card, clicked, hint, problem
from gmooar_dashboard.forms.fields import read
from gmooar_dashboard.forms.numbers import UnreadableError

_MOST = {"seeds": 50, "steps": limits.STEPS}


def layout() -> Node:
    parts = [
        {"value": f"{key} {index}", "label": f"{experiment.title} ({panel.name})"}
        for key, experiment in EXPERIMENTS.items()
        for index, panel in enumerate(experiment.panels)
    ]
    fields = [
        dmc.Select(
            id="experiment-preset", label="Preset", data=["paper", "default"], value="paper", allowDeselect=False
        ),
        *(
            dmc.TextInput(id=f"experiment-{name}", label=name.capitalize(), placeholder="as in the paper")
            for name in _MOST
        ),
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


def _count(text: str | None, most: int) -> tuple[int | None, str | None]:
    """The number, or what to type."""
    try:
        count = read(text, "integer")
    except UnreadableError as error:
        return None, str(error)
    return (count, None) if count is None or 1 <= count <= most else (None, f"Type a number from 1 to {most:,}.")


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
def _start(_: int, part: str, preset: Preset, seeds_text: str, steps_text: str, visit: str) -> tuple[Any, ...]:
    clicked()
    (seeds, steps), errors = zip(*map(_count, (seeds_text, steps_text), _MOST.values()), strict=True)
    if any(errors):
        return no_update, None, *errors
    key, index = part.split()
    experiment = EXPERIMENTS[key]
    panel = experiment.panels[int(index)]
    sweep = panel.sweep(seeds or experiment.seeds, preset, (), {"steps": steps}).model_dump(mode="json")
    try:
        return f"/compare?sweep={client().sweep(sweep, once(visit, sweep)).id}", None, *errors
    except ApiError as error:
        return no_update, problem(str(error)), *errors
