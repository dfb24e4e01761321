"""The fields that set how a file is read. A field's id is `{"<prefix>-option": name}`."""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import html

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import ReadOptions, Sheets
from gmooar_dashboard.components import Node, collapsible, make_options

LABELS = {
    "header": "The first row",
    "lines": "Each line",
    "decimal": "The decimal mark",
    "day_first": "01/02/2024",
    "first_year": "Two-digit years",
    "encoding": "Encoding, such as cp1250",
    "sheet": "Sheet",
}
"""By option."""
_CHOICES = {
    "header": {"true": "names the columns", "false": "is data: there is no header"},
    "lines": {"true": "is one text", "false": "is a row of cells"},
    "decimal": {".": "is a point: 1,234.5", ",": "is a comma: 1.234,5"},
    "day_first": {"true": "is 1 February", "false": "is January 2"},
    "first_year": {str(year): f"are {year} to {year + 99}" for year in range(1900, 2010, 10)},
}


def layout(prefix: str, options: ReadOptions | None = None) -> Node:
    """Build the fields in a collapsed section, whose id is `<prefix>-options`.

    Args:
        prefix: The start of the ids.
        options: How an upload was read. Without them, the file was refused: the fields are then blank, and its sheet
            can be typed, since there is no list of them.
    """
    values = {name: str(value).lower() if isinstance(value, int) else value for name, value in options or ReadOptions()}
    fields = []
    for name, label in LABELS.items():
        props = {"id": {f"{prefix}-option": name}, "label": label, "placeholder": "work it out", "size": "xs"}
        if name in _CHOICES:
            fields.append(dmc.Select(data=make_options(_CHOICES[name]), value=values[name], **props))
        elif name != "sheet" or options is None:
            fields.append(dmc.TextInput(value=values[name] or "", debounce=True, **props))
    return collapsible("How the file is read", html.Div(fields, className="fields"), id=f"{prefix}-options")


def build_sheet_list(prefix: str, sheets: Sheets) -> dmc.Select:
    """Build the choice among a workbook's `sheets`, with an id that starts with `prefix`."""
    return dmc.Select(
        id={f"{prefix}-option": "sheet"},
        label=LABELS["sheet"],
        data=sheets.names,
        value=sheets.read,
        allowDeselect=False,
        maw=320,
    )


def parse(ids: Sequence[dict[str, str]], values: Sequence[str | None]) -> dict[str, Any]:
    """Return the options that the fields with these `ids` and `values` give. A blank field gives None."""
    names = [name for component_id in ids for name in component_id.values()]
    return {
        name: (value or "").strip()[: limits.NAME_LENGTH] or None for name, value in zip(names, values, strict=True)
    }


def can_fix(error: ApiError) -> bool:
    """Tell whether a refusal is about one of these fields."""
    return any(field in LABELS for field in error.faults)
