"""The page for an address that leads nowhere."""

import dash_mantine_components as dmc
from dash import html

from gmooar_dashboard.components import hint


def missing(cause: str) -> html.Div:
    return html.Div([html.H1("Not found"), hint(cause), dmc.Anchor("Back to the runs", href="/")], className="stack")


def layout(**_query: str) -> html.Div:
    return missing("There is no page at this address.")
