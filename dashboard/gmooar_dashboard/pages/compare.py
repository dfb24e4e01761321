"""Runs side by side: a sweep's, or those picked from the list."""

from typing import Any
from urllib.parse import urlencode

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.spec.comparison import Comparison
from gmooar.spec.description import significant
from gmooar.spec.results import Split
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, aria, card, cautions, download_link, hint, poller, problem, table, waiting
from gmooar_dashboard.figures.comparison import against_setting, colour, overlay
from gmooar_dashboard.figures.front import views
from gmooar_dashboard.forms import experiments

_REPLAYED = 8  # a page has only so many WebGL contexts
_REPLAYED_FIELDS = {"step", "progress", "vectors", "objectives", "plotted", "region"}


def _start_page(*messages: Node) -> html.Div:
    ways = html.P(
        [
            *("Tick some runs under ", dmc.Anchor("Runs", href="/", underline="always"), ", or "),
            dmc.Anchor("start a sweep", href="/new?sweep=1", underline="always"),
            " over methods, seeds and settings. Their fronts are overlaid and measured from one reference point.",
        ]
    )
    return html.Div(
        [html.H1("Compare"), *messages, card("Your own runs", ways), experiments.layout()], className="stack narrow"
    )


def layout(runs: str = "", sweep: str = "", **_query: str) -> html.Div:
    if not (runs or sweep):
        return _start_page()
    try:
        description = client().compare(runs.split(","), sweep or None).description
    except ApiError as error:
        return _start_page(problem(f"These runs cannot be compared: {' '.join(error.faults.values())}."))
    has_data = description.inputs != "none"
    options = [
        dmc.Switch(id="compare-seeds", label="Every seed", checked=False),
        dmc.Switch(id="compare-losses", label="Training losses", checked=True, display=None if has_data else "none"),
        dmc.SegmentedControl(
            id="compare-split",
            data=["validation", "test"],
            value="test",
            size="xs",
            display=None if has_data else "none",
        ),
    ]
    return html.Div(
        [
            html.Div([html.H1(f"Compare: {description.title}"), dmc.Group(options)], className="title"),
            html.Div(id="compare-state"),
            html.Div(id="compare-body", className="stack"),
            dcc.Store(id="compare-asked", data={"runs": runs, "sweep": sweep}),
            dcc.Store(id="compare-left"),
            dcc.Store(id="compare-drawn"),
            poller("compare-poll", 1.5),
        ],
        className="stack",
    )


def _figure_card(title: str, plot_id: str, note: str) -> Node:
    save = dmc.Button("SVG", id={"svg": plot_id}, variant="default", size="xs", **aria(f"Download SVG: {title}"))
    return card(title, html.Div(id=plot_id, className="plot tall"), hint(note), aside=save)


def _table(comparison: Comparison, query: dict[str, str]) -> Node:
    rows = [
        [
            [
                html.Span(className="swatch", style={"background": colour(index)}),
                dmc.Anchor(v.label, href=f"/runs/{v.median_run.id}", inherit=True),
            ],
            *(
                len(v.runs),
                v.hypervolume.spelt(4),
                v.spread.spelt(),
                f"{v.parameters:,}",
                f"{v.steps:,}",
                v.seconds.spelt(),
            ),
        ]
        for index, v in enumerate(comparison.variants)
    ]
    head = ["Method", "Seeds", f"Hypervolume, {comparison.split}", "Spread", "Parameters", "Steps", "Seconds"]
    address = "/api/v1/compare?" + urlencode(
        {k: v for k, v in query.items() if v} | {"split": comparison.split, "format": "csv"}
    )
    note = (
        "Means over seeds, ± the 95% interval. Hypervolume is how much of the space a front beats, up to the training "
        f"losses ({', '.join(map(significant, comparison.reference_point))}): higher is better. Spread is 0 when its "
        "solutions lie evenly."
    )
    return card("Results", table("Results", head, rows), hint(note), aside=download_link("CSV", address))


