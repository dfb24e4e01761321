"""Starts one of the paper's experiments as a sweep."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, dcc, html, no_update
from pydantic import ValidationError

from gmooar.client import ApiError
from gmooar.errors import explain
from gmooar.spec.base import Preset
from gmooar.spec.experiments import EXPERIMENTS
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, clicked, hint, problem


def layout() -> Node:
    parts = [
        {"value": f"{key} {index}", "label": f"{experiment.title} ({panel.name})"}
        for key, experiment in EXPERIMENTS.items()
        for index, panel in enumerate(experiment.panels)
    ]
    counts = {"min": 1, "allowDecimal": False, "placeholder": "as in the paper"}
    fields = [
        dmc.Select(
            id="experiment-preset", label="Preset", data=["paper", "default"], value="paper", allowDeselect=False
        ),
        dmc.NumberInput(id="experiment-seeds", label="Seeds", max=50, **counts),
        dmc.NumberInput(id="experiment-steps", label="Steps", **counts),
    ]
    return card(
        "Rerun an experiment of the paper",
        dmc.Select(id="experiment-part", label="Experiment", data=parts, value=parts[0]["value"], allowDeselect=False),
        html.Div(fields, className="fields"),
        hint("At full size, Figure 2 takes a minute on a CPU, Table 2 an hour or two, and the pictures need a GPU."),
        html.Div(id="experiment-message"),
        html.Div(dmc.Button("Run it", id="experiment-run")),
        dcc.Location(id="experiment-go", refresh="callback-nav"),
    )


@callback(
    Output("experiment-go", "href"),
    Output("experiment-message", "children"),
    Input("experiment-run", "n_clicks"),
    State("experiment-part", "value"),
    State("experiment-preset", "value"),
    State("experiment-seeds", "value"),
    State("experiment-steps", "value"),
    running=[(Output("experiment-run", "loading"), True, False)],
    prevent_initial_call=True,
)
def _start(_: int, part: str, preset: Preset, seeds: Any, steps: Any) -> tuple[Any, Node]:
    clicked()
    key, index = part.split()
    experiment = EXPERIMENTS[key]
    try:
        sweep = experiment.panels[int(index)].sweep(
            int(seeds or experiment.seeds), preset, (), {"steps": steps or None}
        )
        return f"/compare?sweep={client().sweep(sweep.model_dump(mode='json')).id}", None
    except (ApiError, ValidationError) as error:
        return no_update, problem(explain(error))
