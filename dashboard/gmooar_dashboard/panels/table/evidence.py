"""A table's evidence at the chosen preference: example rows, confidence intervals and groups."""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import html

from gmooar.schema.description import Description, Metric, format_significant
from gmooar.tabular.results.evidence import (
    AMOUNT,
    GAP,
    RATE,
    CutOff,
    Estimate,
    Evidence,
    Example,
    Group,
    RegressionGroup,
    RowsEvidence,
)
from gmooar_dashboard.components import Node, aria, hint, table, warning_notes

_MAX_GROUPS_IN_SUMMARY = 4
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
_LABELS_EXPLAINED = "Beside a label is its probability. Fairness moves the decision, and leaves that probability alone."
_RATES_EXPLAINED = (
    "Selected: given the good outcome. The true and false positive rates are that share among rows that do "
    "and do not truly have it. Predicted is its mean probability and Observed how often it happened; "
    "the calibration error is how far they differ. Small figures are 95% intervals."
)


def build_summary(evidence: Evidence) -> list[Node]:
    """Build a few lines: each group's selection rate, and how many decisions differ from the most accurate model's."""
    lines = []
    for groups in evidence.groups.values():
        if len(groups) <= _MAX_GROUPS_IN_SUMMARY:
            rates = [
                f"{group.name} ({RATE.format(group.selection_rate.value)})" for group in groups if group.selection_rate
            ]
            lines.append(f"Selected on {evidence.split}: {'; '.join(rates)}")
    lines.append(_describe_changes(evidence))
    return [html.P(line) for line in lines if line]


def build_details(description: Description, evidence: Evidence) -> list[Node]:
    """Build the tables of example rows, of every metric with its interval, and of the groups."""
    first = evidence.examples[0]
    inputs = [column.name for column in evidence.inputs]
    columns = [name for name in first.cells if name not in inputs] + inputs
    predictions = [f"{task}: {model}" for task in first.prediction for model in ("this model", "most accurate")]
    examples = [_build_example_row(index, example, columns) for index, example in enumerate(evidence.examples)]
    measures = description.measures(evidence.point)
    intervals = [
        [metric.label, format_measure(metric, evidence, measures), metric.explanation]
        for metric in description.reported
    ]
    return [
        hint(f"Rows of the {evidence.split} split, the changed ones first. {_describe_changes(evidence)}"),
        *([hint(_LABELS_EXPLAINED)] if evidence.groups else []),
        table("Rows", ["Row", *predictions, *columns], examples),
        html.H3(f"How sure the {evidence.split} figures are"),
        table("Intervals", ["Measure", "Value, 95% interval", "Meaning"], intervals),
        *build_group_tables(evidence, evidence.split),
        *warning_notes(evidence.warnings),
    ]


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


def format_prediction(prediction: dict[str, Any]) -> Node:
    """Format one task's prediction: a number, or a label with its probability, which a fair decision leaves alone."""
    if "value" in prediction:
        return format_significant(prediction["value"])
    label = prediction["label"]
    return [label, html.Small(f" {RATE.format(prediction['probabilities'][label])}")]


def format_cell(example: Example, column: str, max_length: int = 60) -> Node:
    """Format a cell as a thumbnail, or as text that is cut at `max_length` characters."""
    text = "" if example.cells[column] is None else str(example.cells[column])
    if column in example.thumbnails:
        return html.Img(src=example.thumbnails[column], alt=text, title=text, className="thumbnail")
    return text if len(text) <= max_length else html.Span(f"{text[:max_length]}…", title=text[:2000])


def _describe_changes(evidence: Evidence) -> str:
    """Say how many decisions differ from the most accurate model's, or nothing if no task is a classification."""
    if not any("label" in prediction for prediction in evidence.examples[0].prediction.values()):
        return ""
    return (
        f"{evidence.changed:,} of {evidence.rows:,} {evidence.split} decisions differ from the most accurate model's."
    )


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


def _build_example_row(index: int, example: Example, columns: list[str]) -> html.Tr:
    edit = dmc.Button(
        "Edit", id={"edit-row": index}, size="compact-xs", variant="default", **aria(f"Edit row {index + 1}")
    )
    cells: list[Node] = [[edit, html.Span("changed", className="changed") if example.changed else None]]
    for task in example.prediction:
        cells += [format_prediction(example.prediction[task]), format_prediction(example.baseline[task])]
    cells += [format_cell(example, column) for column in columns]
    return html.Tr([html.Td(cell) for cell in cells])


def _build_gaps_by_threshold(name: str, cuts: list[CutOff]) -> list[Node]:
    head = ["If it selected", *(RATE.format(cut.selection_rate) for cut in cuts)]
    return [
        table(f"{name} at other cut-offs", head, [["Its gap would be", *(GAP.format(cut.gap) for cut in cuts)]]),
        hint("The same ranking of the rows, cut elsewhere. A gap that is small at one cut-off need not be at another."),
    ]
