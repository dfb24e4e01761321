"""A table's evidence at the chosen preference: confidence intervals and groups."""

from collections.abc import Mapping

from dash import html

from gmooar.schema.description import Description, Metric
from gmooar.tabular.results.evidence import (
    AMOUNT,
    GAP,
    RATE,
    CutOff,
    Estimate,
    Evidence,
    Group,
    RegressionGroup,
    RowsEvidence,
)
from gmooar_dashboard.components import Node, card, hint, table, warning_notes
from gmooar_dashboard.panels.table import group_bars

_REGRESSION_HEAD = ["Group", "Rows", "Mean prediction", "Mean label", "RMSE"]
_CLASSIFICATION_HEAD = [
    "Group",
    "Rows",
    "Selected",
    "True positive rate",
    "False positive rate",
    "Predicted",
    "Observed",
    "Calibration error",
]
_RATES_EXPLAINED = (
    "Selected: given the good outcome. The true and false positive rates are that share among rows that do "
    "and do not truly have it. Predicted is its mean probability and Observed how often it happened; "
    "the calibration error is how far they differ. Small figures are 95% intervals."
)


def build_cards(description: Description, evidence: Evidence) -> list[Node]:
    """Build the cards of the groups' bars, of every metric with its interval, and of the groups' tables."""
    measures = description.measures(evidence.point)
    intervals = [
        [metric.label, format_measure(metric, evidence, measures), html.Span(metric.explanation, className="meaning")]
        for metric in description.reported
    ]
    cards = group_bars.build_cards(evidence)
    cards.append(
        card(
            f"How sure the {evidence.split} figures are",
            table("Intervals", ["Measure", "Value, 95% interval", "Meaning"], intervals),
            *warning_notes(evidence.warnings),
        )
    )
    tables = build_group_tables(evidence, evidence.split)
    return [*cards, card("The groups in numbers", *tables, id="groups")] if tables else cards


def build_group_tables(evidence: RowsEvidence, source: str) -> list[Node]:
    """Build a table of groups for each fairness objective. `source` names the rows, as in "test" or "this file"."""
    parts: list[Node] = []
    for name, regression_groups in evidence.regression_groups.items():
        parts.append(html.H3(f"Groups of {name}, on {source}"))
        parts.append(table(f"{name}, on {source}", _REGRESSION_HEAD, map(_build_regression_row, regression_groups)))
    for name, groups in evidence.groups.items():
        parts.append(html.H3(f"Groups of {name}, on {source}"))
        parts.append(table(f"{name}, on {source}", _CLASSIFICATION_HEAD, map(_build_classification_row, groups)))
        parts += _build_class_shares(name, groups)
        if isinstance(evidence, Evidence) and name in evidence.cut_offs:
            parts += _build_gaps_by_threshold(name, evidence.cut_offs[name])
    if evidence.groups and isinstance(evidence, Evidence):
        parts.append(hint(_RATES_EXPLAINED))
    return parts


def format_measure(metric: Metric, evidence: RowsEvidence, measures: Mapping[str, float]) -> Node:
    """Format a metric with its interval from `evidence` or, if it has none, as its value in `measures`."""
    estimate = evidence.headline.get(metric.key)
    return _format_estimate(metric, estimate) if estimate else metric.format(measures[metric.key])


def _format_estimate(metric: Metric, estimate: Estimate | None) -> Node:
    if estimate is None:
        return "no rows"
    interval = html.Small(f" {metric.format(estimate.low)} to {metric.format(estimate.high)}")
    return [metric.format(estimate.value), interval]


def _build_classification_row(group: Group) -> list[Node]:
    rates = (group.selection_rate, group.true_positive_rate, group.false_positive_rate)
    calibration = (group.mean_probability, group.positive_share, group.calibration_error)
    return [
        group.name,
        f"{group.rows:,}",
        *(_format_estimate(RATE, rate) for rate in rates),
        *("no rows" if value is None else RATE.format(value) for value in calibration),
    ]


def _build_class_shares(name: str, groups: list[Group]) -> list[Node]:
    """Build the table of each group's share of every class, which only a gap over several classes has."""
    measured = [group for group in groups if group.class_shares]
    if not measured:
        return []
    head = ["Group", *(f"Given {label}" for label in measured[0].class_shares)]
    rows = [[group.name, *map(RATE.format, group.class_shares.values())] for group in measured]
    return [table(f"{name} by class", head, rows)]


def _build_regression_row(group: RegressionGroup) -> list[Node]:
    return [
        group.name,
        f"{group.rows:,}",
        _format_estimate(AMOUNT, group.mean_prediction),
        "no rows" if group.mean_label is None else AMOUNT.format(group.mean_label),
        _format_estimate(AMOUNT, group.rmse),
    ]


def _build_gaps_by_threshold(name: str, cuts: list[CutOff]) -> list[Node]:
    head = ["If it selected", *(RATE.format(cut.selection_rate) for cut in cuts)]
    return [
        table(f"{name} at other thresholds", head, [["Its gap would be", *(GAP.format(cut.gap) for cut in cuts)]]),
        hint(
            "The same ranking of the rows, cut elsewhere. A gap that is small at one threshold need not be at another."
        ),
    ]
