"""Components that several pages use. Text that they are given is never read as markup."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ctx, dcc, html
from dash.exceptions import PreventUpdate

from gmooar.schema.service import Status

Node = Any
"""Whatever Dash takes as children: a component, text, a list of those, or None."""

_STATUS_COLOURS = {"queued": "gray.5", "running": "ocean", "succeeded": "teal", "failed": "red", "cancelled": "gray.5"}


def card(title: str | None, *children: Node, aside: Node = None, **props: Any) -> html.Section:
    """Build a card.

    Args:
        title: The heading, or None for a card without one.
        *children: The content.
        aside: A control at the right of the heading.
        **props: Further properties of the section.
    """
    heading = html.Div([html.H2(title), aside], className="card-heading") if title else None
    return html.Section([heading, *children], className="card", **props)


def side_by_side(*children: Node) -> html.Div:
    """Build columns of equal width."""
    return html.Div(list(children), className="columns even")


def hint(text: Node, **props: Any) -> html.P:
    """Build a paragraph of secondary text."""
    return html.P(text, className="hint", **props)


def error_alert(text: Node, **props: Any) -> dmc.Alert:
    """Build a red box with an error message."""
    return dmc.Alert(text, color="red", className="alert", **props)


def warning_notes(texts: Iterable[str]) -> list[html.P]:
    """Build one highlighted paragraph for each warning."""
    return [html.P(text, className="caution") for text in texts]


def spinner(text: Node) -> html.P:
    """Build a spinner with a text that says what is awaited."""
    return html.P([dmc.Loader(size="xs"), html.Span(text)], className="waiting", role="status")


def status_badge(status: Status) -> dmc.Badge:
    """Build the badge of a run's status."""
    return dmc.Badge(status, color=_STATUS_COLOURS[status], variant="dot", tt="none", size="lg", fw=500, flex="none")


def table(label: str, head: Sequence[Node], rows: Iterable[Sequence[Node] | html.Tr]) -> html.Div:
    """Build a table that scrolls sideways by itself, by keyboard too, so that the page never has to.

    Args:
        label: The table's accessible name.
        head: The column headings.
        rows: Each row as a sequence of cells, or as a finished `html.Tr`.
    """
    body = [row if isinstance(row, html.Tr) else html.Tr([html.Td(cell) for cell in row]) for row in rows]
    content = html.Table([html.Thead(html.Tr([html.Th(cell) for cell in head])), html.Tbody(body)])
    return html.Div(content, className="table", tabIndex=0, role="region", **aria(label))


def download_link(label: str, href: str | None, name: str, **props: Any) -> html.A:
    """Build a link, styled as a button, that saves `href` under the file name `name`."""
    return html.A(label, href=href, download=name, className="button-link", **props)


def swatch(colour: str) -> html.Span:
    """Build a dot of a CSS colour."""
    return html.Span(className="swatch", style={"background": colour})


def drop_zone(component_id: str | dict[str, Any], title: str, detail: str) -> dcc.Upload:
    """Build an area that takes a dropped file, and opens the file chooser when pressed.

    Args:
        component_id: The id of the `dcc.Upload`.
        title: The text in bold.
        detail: The text after it, such as the formats that are taken.
    """
    content = html.Button([html.Strong(title), html.Span(detail)], type="button")
    return dcc.Upload(content, id=component_id, className="drop", className_active="drop over", style_active={})


def submitted_input(component_id: str | dict[str, Any], **props: Any) -> dmc.TextInput:
    """Build a text field that Enter submits. Its value is sent with that key: otherwise a fast one overtakes it."""
    return dmc.TextInput(id=component_id, debounce=True, **props)


def collapsible(title: str, *children: Node, **props: Any) -> html.Details:
    """Build a section that is closed until its title is pressed, unless it is given `open=True`."""
    return html.Details([html.Summary(title), *children], **props)


def pagination(component_id: str, number: int) -> dmc.Pagination:
    """Build a pagination control at page `number`. A callback sets its `total`."""
    return dmc.Pagination(id=component_id, total=number, value=number, hideWithOnePage=True)


def poller(component_id: str, seconds: float) -> dcc.Interval:
    """Build a timer that fires at an interval."""
    return dcc.Interval(id=component_id, interval=seconds * 1000)


def make_options(labels: Mapping[str, str]) -> list[dict[str, str]]:
    """Make a select's `data` from labels by value."""
    return [{"value": value, "label": label} for value, label in labels.items()]


def aria(label: str) -> dict[str, Any]:
    """Return the property that gives an element an accessible name."""
    return {"aria-label": label}


def follows(*component_ids: str) -> dict[str, Any]:
    """Return the property that greys an element out while any of these components is being updated.

    An element needs this if it is drawn from a store, as a plot is, and is no callback's own output.
    """
    return {"data-follows": " ".join(component_ids)}


def name_downloads(title: str) -> dict[str, Any]:
    """Return the property that names the downloads of all plots inside an element after `title`."""
    return {"data-file-name": slugify(title)}


def slugify(title: str) -> str:
    """Join the words of a title into the start of a file name that any file system takes."""
    return "-".join(re.findall(r"\w+", title.lower()))[:60].strip("-") or "gmooar"


def format_preference(preference: Sequence[float]) -> str:
    """Format a preference for people, as in "0.25, 0.75"."""
    return ", ".join(f"{weight:.2f}" for weight in preference)


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun, as in "1 row" and "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def require_click() -> Any:
    """Return the id of the button that triggered the current callback.

    Raises:
        PreventUpdate: If no button was pressed. Dash also fires a callback when its buttons merely appear.
    """
    if not ctx.triggered[0]["value"]:
        raise PreventUpdate
    return ctx.triggered_id
