"""Predictions that are bare numbers: a function's decision vector, and the outputs of a user's own network."""

from typing import Any

from dash import html

from gmooar.spec.description import Description, significant
from gmooar.spec.results import Prediction
from gmooar_dashboard.components import Node, hint, table

_SHOWN_VALUES = 6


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


def _flat(value: Any) -> list[float]:
    return [number for item in value for number in _flat(item)] if isinstance(value, list) else [value or 0]


def _in_brief(value: Any) -> str:
    numbers = _flat(value)
    shown = ", ".join(map(significant, numbers[:_SHOWN_VALUES]))
    if len(numbers) <= _SHOWN_VALUES:
        return shown
    return f"{shown}, … ({len(numbers):,} numbers; the largest is at {numbers.index(max(numbers))})"


def network_outputs(predictions: list[Prediction]) -> list[Node]:
    rows = [[index, *(_in_brief(part["value"]) for part in row.values())] for index, row in enumerate(predictions, 1)]
    return [
        hint("The network's outputs on the first validation rows."),
        table("Outputs", ["Row", *predictions[0]], rows),
    ]
