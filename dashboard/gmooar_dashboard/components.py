"""Pieces that several pages use. Whatever text they are given stays text."""

from collections.abc import Iterable, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ctx, dcc, html
from dash.exceptions import PreventUpdate

from gmooar.spec.service import Status

Node = Any

_STATUS_COLOURS = {"queued": "gray", "running": "ocean", "succeeded": "teal", "failed": "red", "cancelled": "gray"}


def card(title: str | None, *children: Node, aside: Node = None, **props: Any) -> html.Section:
    heading = html.Div([html.H2(title), aside], className="card-heading") if title else None
    return html.Section([heading, *children], className="card", **props)


def hint(text: Node, **props: Any) -> html.P:
    return html.P(text, className="hint", **props)


def problem(text: Node, **props: Any) -> dmc.Alert:
    return dmc.Alert(text, color="red", className="alert", **props)


def cautions(texts: Iterable[str]) -> list[html.P]:
    return [html.P(text, className="caution") for text in texts]


def waiting(text: Node) -> html.P:
    return html.P([dmc.Loader(size="xs"), html.Span(text)], className="waiting", role="status")


def status_badge(status: Status) -> dmc.Badge:
    return dmc.Badge(status, color=_STATUS_COLOURS[status], variant="dot", tt="none", size="lg", fw=500, flex="none")


def table(label: str, head: Sequence[Node], rows: Iterable[Sequence[Node] | html.Tr]) -> html.Div:
    """It scrolls sideways by itself, by keyboard too, so that the page never has to."""
    body = [row if isinstance(row, html.Tr) else html.Tr([html.Td(cell) for cell in row]) for row in rows]
    content = html.Table([html.Thead(html.Tr([html.Th(cell) for cell in head])), html.Tbody(body)])
    return html.Div(content, className="table", tabIndex=0, role="region", **aria(label))


def aria(label: str) -> dict[str, Any]:
    return {"aria-label": label}


def download_link(label: str, href: str | None = None, **props: Any) -> html.A:
    return html.A(label, href=href, download="", className="button-link", **props)


def drop_zone(component_id: str, title: str, detail: str) -> dcc.Upload:
    content = html.Button([html.Strong(title), html.Span(detail)], type="button")
    return dcc.Upload(content, id=component_id, className="drop", className_active="drop over", style_active={})


def folded(title: str, *children: Node, **props: Any) -> html.Details:
    return html.Details([html.Summary(title), *children], **props)


def clicked() -> Any:
    """The id of the button that was pressed. Buttons that merely appear also fire their callback, which ends here."""
    if not ctx.triggered[0]["value"]:
        raise PreventUpdate
    return ctx.triggered_id


def poller(component_id: str, seconds: float) -> dcc.Interval:
    return dcc.Interval(id=component_id, interval=seconds * 1000)
