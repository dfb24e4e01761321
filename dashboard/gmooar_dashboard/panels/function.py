"""The panel for a function of a decision vector."""

from dash import html

from gmooar.schema.description import Description, format_significant
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, hint
from gmooar_dashboard.panels.base import Context, Evaluation, Layout, Panel, Query

_AT_LOWER_BOUND = 5e-5  # of a variable's range; a value that is closer is shown as the bound


class FunctionPanel(Panel):
    """Shows the decision vector at the preference."""

    def build(self, context: Context) -> Layout:
        """Build the card of the decision vector, which has no choice of split, and place the pins under it."""
        return Layout([context.build_predictions_card(offer_split=False), context.pins])

    def evaluate(self, query: Query) -> Evaluation:
        """Fetch the objectives and the decision vector at the preference."""
        client = get_client()
        point = client.evaluate(query.run_id, query.preference)
        prediction = client.predict(query.run_id, query.preference).predictions[0]
        if "x" not in prediction:  # a plug-in's kind may take no inputs either, and predict something else
            return Evaluation(point)
        return Evaluation(point, predictions=_build_decision_vector(query.description, prediction["x"]["value"]))


def _build_decision_vector(description: Description, values: list[float]) -> list[Node]:
    bounds = description.bounds or [(0, 1)] * len(values)
    bars = []
    for number, (value, (low, high)) in enumerate(zip(values, bounds, strict=True), 1):
        shown = low if value - low < _AT_LOWER_BOUND * (high - low) else value
        meter = html.Meter(value=str(value), min=low, max=high)
        bars.append(html.Div([html.Span(f"x{number}"), meter, format_significant(shown)]))
    return [hint("The decision vector: each bar spans its variable's bounds."), html.Div(bars, className="variables")]
