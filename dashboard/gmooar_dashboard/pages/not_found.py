"""The page for a URL that leads nowhere."""

import dash_mantine_components as dmc
from dash import html


def build_message(cause: str) -> html.Div:
    """Build a Not found page that gives a cause."""
    return html.Div([html.H1("Not found"), html.P(cause), dmc.Anchor("Back to the runs", href="/")], className="stack")


def layout(**_query: str) -> html.Div:
    """Build the page for an unknown path."""
    return build_message("There is no page at this address.")