def _replay(comparison: Comparison, view: str) -> tuple[Node, dict[str, Any]]:
    played = [(v, client().snapshots(v.median_run.id).items) for v in comparison.variants[:_REPLAYED]]
    variants, runs = [variant for variant, run in played if run], [run for _, run in played if run]
    figure = views(comparison.description, ["trails", "solutions"], any(run[0].region for run in runs))[view]
    figure["layout"]["showlegend"] = False
    panels = [
        html.Div([html.H3(variant.label), html.Div(id=f"compare-replay-{index}", className="plot")])
        for index, variant in enumerate(variants)
    ]
    which = f"the first {_REPLAYED}" if len(comparison.variants) > _REPLAYED else "each"
    note = hint(f"The median seed of {which}, at the same step and on the same axes.")
    content = card(
        "Replay", html.Div(id="compare-player", className="player"), html.Div(panels, className="panels"), note
    )
    snapshots = [[snapshot.model_dump(include=_REPLAYED_FIELDS) for snapshot in run] for run in runs]
    return content, {"runs": snapshots, "figure": figure, "view": view, "truth": comparison.description.true_front}


@callback(
    Output("compare-state", "children"),
    Output("compare-left", "data"),
    Output("compare-poll", "max_intervals"),
    Input("compare-poll", "n_intervals"),
    State("compare-asked", "data"),
    State("compare-left", "data"),
    running=[(Output("compare-poll", "disabled"), True, False)],
)
def _follow(_: int, query: dict[str, str], known: int | None) -> tuple[Node, Any, int]:
    left = client().compare(query["runs"].split(","), query["sweep"] or None).unfinished
    state = waiting([f"{left} still to finish. ", dmc.Anchor("See the runs", href="/", inherit=True)]) if left else None
    return state, no_update if left == known else left, -1 if left else 0


@callback(
    Output("compare-body", "children"),
    Output("compare-drawn", "data"),
    Input("compare-left", "data"),
    Input("compare-split", "value"),
    Input("compare-losses", "checked"),
    Input("compare-seeds", "checked"),
    State("compare-asked", "data"),
    prevent_initial_call=True,
)
def _show(_: int, split: Split, losses: bool, all_seeds: bool, query: dict[str, str]) -> tuple[list[Node], Any]:
    comparison = client().compare(query["runs"].split(","), query["sweep"] or None, split)
    if not comparison.variants:
        return cautions(comparison.warnings), no_update
    figures = {"compare-fronts": overlay(comparison, losses, all_seeds)}
    title = "Fronts" if comparison.description.inputs == "none" else f"Fronts, on {split}"
    cards = [_figure_card(title, "compare-fronts", "Of the seed whose hypervolume is the median. Lower is better.")]
    for index, setting in enumerate(comparison.swept):
        figures[f"compare-swept-{index}"] = against_setting(comparison, setting)
        cards.append(
            _figure_card(f"Hypervolume by {setting}", f"compare-swept-{index}", "Means over seeds, with 95% intervals.")
        )
    replay, played = _replay(comparison, "objectives" if losses else "plotted")
    plots = html.Div(cards, className="columns even" if len(cards) > 1 else "stack")
    return [*cautions(comparison.warnings), _table(comparison, query), plots, replay], {
        "figures": figures,
        "replay": played,
    }


clientside_callback(
    """({ figures, replay }) => {
        for (const [id, figure] of Object.entries(figures)) gmooar.showFigure(id, figure);
        if (replay.runs.length) gmooar.replay(replay);
    }""",
    Input("compare-drawn", "data"),
    prevent_initial_call=True,
)
clientside_callback(
    """() => {
        const { triggered, triggered_id } = dash_clientside.callback_context;
        if (triggered.length === 1 && triggered[0].value) gmooar.saveSvg(triggered_id.svg);
    }""",
    Input({"svg": ALL}, "n_clicks"),
    prevent_initial_call=True,
)
