"""A table's evidence at the chosen preference: intervals, groups and rows."""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import html

from gmooar.schema.description import Description, Metric, significant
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
from gmooar_dashboard.components import Node, aria, cautions, hint, table

_GROUPS_IN_BRIEF = 4


def _changes(found: Evidence) -> str | None:
    if not any("label" in said for said in found.examples[0].prediction.values()):
        return None
    return f"{found.changed:,} of {found.rows:,} {found.split} decisions differ from the most accurate model's."


def in_brief(found: Evidence) -> list[Node]:
    lines = [
        f"Selected on {found.split}: "
        + "; ".join(
            f"{group.name} ({RATE.format(group.selection_rate.value)})" for group in groups if group.selection_rate
        )
        for groups in found.groups.values()
        if len(groups) <= _GROUPS_IN_BRIEF
    ]
    return [html.P(line) for line in (*lines, _changes(found)) if line]


def _estimate(metric: Metric, estimate: Estimate | None) -> Node:
    if estimate is None:
        return "no rows"
    return [
        metric.format(estimate.value),
        html.Small(f" {metric.format(estimate.low)} to {metric.format(estimate.high)}"),
    ]


def _group_row(group: Group) -> list[Node]:
    rates = (group.selection_rate, group.true_positive_rate, group.false_positive_rate)
    calibration = (group.mean_probability, group.positive_share, group.calibration_error)
    return [
        group.name,
        f"{group.rows:,}",
        *(_estimate(RATE, rate) for rate in rates),
        *("no rows" if value is None else RATE.format(value) for value in calibration),
    ]


def _regression_row(group: RegressionGroup) -> list[Node]:
    label = "no rows" if group.mean_label is None else AMOUNT.format(group.mean_label)
    return [
        group.name,
        f"{group.rows:,}",
        _estimate(AMOUNT, group.mean_prediction),
        label,
        _estimate(AMOUNT, group.rmse),
    ]


def figure(metric: Metric, found: RowsEvidence, measures: Mapping[str, float]) -> Node:
    """With its interval, if it has one."""
    estimate = found.headline.get(metric.key)
    return _estimate(metric, estimate) if estimate else metric.format(measures[metric.key])


def said(prediction: dict[str, Any]) -> Node:
    if "value" in prediction:
        return significant(prediction["value"])
    return [prediction["label"], html.Small(f" {RATE.format(prediction['probabilities'][prediction['label']])}")]


def cell(example: Example, column: str, longest: int = 60) -> Node:
    text = "" if example.cells[column] is None else str(example.cells[column])
    if column in example.thumbnails:
        return html.Img(src=example.thumbnails[column], alt=text, title=text, className="thumbnail")
    return text if len(text) <= longest else html.Span(f"{text[:longest]}…", title=text[:2000])


def _example_row(index: int, example: Example, columns: list[str]) -> html.Tr:
    edit = dmc.Button(
        "Edit", id={"edit-row": index}, size="compact-xs", variant="default", **aria(f"Edit row {index + 1}")
    )
    answers = [said(answer[name]) for name in example.prediction for answer in (example.prediction, example.baseline)]
    cells = [cell(example, name) for name in columns]
    marked = html.Td([edit, html.Span("changed", className="changed") if example.changed else None])
    return html.Tr([marked, *(html.Td(each) for each in (*answers, *cells))])


def _cut_offs(name: str, cuts: list[CutOff]) -> list[Node]:
    head = ["If it selected", *(RATE.format(cut.selection_rate) for cut in cuts)]
    return [
        table(f"{name} at other cut-offs", head, [["Its gap would be", *(GAP.format(cut.gap) for cut in cuts)]]),
        hint("The same ranking of the rows, cut elsewhere. A gap that is small at one cut-off need not be at another."),
    ]


def in_full(description: Description, found: Evidence) -> list[Node]:
    first = found.examples[0]
    inputs = [column.name for column in found.inputs]
    columns = [name for name in first.cells if name not in inputs] + inputs
    answers = [f"{name}: {model}" for name in first.prediction for model in ("this model", "most accurate")]
    parts = [
        hint(f"Rows of the {found.split} split, the changed ones first. {_changes(found) or ''}"),
        table(
            "Rows", ["Row", *answers, *columns], [_example_row(*pair, columns) for pair in enumerate(found.examples)]
        ),
        html.H3(f"How sure the {found.split} figures are"),
    ]
    measures = description.measures(found.point)
    rows = [[metric.label, figure(metric, found, measures), metric.explanation] for metric in description.reported]
    parts.append(table("Intervals", ["Measure", "Value, 95% interval", "Meaning"], rows))
    return parts + groups(found, found.split) + cautions(found.warnings)


def groups(found: RowsEvidence, where: str) -> list[Node]:
    parts: list[Node] = []
    for name, numbered in found.regression_groups.items():
        head = ["Group", "Rows", "Mean prediction", "Mean label", "RMSE"]
        parts += [
            html.H3(f"Groups of {name}, on {where}"),
            table(f"{name}, on {where}", head, map(_regression_row, numbered)),
        ]
    for name, rated in found.groups.items():
        head = ["Group", "Rows", "Selected", "True positive rate", "False positive rate"]
        head += ["Predicted", "Observed", "Calibration error"]
        parts += [html.H3(f"Groups of {name}, on {where}"), table(f"{name}, on {where}", head, map(_group_row, rated))]
        parts += _cut_offs(name, found.cut_offs[name]) if isinstance(found, Evidence) and name in found.cut_offs else []
    if found.groups and isinstance(found, Evidence):
        parts.append(
            hint(
                "Selected: given the good outcome. The true and false positive rates are that share among rows that do "
                "and do not truly have it. Predicted is its mean probability and Observed how often it happened; "
                "the calibration error is how far they differ. Small figures are 95% intervals."
            )
        )
    return parts
