"""The card with every metric of the chosen model, on validation and on test."""

from typing import Any

from dash import Output, State, callback, dcc, html

from gmooar.schema.description import Description
from gmooar.schema.results import Point, Split, Summary
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, hint, table
from gmooar_dashboard.panels.base import Query, follows_rests, on_rest


def layout(summary: Summary) -> Node:
    """Build the card, for the section "check"."""
    return card(
        "Every figure of this model",
        html.Div(id="measures", className="stack"),
        dcc.Store(id="measures-splits", data=[front.split for front in summary.fronts]),
        **follows_rests(),
    )


def _explain(description: Description, splits: list[Split], scored: list[Point]) -> str:
    if len(splits) == 1:
        text = "This run has no test rows. Models are chosen on the validation rows, so these figures may flatter them."
    elif len(scored) == 1:
        text = "This model has no test figures. Only the front's solutions do, since this server cannot score others."
    else:
        text = "Models are chosen on the validation rows. The test rows had no part in that, so they are the check."
    if description.quick_rows:
        text += f" Figures that are not stored are of {description.quick_rows} rows."
    return f"{text} In brackets are 95% intervals." if scored[0].intervals else text


@callback(
    Output("measures", "children"),
    on_rest("check"),
    State("measures-splits", "data"),
    State("explore-description", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _show_measures(query: Query, splits: list[Split], description_json: dict[str, Any], run_id: str) -> list[Node]:
    description = Description.model_validate(description_json)
    preference = query["stored"] or query["preference"]
    points = []
    for split in splits:
        is_stored = split == "validation" and query["stored"]
        points.append(get_client().evaluate(run_id, preference, split, None if is_stored else description.quick_rows))
    # A server that cannot score the model answers with the nearest point that has figures on the split.
    scored = [point for point in points if point.preference == points[0].preference]
    head = ["Measure", *(split.capitalize() for split in splits[: len(scored)])]
    has_meanings = any(metric.explanation for metric in description.reported)
    rows = []
    for metric in description.reported:
        row = [metric.label, *(description.format_measure(point, metric.key) for point in scored)]
        rows.append([*row, html.Span(metric.explanation, className="meaning")] if has_meanings else row)
    return [
        table("Measures", [*head, "Meaning"] if has_meanings else head, rows),
        hint(_explain(description, splits, scored)),
    ]
