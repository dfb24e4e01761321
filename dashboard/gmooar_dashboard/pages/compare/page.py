"""The Compare page: a sweep's runs, or runs picked from the list, side by side."""

from typing import Any
from urllib.parse import urlencode

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, dcc, html, no_update

from gmooar import limits
from gmooar.client import ApiError
from gmooar.schema.comparison import Comparison
from gmooar.schema.results import Split
from gmooar.schema.service import UNFINISHED, Run
from gmooar_dashboard import address
from gmooar_dashboard.api import fetch_remaining_runs, get_client
from gmooar_dashboard.components import (
    Node,
    aria,
    card,
    download_link,
    error_alert,
    follows,
    format_count,
    hint,
    name_downloads,
    poller,
    slugify,
    spinner,
    warning_notes,
)
from gmooar_dashboard.figures.comparison import plot_fronts, plot_hypervolume_by_setting
from gmooar_dashboard.figures.style import Figure
from gmooar_dashboard.pages.compare import experiments, paper, replay, results

_SPLITS = ("test", "validation")


def layout(
    runs: str = "", sweep: str = "", split: str = "", losses: str = "", seeds: str = "", **_query: str
) -> html.Div:
    """Build the page. With no runs and no sweep, it offers ways to get some.

    Args:
        runs: The ids of runs, separated by commas.
        sweep: The id of a sweep.
        split: The split on which the fronts are measured.
        losses: "false" to plot the objectives as people read them, and not as training losses.
        seeds: "true" to plot every seed's front, and not only the median seed's.
    """
    if not (runs or sweep):
        return _build_start_page()
    query = {"runs": runs, "sweep": sweep}
    try:
        description = get_client().compare(_list_remaining(query), sweep or None).description
    except ApiError as error:
        return _build_start_page(error_alert(f"These runs cannot be compared: {' '.join(error.faults.values())}."))
    display = None if description.has_data else "none"
    options = [
        dmc.Switch(id="compare-seeds", label="Every seed", checked=seeds == "true"),
        dmc.Switch(id="compare-losses", label="Training losses", checked=losses != "false", display=display),
        dmc.SegmentedControl(
            id="compare-split",
            data=_SPLITS[::-1],
            value=address.parse_option(_SPLITS, split),
            size="xs",
            display=display,
        ),
        dmc.Group(_build_sweep_actions(), gap="xs", display=None if sweep else "none"),
    ]
    title = f"Compare: {description.title}"
    return html.Div(
        [
            html.Div([html.H1(title), dmc.Group(options)], className="title"),
            html.Div(id="compare-state"),
            html.Div(id="compare-body", className="stack", **follows("compare-state")),
            dcc.Store(id="compare-asked", data=query),
            dcc.Store(id="compare-ended"),
            dcc.Store(id="compare-drawn"),
            dcc.Location(id="compare-go", refresh="callback-nav"),
            poller("compare-poll", 1.5),
        ],
        className="stack",
        **name_downloads(title),
    )


def _build_start_page(*messages: Node) -> html.Div:
    ways = html.P(
        [
            "Tick some runs under ",
            dmc.Anchor("Runs", href="/", underline="always"),
            ", or ",
            dmc.Anchor("start a sweep", href="/new?sweep=1", underline="always"),
            " over methods, seeds and settings. Their trade-offs are then drawn in one plot, and scored alike.",
        ]
    )
    return html.Div(
        [html.H1("Compare"), *messages, card("Your own runs", ways), experiments.layout()], className="stack narrow"
    )


def _build_sweep_actions() -> list[Node]:
    delete = dcc.ConfirmDialogProvider(
        dmc.Button("Delete the sweep", variant="default"),
        id="compare-delete",
        message="Delete every run of this sweep, and their models, for good?",
    )
    return [dmc.Button("Cancel the sweep", id="compare-cancel", variant="default", display="none"), delete]


def _build_plot_card(title: str, plot_id: str, note: str) -> Node:
    save = dmc.Button("SVG", id={"svg": plot_id}, variant="default", size="xs", **aria(f"Download SVG: {title}"))
    return card(title, html.Div(id=plot_id, className="plot tall"), hint(note), aside=save)


def _build_plots(comparison: Comparison, losses: bool, all_seeds: bool) -> tuple[Node, dict[str, Figure]]:
    """Return the plots' cards, and the figures that the browser draws in them, by element id."""
    figures = {"compare-fronts": plot_fronts(comparison, losses, all_seeds)}
    title = f"Fronts, on {comparison.split}" if comparison.description.has_data else "Fronts"
    direction = "Lower is better on every axis" if losses else comparison.description.direction
    note = (
        f"Each mark is one model, and a run's marks are its front. {direction}. Of several seeds, the median is drawn."
    )
    cards = [_build_plot_card(title, "compare-fronts", note)]
    for index, setting in enumerate(comparison.swept):
        plot_id = f"compare-swept-{index}"
        figures[plot_id] = plot_hypervolume_by_setting(comparison, setting)
        cards.append(_build_plot_card(f"Hypervolume by {setting}", plot_id, "Means over seeds, with 95% intervals."))
    return html.Div(cards, className="columns even" if len(cards) > 1 else "stack"), figures


