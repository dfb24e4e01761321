"""Runs side by side: a sweep's, or those picked from the list."""

from typing import Any
from urllib.parse import urlencode

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html, no_update

from gmooar import limits
from gmooar.client import ApiError
from gmooar.schema.results import Split
from gmooar.schema.service import UNFINISHED, Run
from gmooar_dashboard import address
from gmooar_dashboard.api import client
from gmooar_dashboard.comparing import paper, replay, results
from gmooar_dashboard.components import (
    Node,
    aria,
    card,
    cautions,
    download_link,
    file_name,
    follows,
    hint,
    names_files,
    poller,
    problem,
    waiting,
)
from gmooar_dashboard.figures.comparison import against_setting, overlay
from gmooar_dashboard.forms import experiments

_SPLITS = ("test", "validation")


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


def _sweep_actions() -> list[Node]:
    delete = dcc.ConfirmDialogProvider(
        dmc.Button("Delete the sweep", variant="default"),
        id="compare-delete",
        message="Delete every run of this sweep, and their models, for good?",
    )
    return [dmc.Button("Cancel the sweep", id="compare-cancel", variant="default", display="none"), delete]


def layout(
    runs: str = "", sweep: str = "", split: str = "", losses: str = "", seeds: str = "", **_query: str
) -> html.Div:
    if not (runs or sweep):
        return _start_page()
    try:
        description = client().compare(runs.split(","), sweep or None).description
    except ApiError as error:
        return _start_page(problem(f"These runs cannot be compared: {' '.join(error.faults.values())}."))
    with_data = None if description.inputs != "none" else "none"
    options = [
        dmc.Switch(id="compare-seeds", label="Every seed", checked=seeds == "true"),
        dmc.Switch(id="compare-losses", label="Training losses", checked=losses != "false", display=with_data),
        dmc.SegmentedControl(
            id="compare-split", data=_SPLITS[::-1], value=address.one_of(_SPLITS, split), size="xs", display=with_data
        ),
        dmc.Group(_sweep_actions(), gap="xs", display=None if sweep else "none"),
    ]
    title = f"Compare: {description.title}"
    return html.Div(
        [
            html.Div([html.H1(title), dmc.Group(options)], className="title"),
            html.Div(id="compare-state"),
            html.Div(id="compare-body", className="stack", **follows("compare-state")),
            dcc.Store(id="compare-asked", data={"runs": runs, "sweep": sweep}),
            dcc.Store(id="compare-ended"),
            dcc.Store(id="compare-drawn"),
            dcc.Location(id="compare-go", refresh="callback-nav"),
            poller("compare-poll", 1.5),
        ],
        className="stack",
        **names_files(title),
    )


def _figure_card(title: str, plot_id: str, note: str) -> Node:
    save = dmc.Button("SVG", id={"svg": plot_id}, variant="default", size="xs", **aria(f"Download SVG: {title}"))
    return card(title, html.Div(id=plot_id, className="plot tall"), hint(note), aside=save)


def _runs(query: dict[str, str]) -> list[Run]:
    members = (
        client().runs(order="oldest", limit=limits.SWEEP_RUNS, sweep=query["sweep"]).items if query["sweep"] else []
    )
    picked = [client().run(run_id) for run_id in query["runs"].replace(",", " ").split()]
    if not (runs := list({run.id: run for run in (*members, *picked)}.values())):
        raise ApiError(404, "this sweep has been deleted")
    return runs


@callback(
    Output("compare-state", "children"),
    Output("compare-ended", "data"),
    Output("compare-poll", "max_intervals"),
    Output("compare-cancel", "display"),
    Input("compare-poll", "n_intervals"),
    State("compare-asked", "data"),
    State("compare-ended", "data"),
    running=[(Output("compare-poll", "disabled"), True, False)],
)
def _follow(_: int, query: dict[str, str], known: dict[str, str] | None) -> tuple[Any, ...]:
    """Until every run has succeeded: a cancelled or failed one may be resumed."""
    runs = _runs(query)
    ended = {run.id: run.status for run in runs if run.status not in UNFINISHED}
    left, more = len(runs) - len(ended), any(run.status != "succeeded" for run in runs)
    state = waiting([f"{left} still to finish. ", dmc.Anchor("See the runs", href="/", inherit=True)]) if left else None
    return state, no_update if ended == known else ended, -1 if more else 0, "block" if left else "none"


@callback(
    Output("compare-body", "children"),
    Output("compare-drawn", "data"),
    Input("compare-ended", "data"),
    Input("compare-split", "value"),
    Input("compare-losses", "checked"),
    Input("compare-seeds", "checked"),
    State("compare-asked", "data"),
    prevent_initial_call=True,
)
def _show(_: Any, split: Split, losses: bool, all_seeds: bool, query: dict[str, str]) -> tuple[list[Node], Any]:
    comparison, runs = client().compare(query["runs"].split(","), query["sweep"] or None, split), _runs(query)
    caveats, published = paper.beside(runs)
    # In one box, so that the plots below keep their places, and so their zoom, when a warning comes.
    notes = html.Div([caveats, *cautions([*comparison.warnings, *results.warnings_of(runs)])], className="stack")
    if not comparison.variants:
        return [notes], no_update
    figures = {"compare-fronts": overlay(comparison, losses, all_seeds)}
    title = "Fronts" if comparison.description.inputs == "none" else f"Fronts, on {comparison.split}"
    cards = [_figure_card(title, "compare-fronts", "Of the seed whose hypervolume is the median. Lower is better.")]
    for index, setting in enumerate(comparison.swept):
        figures[f"compare-swept-{index}"] = against_setting(comparison, setting)
        cards.append(
            _figure_card(f"Hypervolume by {setting}", f"compare-swept-{index}", "Means over seeds, with 95% intervals.")
        )
    asked = urlencode({name: value for name, value in query.items() if value} | {"split": split, "format": "csv"})
    name = f"{file_name(f'Compare: {comparison.description.title}')}-{comparison.split}.csv"
    table = results.layout(comparison, published, download_link("CSV", f"/api/v1/compare?{asked}", name))
    player, played = replay.layout(comparison, "objectives" if losses else "plotted")
    plots = html.Div(cards, className="columns even" if len(cards) > 1 else "stack")
    return [notes, table, plots, player], {"figures": figures, "replay": played}


@callback(Input("compare-cancel", "n_clicks"), State("compare-asked", "data"), prevent_initial_call=True)
def _cancel(_: int, query: dict[str, str]) -> None:
    client().cancel_sweep(query["sweep"])


@callback(
    Output("compare-go", "href"),
    Input("compare-delete", "submit_n_clicks"),
    State("compare-asked", "data"),
    prevent_initial_call=True,
)
def _delete(_: int, query: dict[str, str]) -> str:
    client().delete_sweep(query["sweep"])
    return "/"


address.remember("split", "compare-split", default=_SPLITS[0])
address.remember("losses", "compare-losses", "checked", default=True)
address.remember("seeds", "compare-seeds", "checked", default=False)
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
        if (triggered.length === 1 && triggered[0].value) document.getElementById(triggered_id.svg).plot.save();
    }""",
    Input({"svg": ALL}, "n_clicks"),
    prevent_initial_call=True,
)
