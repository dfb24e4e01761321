"""The card with the large front, which assets/explore-front.js draws, and the controls of its view."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html

from gmooar.schema.description import Description
from gmooar.schema.results import Summary
from gmooar_dashboard import address
from gmooar_dashboard.components import Node, card, collapsible, hint, make_options
from gmooar_dashboard.figures.front import CHALLENGERS, make_front_figure, make_views
from gmooar_dashboard.pages.run.points import has_trade_off, list_axis_metrics
from gmooar_dashboard.pages.run.training import build_losses_switch


def layout(summary: Summary, query: Mapping[str, str]) -> Node:
    """Build the card, with the view in the query's `axes` and `losses`."""
    description = summary.description
    objectives = len(description.objectives)
    legend = {role: challenger.name for role, challenger in zip(CHALLENGERS, summary.challengers, strict=False)}
    roles = ["curve", "faded", "beaten", "solutions", *legend, "pins", "choice"]
    if summary.certifying_rows and objectives == 2:
        roles.insert(0, "band")
    traces = {"roles": ["region", *roles] if summary.region else roles, "legend": legend}
    mark = "line" if objectives > 3 else "point"
    lead = html.P(
        [
            f"Each {mark} is a model that this run can give you. Click one to choose it. ",
            html.Span(_explain_direction(summary), id="explore-direction"),
        ],
        id="explore-lead",
    )
    # Without a trade-off, one model beats nearly all the others, and the plot would be empty.
    beaten = dmc.Switch(id="explore-beaten", label="Models that another beats", checked=not has_trade_off(summary))
    losses = build_losses_switch("explore-losses", description, query.get("losses") == "true")
    return card(
        "The trade-off",
        lead,
        html.Div(id="explore-front", className="plot" if objectives == 2 else "plot tall"),
        hint("Drag along an axis to keep only the models that cross there.") if objectives > 3 else None,
        collapsible(
            "Show more",
            dmc.Group([beaten, losses]),
            _build_axes(description, query),
            open="axes" in query or "losses" in query,
        ),
        dcc.Store(id="explore-views", data=make_views(description, roles, bool(summary.region), legend)),
        dcc.Store(id="axes-traces", data=traces),
    )


def _explain_direction(summary: Summary) -> str:
    cost = ", and a gain on one costs on another" if has_trade_off(summary) else ""
    return f"{summary.description.direction}{cost}."


def _build_axes(description: Description, query: Mapping[str, str]) -> Node:
    """Build a select for each axis. Where the axes are fixed, there is only the store."""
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
    return html.Div([*fields, store], className="fields")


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
    State("axes-traces", "data"),
)
def _make_view(keys: list[str], description_json: dict[str, Any], traces: dict[str, Any]) -> dict[str, Any] | None:
    description = Description.model_validate(description_json)
    if keys in ([], [objective.plotted.key for objective in description.objectives]):
        return None
    metrics = [description.metrics[key] for key in keys]
    return {"keys": keys, "figure": make_front_figure(metrics, traces["roles"], traces["legend"])}


address.remember("losses", "explore-losses", "checked", default=False)
clientside_callback(
    "(...view) => { gmooar.withExplorer(explorer => explorer.setView(...view)); return true; }",
    Output("explore-front", "data-started"),  # without an output, Dash makes no first call
    Input("explore-views", "data"),
    Input("axes-view", "data"),
    Input("explore-losses", "checked"),
    Input("explore-beaten", "checked"),
    Input("pins-drawn", "data"),
)
clientside_callback("view => { gmooar.remember({ axes: view?.keys }); }", Input("axes-view", "data"))
