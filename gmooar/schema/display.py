"""A short table for a terminal or a notebook."""

import html
from dataclasses import dataclass

_MAX_ROWS = 16
_MAX_COLUMNS = 10
_GAP = "..."


@dataclass(frozen=True)
class ShortTable:
    """A titled table that leaves out its middle rows and its last columns if there are many.

    Attributes:
        title: One line above the table.
        columns: Each column's cells, by its heading.
    """

    title: str
    columns: dict[str, list[str]]

    def _list_rows(self) -> list[list[str]]:
        """List the headings, and then the rows that are shown."""
        head, *body = zip(*([heading, *cells] for heading, cells in self.columns.items()), strict=True)
        if len(body) > _MAX_ROWS:
            body = [*body[: _MAX_ROWS // 2], (_GAP,) * len(head), *body[-_MAX_ROWS // 2 :]]
        more = [_GAP] if len(head) > _MAX_COLUMNS else []
        return [[*row[:_MAX_COLUMNS], *more] for row in (head, *body)]

    def to_text(self) -> str:
        """Format the table as lines of text, with its columns aligned on the right."""
        rows = self._list_rows()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
        return "\n".join([self.title, *lines])

    def to_html(self) -> str:
        """Format the table as HTML, with all its text escaped."""
        head, *body = self._list_rows()

        def format_row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        rows = "".join(format_row(row, "td") for row in body)
        table = f"<table><thead>{format_row(head, 'th')}</thead><tbody>{rows}</tbody></table>"
        return f"<p>{html.escape(self.title)}</p>{table}"
