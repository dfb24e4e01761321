"""The panel for a kind that the dashboard does not know, and for a model that the server cannot run."""

from dash import html

from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.components import card, hint
from gmooar_dashboard.panels import measures
from gmooar_dashboard.panels.base import Panel, Sections


class GenericPanel(Panel):
    """Asks only for what every model has."""

    def build(self, run: Run, summary: Summary) -> Sections:
        """Build the card of every metric and, if the model cannot be run, one that says why."""
        check = [measures.layout(summary)] if summary.description.has_data else []
        if not run.cannot_predict:
            return Sections(check)
        notice = card(
            "No predictions here",
            html.P(f"This server cannot run the model. {run.cannot_predict}"),
            hint("To predict here, install the problem on the server as a plug-in, and fit it by its kind."),
        )
        return Sections(check, try_it=[notice])
