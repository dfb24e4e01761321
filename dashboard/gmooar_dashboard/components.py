"""Pieces that several pages use. Whatever text they are given stays text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ctx, dcc, html
from dash.exceptions import PreventUpdate

from gmooar.schema.service import Status

Node = Any

_STATUS_COLOURS = {"queued": "gray.5", "running": "ocean", "succeeded": "teal", "failed": "red", "cancelled": "gray.5"}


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


def follows(*component_ids: str) -> dict[str, Any]:
    """Makes an element stale whenever one of these is, as for a plot that is drawn from a store."""
    return {"data-follows": " ".join(component_ids)}


def file_name(title: str) -> str:
    """The start of a download's name: the words of `title`, which any file system takes."""
    return "-".join(re.findall(r"\w+", title.lower()))[:60].strip("-") or "gmooar"


def names_files(title: str) -> dict[str, Any]:
    """For the element around plots, whose downloads are then named after `title`."""
    return {"data-file-name": file_name(title)}


def download_link(label: str, href: str | None, name: str, **props: Any) -> html.A:
    return html.A(label, href=href, download=name, className="button-link", **props)


def swatch(colour: str) -> html.Span:
    return html.Span(className="swatch", style={"background": colour})


def drop_zone(component_id: str | dict[str, Any], title: str, detail: str) -> dcc.Upload:
    content = html.Button([html.Strong(title), html.Span(detail)], type="button")
    return dcc.Upload(content, id=component_id, className="drop", className_active="drop over", style_active={})


def folded(title: str, *children: Node, **props: Any) -> html.Details:
    return html.Details([html.Summary(title), *children], **props)


def clicked() -> Any:
    """The id of the button that was pressed. Buttons that merely appear also fire their callback, which ends here."""
    if not ctx.triggered[0]["value"]:
        raise PreventUpdate
    return ctx.triggered_id


def pagination(component_id: str, number: int) -> dmc.Pagination:
    return dmc.Pagination(id=component_id, total=number, value=number, hideWithOnePage=True)


def poller(component_id: str, seconds: float) -> dcc.Interval:
    return dcc.Interval(id=component_id, interval=seconds * 1000)