def _build_csv_link(comparison: Comparison, query: dict[str, str], split: Split) -> Node:
    parameters = {name: value for name, value in query.items() if value} | {"split": split, "format": "csv"}
    stem = slugify(f"Compare: {comparison.description.title}")
    return download_link("CSV", f"/api/v1/compare?{urlencode(parameters)}", f"{stem}-{comparison.split}.csv")


def _list_named(query: dict[str, str]) -> list[str]:
    return list(dict.fromkeys(query["runs"].replace(",", " ").split()))


def _list_remaining(query: dict[str, str]) -> list[str]:
    """List the ids of the named runs that have not been deleted. Raise ApiError if nothing is left to compare."""
    ids = [run.id for run in fetch_remaining_runs(_list_named(query))]
    if not (ids or query["sweep"]):
        raise ApiError(404, "they have been deleted")
    return ids


def _fetch_runs(query: dict[str, str]) -> list[Run]:
    client = get_client()
    runs: list[Run] = []
    if query["sweep"]:
        runs += client.runs(order="oldest", limit=limits.SWEEP_RUNS, sweep=query["sweep"]).items
    runs += fetch_remaining_runs(_list_named(query))
    if not runs:
        raise ApiError(404, "these runs have been deleted")
    return list({run.id: run for run in runs}.values())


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
def _poll(_polls: int, query: dict[str, str], ended_before: dict[str, str] | None) -> tuple[Any, ...]:
    """Poll until every run has succeeded, since a cancelled or failed one may be resumed."""
    runs = _fetch_runs(query)
    ended = {run.id: run.status for run in runs if run.status not in UNFINISHED}
    unfinished = len(runs) - len(ended)
    state = None
    if unfinished:
        state = spinner([f"{unfinished} still to finish. ", dmc.Anchor("See the runs", href="/", inherit=True)])
    all_succeeded = all(run.status == "succeeded" for run in runs)
    return (
        state,
        no_update if ended == ended_before else ended,
        0 if all_succeeded else -1,
        "block" if unfinished else "none",
    )


@callback(
    Output("compare-body", "children"),
    Output("compare-drawn", "data"),
    Output("compare-split", "value"),
    Input("compare-ended", "data"),
    Input("compare-split", "value"),
    Input("compare-losses", "checked"),
    Input("compare-seeds", "checked"),
    State("compare-asked", "data"),
    prevent_initial_call=True,
)
def _show_comparison(
    _ended: Any, split: Split, losses: bool, all_seeds: bool, query: dict[str, str]
) -> tuple[list[Node], Any, Any]:
    remaining = _list_remaining(query)
    comparison = get_client().compare(remaining, query["sweep"] or None, split)
    runs = _fetch_runs(query)
    caveats, published = paper.build_caveats(runs)
    deleted = len(_list_named(query)) - len(remaining)
    missing = [f"Left out, as deleted: {format_count(deleted, 'run')}."] if deleted else []
    warnings = warning_notes([*missing, *comparison.warnings, *results.collect_warnings(runs)])
    # In one box, so that the plots below keep their places, and so their zoom, when a warning comes.
    notes = html.Div([caveats, *warnings], className="stack")
    if not comparison.variants:
        return [notes], no_update, no_update
    table = results.layout(
        comparison, published, _build_csv_link(comparison, query | {"runs": ",".join(remaining)}, split)
    )
    plots, figures = _build_plots(comparison, losses, all_seeds)
    player, recording = replay.layout(comparison, "objectives" if losses else "plotted")
    # Runs without test data are compared on validation, and the switch has to say so.
    fell_back = comparison.description.has_data and comparison.split != split
    drawn = {"figures": figures, "replay": recording}
    return [notes, table, plots, player], drawn, comparison.split if fell_back else no_update


@callback(Input("compare-cancel", "n_clicks"), State("compare-asked", "data"), prevent_initial_call=True)
def _cancel_sweep(_clicks: int, query: dict[str, str]) -> None:
    get_client().cancel_sweep(query["sweep"])


@callback(
    Output("compare-go", "href"),
    Input("compare-delete", "submit_n_clicks"),
    State("compare-asked", "data"),
    prevent_initial_call=True,
)
def _delete_sweep(_clicks: int, query: dict[str, str]) -> str:
    get_client().delete_sweep(query["sweep"])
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
