"""Held-out rows, with the chosen model's predictions beside the most accurate one's."""

from typing import Any

import dash_mantine_components as dmc
from dash import dcc, html

from gmooar.schema.description import format_significant
from gmooar.schema.pretrained import HELD_OUT
from gmooar.tabular.results.evidence import RATE, Evidence, Example
from gmooar_dashboard.components import Node, aria, table


def build(evidence: Evidence) -> list[Node]:
    """Build the table of the example rows, and the store from which the row editor loads one."""
    first = evidence.examples[0]
    inputs = [column.name for column in evidence.inputs]
    columns = [name for name in first.cells if name not in inputs] + inputs
    predictions = [f"{task}: {model}" for task in first.prediction for model in ("this model", "most accurate")]
    rows = [_build_example_row(index, example, columns) for index, example in enumerate(evidence.examples)]
    finding = f"Some of the {evidence.split} rows."
    if any("label" in prediction for prediction in first.prediction.values()):
        finding = (
            f"{evidence.changed:,} of {evidence.rows:,} {evidence.split} decisions differ from the most accurate "
            "model's. Those come first."
        )
    return [
        html.P(finding),
        table("Rows", ["Row", *predictions, *columns], rows),
        dcc.Store(id="editor-rows", data=[to_editable(example) for example in evidence.examples]),
    ]


def to_editable(example: Example) -> dict[str, dict[str, str]]:
    """Convert a held-out row to the editor's texts and thumbnails, by column.

    An image is referred to by its name, since its thumbnail would get another prediction.
    """
    texts = {name: "" if cell is None else str(cell) for name, cell in example.cells.items()}
    texts |= {name: HELD_OUT + texts[name] for name in example.thumbnails}
    return {"texts": texts, "thumbnails": example.thumbnails}


def format_prediction(prediction: dict[str, Any]) -> Node:
    """Format one task's prediction: a number, or a label with its probability, which a fair decision leaves alone."""
    if "value" in prediction:
        return format_significant(prediction["value"])
    label = prediction["label"]
    return [label, html.Small(f" (probability {RATE.format(prediction['probabilities'][label])})")]


def format_cell(example: Example, column: str, max_length: int = 60) -> Node:
    """Format a cell as a thumbnail, or as text that is cut at `max_length` characters."""
    text = "" if example.cells[column] is None else str(example.cells[column])
    if column in example.thumbnails:
        return html.Img(src=example.thumbnails[column], alt=text, title=text, className="thumbnail")
    return text if len(text) <= max_length else html.Span(f"{text[:max_length]}…", title=text[:2000])


def _build_example_row(index: int, example: Example, columns: list[str]) -> html.Tr:
    edit = dmc.Button(
        "Edit", id={"edit-row": index}, size="compact-xs", variant="default", **aria(f"Edit row {index + 1}")
    )
    cells: list[Node] = [[edit, html.Span("changed", className="changed") if example.changed else None]]
    for task in example.prediction:
        cells += [format_prediction(example.prediction[task]), format_prediction(example.baseline[task])]
    cells += [format_cell(example, column) for column in columns]
    return html.Tr([html.Td(cell) for cell in cells])
