"""Which columns matter at the chosen preference, and how that changes along the slider."""

from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, State, callback, clientside_callback, dcc, html

from gmooar.tabular.results.evidence import AMOUNT, GAP, RATE
from gmooar.tabular.results.explanations import Importances, Reasons
from gmooar_dashboard.api import client
from gmooar_dashboard.components import Node, card, follows, hint, table
from gmooar_dashboard.figures.importances import along_slider
from gmooar_dashboard.figures.style import Figure
from gmooar_dashboard.tabs.cut_offs import MOVED, Moved

_COLUMNS, _LINES, _REASONS = 10, 6, 6


def layout(tasks: list[str]) -> Node:
    task = dmc.SegmentedControl(
        id="why-task", data=tasks, value=tasks[0], size="xs", display=None if tasks[1:] else "none"
    )
    parts = [html.Div(id="why-columns", className="stack"), html.Div(id="why-plot", className="plot filling")]
    return card(
        "What the model relies on",
        html.Div(parts, className="columns even"),
        hint("How far the score moves, on average, when a column's cell is swapped for another row's."),
        dcc.Store(id="why-figure"),
        aside=task,
        **follows("explore-settled"),
    )


def _bar(share: float, kind: str, start: float = 0) -> html.Div:
    return html.Div(className=f"bar {kind}", style={"width": f"{share:.1%}", "marginLeft": f"{start:.1%}"})


def _columns(found: Importances, task: str) -> list[Node]:
    columns, unit = found.leading(task, _COLUMNS), found.unit(task)
    widest = max(max(each.chosen, each.most_accurate) for each in columns) or 1
    rows = [
        [
            each.column,
            unit.format(each.chosen),
            unit.format(each.most_accurate),
            html.Div(
                [_bar(each.chosen / widest, "chosen"), _bar(each.most_accurate / widest, "before")], className="bars"
            ),
        ]
        for each in columns
    ]
    head = ["Column", "This model", "Most accurate", "Side by side"]
    return [html.P(found.summary(task), className="finding"), table("Importances", head, rows)]


def reasons(found: Reasons) -> list[Node]:
    score, step = (RATE, GAP) if found.is_probability else (AMOUNT, AMOUNT)
    effects = list(found.effects.items())
    rest = [("All the others", sum(effect for _, effect in effects[_REASONS:]))] if effects[_REASONS:] else []
    shown = effects[:_REASONS] + rest
    widest = 2 * max(abs(effect) for _, effect in shown) or 1
    rows = [
        [
            name,
            "+" * (effect > 0) + step.format(effect),
            html.Div(
                _bar(abs(effect) / widest, "up" if effect > 0 else "down", 0.5 + min(effect, 0) / widest),
                className="bars",
            ),
        ]
        for name, effect in shown
    ]
    said = f"{found.measure}: {score.format(found.baseline)} for typical rows, and {score.format(found.score)} here."
    return [html.H3("Why this row"), html.P(said), table("Reasons", ["Column", "Effect", "Down or up"], rows)]


@callback(
    Output("why-columns", "children"),
    Output("why-figure", "data"),
    Input("explore-settled", "data"),
    Input("why-task", "value"),
    State("explore-setup", "data"),
    State("run-id", "data"),
    MOVED,
    prevent_initial_call=True,
)
def _explain(
    settled: dict[str, Any] | None, task: str, setup: dict[str, Any], run_id: str, moved: Moved
) -> tuple[list[Node], Figure | None]:
    if settled is None:
        return [], None
    found = client(moved).importances(run_id, settled["preference"])
    stops = [stop["preference"][1] for stop in setup["curve"]]
    lines = along_slider(found, task, _LINES, stops, setup["goals"]) if found.path and stops[1:] else None
    return _columns(found, task), lines


clientside_callback(
    "figure => (figure && gmooar.showFigure('why-plot', figure), !figure)",
    Output("why-plot", "hidden"),
    Input("why-figure", "data"),
    prevent_initial_call=True,
)
