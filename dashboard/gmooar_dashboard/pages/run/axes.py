"""The fields that choose which metrics the front is plotted in."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html

from gmooar.schema.description import Description
from gmooar_dashboard.components import Node, collapsible, make_options
from gmooar_dashboard.figures.front import make_front_figure
from gmooar_dashboard.pages.run.points import list_axis_metrics


def layout(description: Description, query: Mapping[str, str]) -> Node:
    """Build a select for each axis, set from the query's `axes`. Where the axes are fixed, there is only the store."""
    store = dcc.Store(id="axes-view")
    labels = {metric.key: metric.label for metric in list_axis_metrics(description)}
    if not labels:
        return store
    defaults = [objective.plotted.key for objective in description.objectives]
    keys = _parse_axes(query.get("axes", ""), labels.keys(), defaults)
    names = ["Across", "Up"] if len(keys) == 2 else [f"Axis {number}" for number in range(1, len(keys) + 1)]
    fields = [
        dmc.Select(id={"axis": index}, label=name, data=make_options(labels), value=key, allowDeselect=False, size="xs")
        for index, (name, key) in enumerate(zip(names, keys, strict=True))
    ]
    return collapsible("Choose the axes", html.Div(fields, className="fields"), store, open=keys != defaults)


def _parse_axes(text: str, offered: Collection[str], defaults: list[str]) -> list[str]:
    """Parse a JSON list with one offered key for each axis. Anything else gives the defaults."""
    with suppress(ValueError, TypeError, RecursionError):
        keys = json.loads(text)
        if len(keys) == len(defaults) and set(keys).issubset(offered):
            return list(keys)
    return defaults


@callback(
    Output("axes-view", "data"),
    Input({"axis": ALL}, "value"),
    State("explore-description", "data"),
    State("explore-setup", "data"),
)
def _make_view(keys: list[str], description_json: dict[str, Any], setup: dict[str, Any]) -> dict[str, Any] | None:
    description = Description.model_validate(description_json)
    if keys in ([], [objective.plotted.key for objective in description.objectives]):
        return None
    metrics = [description.metrics[key] for key in keys]
    return {"keys": keys, "figure": make_front_figure(metrics, setup["roles"], setup["legend"])}


clientside_callback("view => { gmooar.remember({ axes: view?.keys }); }", Input("axes-view", "data"))
