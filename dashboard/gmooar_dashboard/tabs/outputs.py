"""Predictions that are bare numbers: a function's decision vector, and the outputs of a user's own network."""

import math

from dash import html

from gmooar.schema.description import Description, significant
from gmooar.schema.results import Output, RowOutputs
from gmooar_dashboard.components import Node, hint, table


def decision_vector(description: Description, values: list[float]) -> list[Node]:
    bounds = description.bounds or [(0, 1)] * len(values)
    bars = [
        html.Div(
            [
                html.Span(f"x{index}"),
                html.Meter(value=str(value), min=low, max=high),
                significant(low if value - low < 5e-5 * (high - low) else value),
            ]
        )
        for index, (value, (low, high)) in enumerate(zip(values, bounds, strict=True), 1)
    ]
    return [hint("The decision vector: each bar spans its variable's bounds."), html.Div(bars, className="variables")]


def _in_brief(output: Output) -> str:
    shown, count = ", ".join(map(significant, output.first)), math.prod(output.shape)
    if count == len(output.first):
        return shown
    return f"{shown}, … ({count:,} numbers; the largest is at {output.largest_at})"


def network_outputs(rows: list[RowOutputs]) -> list[Node]:
    cells = [[index, *map(_in_brief, row.values())] for index, row in enumerate(rows, 1)]
    return [hint("The network's outputs on the first validation rows."), table("Outputs", ["Row", *rows[0]], cells)]
