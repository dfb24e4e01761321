"""Which columns matter: for the model at the chosen preference, along the slider, and for one row."""

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, clientside_callback, dcc, html

from gmooar.tabular.results.evidence import AMOUNT, GAP, RATE
from gmooar.tabular.results.explanations import Importances, Reasons
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, hint, table
from gmooar_dashboard.figures.style import Figure
from gmooar_dashboard.panels.base import Query, follows_rests, on_rest
from gmooar_dashboard.panels.table.figures import plot_importances

_MAX_COLUMNS = 10
_MAX_LINES = 6
_MAX_REASONS = 6
_INCLUDES_SHIFT = (
    "The score is adjusted to narrow the gap between groups, and each effect includes the column's part in that shift."
)


def layout(tasks: list[str]) -> Node:
    """Build the card of importances, with a switch between the named tasks if there are several."""
    switch = dmc.SegmentedControl(
        id="why-task", data=tasks, value=tasks[0], size="xs", display=None if len(tasks) > 1 else "none"
    )
    return card(
        "What the model relies on",
        html.Div(id="why-columns", className="stack"),
        html.Div(id="why-plot", className="plot filling"),
        hint("How far the score moves, on average, when a column's cell is swapped for another row's."),
        dcc.Store(id="why-figure"),
        aside=switch,
        **follows_rests(),
    )


def build_reasons(reasons: Reasons) -> list[Node]:
    """Build the table of how far each column moves one row's score from that of typical rows."""
    score_unit = RATE if reasons.is_probability else AMOUNT
    effect_unit = GAP if reasons.is_probability else AMOUNT
    effects = list(reasons.effects.items())
    shown = effects[:_MAX_REASONS]
    if len(effects) > _MAX_REASONS:
        shown.append(("All the others", sum(effect for _, effect in effects[_MAX_REASONS:])))
    span = 2 * max(abs(effect) for _, effect in shown) or 1
    rows = []
    for column, effect in shown:
        sign = "+" if effect > 0 else ""
        bar = _build_bar(abs(effect) / span, "up" if effect > 0 else "down", start=0.5 + min(effect, 0) / span)
        rows.append([column, sign + effect_unit.format(effect), html.Div(bar, className="bars")])
    typical = score_unit.format(reasons.baseline)
    return [
        html.H3("Why this row"),
        html.P(f"{reasons.measure}: {typical} for typical rows, and {score_unit.format(reasons.score)} here."),
        table("Reasons", ["Column", "Effect", "Down or up"], rows),
        *([hint(_INCLUDES_SHIFT)] if reasons.includes_shift else []),
    ]


def _build_bar(width: float, css_class: str, start: float = 0) -> html.Div:
    return html.Div(className=f"bar {css_class}", style={"width": f"{width:.1%}", "marginLeft": f"{start:.1%}"})


def _build_importances(importances: Importances, task: str) -> list[Node]:
    columns = importances.leading(task, _MAX_COLUMNS)
    unit = importances.unit(task)
    largest = max(max(each.chosen, each.most_accurate) for each in columns) or 1
    rows = []
    for each in columns:
        bars = [_build_bar(each.chosen / largest, "chosen"), _build_bar(each.most_accurate / largest, "before")]
        values = [unit.format(each.chosen), unit.format(each.most_accurate)]
        rows.append([each.column, *values, html.Div(bars, className="bars")])
    head = ["Column", "This model", "Most accurate", "Side by side"]
    return [html.P(importances.summary(task), className="finding"), table("Importances", head, rows)]


@callback(
    Output("why-columns", "children"),
    Output("why-figure", "data"),
    on_rest("check"),
    Input("why-task", "value"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _show_importances(query: Query | None, task: str, run_id: str) -> tuple[list[Node], Figure | None]:
    if query is None:
        return [], None
    importances = get_client(query["thresholds"]).importances(run_id, query["preference"])
    stops = [preference[1] for preference in query["slider"]["stops"]]
    figure = None
    if importances.path and len(stops) > 1:
        figure = plot_importances(importances, task, _MAX_LINES, stops, query["slider"]["labels"])
    return _build_importances(importances, task), figure


clientside_callback(
    "figure => { if (figure) gmooar.showFigure('why-plot', figure); return !figure; }",
    Output("why-plot", "hidden"),
    Input("why-figure", "data"),
    prevent_initial_call=True,
)
