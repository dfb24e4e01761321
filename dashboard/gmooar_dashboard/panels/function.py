"""The panel for a function of a decision vector."""

import json

from dash import html

from gmooar.schema.description import Description, format_significant
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, hint
from gmooar_dashboard.panels.base import Panel, Query, Sections, place_answer

_AT_LOWER_BOUND = 5e-5  # of a variable's range; a value that is closer is shown as the bound


class FunctionPanel(Panel):
    """Shows the decision vector at the preference."""

    def build(self, run: Run, summary: Summary) -> Sections:
        """Build the card of the decision vector."""
        return Sections(try_it=[card("The solution", place_answer("try"))])

    def answer(self, run_id: str, description: Description, query: Query) -> list[Node]:
        """Fetch the decision vector at the preference."""
        prediction = get_client().predict(run_id, preference=query["preference"]).predictions[0]
        if "x" not in prediction:  # a plug-in's kind may take no inputs either, and predict something else
            return [html.Pre(json.dumps(prediction, indent=2))]
        return _build_decision_vector(description, prediction["x"]["value"])


def _build_decision_vector(description: Description, values: list[float]) -> list[Node]:
    bounds = description.bounds or [(0, 1)] * len(values)
    bars = []
    for number, (value, (low, high)) in enumerate(zip(values, bounds, strict=True), 1):
        shown = low if value - low < _AT_LOWER_BOUND * (high - low) else value
        meter = html.Meter(value=str(value), min=low, max=high)
        bars.append(html.Div([html.Span(f"x{number}"), meter, format_significant(shown)]))
    return [
        hint("The value of each variable. A bar spans its variable's bounds."),
        html.Div(bars, className="variables"),
    ]
