"""Each group's rates as bars, with their intervals."""

from collections.abc import Mapping

from dash import html

from gmooar.schema.description import Metric
from gmooar.tabular.results.evidence import AMOUNT, RATE, Estimate, Evidence, Group, RegressionGroup
from gmooar_dashboard.components import Node, card, hint

_EXPLAINED = "The closer the bars, the more alike the groups are treated. A thin line is a bar's 95% interval."


def build_cards(evidence: Evidence) -> list[Node]:
    """Build a card of bars for each fairness objective."""
    charts = {name: _draw_rates(groups) for name, groups in evidence.groups.items()}
    charts |= {name: _draw_amounts(groups) for name, groups in evidence.regression_groups.items()}
    return [
        card(
            "How it treats each group" + (f" ({name})" if len(charts) > 1 else ""),
            html.Div(drawn, className="group-charts"),
            hint(_EXPLAINED),
        )
        for name, drawn in charts.items()
    ]


def _draw_rates(groups: list[Group]) -> list[Node]:
    labels = next((list(group.class_shares) for group in groups if group.class_shares), [])
    charts: dict[str, Mapping[str, Estimate | float | None]] = {
        "Share that gets the good outcome": {group.name: group.selection_rate for group in groups},
        "…of those who truly have it": {group.name: group.true_positive_rate for group in groups},
        "…of those who do not": {group.name: group.false_positive_rate for group in groups},
    }
    for label in labels:
        charts[f"Share that is given {label}"] = {group.name: group.class_shares.get(label) for group in groups}
    return [
        _draw_bars(title, rates, RATE, 0, 1)
        for title, rates in charts.items()
        if any(rate is not None for rate in rates.values())
    ]


def _draw_amounts(groups: list[RegressionGroup]) -> list[Node]:
    charts: dict[str, Mapping[str, Estimate | float | None]] = {
        "Mean prediction": {group.name: group.mean_prediction for group in groups},
        "Mean of the true values": {group.name: group.mean_label for group in groups},
        "Typical error (RMSE)": {group.name: group.rmse for group in groups},
    }
    estimates = [each for group in groups for each in (group.mean_prediction, group.rmse) if each]
    # Mostly set by the true values, so that the scale holds still while the slider moves.
    ends = [0, *(1.25 * (group.mean_label or 0) for group in groups)]
    ends += [end for each in estimates for end in (each.low, each.high)]
    return [_draw_bars(title, amounts, AMOUNT, min(ends), max(ends)) for title, amounts in charts.items()]


def _draw_bars(
    title: str, by_group: Mapping[str, Estimate | float | None], unit: Metric, low: float, high: float
) -> Node:
    """Draw a bar from 0 for each group, on a scale from `low` to `high`."""

    def draw_span(one: float, other: float, css_class: str) -> html.Div:
        width = (high - low) or 1
        style = {"left": f"{(min(one, other) - low) / width:.2%}", "width": f"{abs(other - one) / width:.2%}"}
        return html.Div(className=css_class, style=style)

    rows = []
    for name, figure in by_group.items():
        if figure is None:
            marks, text = [], "no rows"
        elif isinstance(figure, Estimate):
            marks = [draw_span(0, figure.value, "fill"), draw_span(figure.low, figure.high, "interval")]
            text = unit.format(figure.value)
        else:
            marks, text = [draw_span(0, figure, "fill")], unit.format(figure)
        rows.append(html.Div([html.Span(name), html.Div(marks, className="track"), html.Strong(text)]))
    return html.Figure([html.Figcaption(title), *rows], className="group-bars")
