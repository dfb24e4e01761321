"""Choosing which measures the front is drawn in."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html

from gmooar.schema.description import Description
from gmooar_dashboard.components import Node, folded
from gmooar_dashboard.figures.front import empty_front
from gmooar_dashboard.tabs.points import axis_choices


def layout(description: Description, query: Mapping[str, str]) -> Node:
    store, labels = dcc.Store(id="axes-view"), {metric.key: metric.label for metric in axis_choices(description)}
    if not labels:
        return store
    usual = keys = [objective.plotted.key for objective in description.objectives]
    with suppress(ValueError, TypeError, RecursionError):
        asked = json.loads(query.get("axes", ""))
        keys = list(asked) if len(asked) == len(usual) and set(asked) <= labels.keys() else usual
    names = ["Across", "Up"] if len(keys) == 2 else [f"Axis {number}" for number in range(1, len(keys) + 1)]
    options = [{"value": key, "label": label} for key, label in labels.items()]
    fields = [
        dmc.Select(id={"axis": place}, label=name, data=options, value=key, allowDeselect=False, size="xs")
        for place, (name, key) in enumerate(zip(names, keys, strict=True))
    ]
    return folded("Choose the axes", html.Div(fields, className="fields"), store, open=keys != usual)


@callback(
    Output("axes-view", "data"),
    Input({"axis": ALL}, "value"),
    State("explore-description", "data"),
    State("explore-setup", "data"),
)
def _view(keys: list[str], described: dict[str, Any], setup: dict[str, Any]) -> dict[str, Any] | None:
    description = Description.model_validate(described)
    if keys in ([], [objective.plotted.key for objective in description.objectives]):
        return None
    metrics = [description.metrics[key] for key in keys]
    return {"keys": keys, "figure": empty_front(metrics, setup["roles"], setup["legend"])}


clientside_callback("view => { gmooar.remember({ axes: view?.keys }); }", Input("axes-view", "data"))
