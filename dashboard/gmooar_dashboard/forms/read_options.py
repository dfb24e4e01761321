"""The fields that set how a file is read."""

from typing import Any

import dash_mantine_components as dmc
from dash import html

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import ReadOptions
from gmooar_dashboard.components import Node, collapsible, make_options

_SELECTS = {
    "header": ("The first row", {"true": "names the columns", "false": "is data: there is no header"}),
    "lines": ("Each line", {"true": "is one text", "false": "is a row of cells"}),
    "decimal": ("The decimal mark", {".": "is a point: 1,234.5", ",": "is a comma: 1.234,5"}),
    "day_first": ("01/02/2024", {"true": "is 1 February", "false": "is January 2"}),
    "first_year": ("Two-digit years", {str(year): f"are {year} to {year + 99}" for year in range(1900, 2010, 10)}),
}
_TEXT_INPUTS = {"encoding": "Encoding, such as cp1250", "sheet": "Sheet of a workbook"}
_NAMES = [*_SELECTS, *_TEXT_INPUTS]


def layout(prefix: str, options: ReadOptions | None = None) -> Node:
    """Build the fields in a collapsed section.

    Args:
        prefix: The section's id is `<prefix>-options`, and a field's is `{"<prefix>-option": name}`.
        options: The fields' values. By default all are blank.
    """
    values = {name: str(value).lower() if isinstance(value, int) else value for name, value in options or ReadOptions()}
    props = {"placeholder": "work it out", "size": "xs"}
    fields = [
        dmc.Select(id={f"{prefix}-option": name}, label=label, data=make_options(choices), value=values[name], **props)
        for name, (label, choices) in _SELECTS.items()
    ]
    fields += [
        dmc.TextInput(id={f"{prefix}-option": name}, label=label, value=values[name] or "", debounce=True, **props)
        for name, label in _TEXT_INPUTS.items()
    ]
    return collapsible("How the file is read", html.Div(fields, className="fields"), id=f"{prefix}-options")


def parse(values: list[Any], **others: Any) -> ReadOptions:
    """Make the options from the fields' values, in their order on the page, and from `others`, which have no field."""
    texts = {name: (value or "").strip()[: limits.NAME_LENGTH] for name, value in zip(_NAMES, values, strict=True)}
    return ReadOptions.model_validate({name: text for name, text in texts.items() if text} | others)


def can_fix(error: ApiError) -> bool:
    """Tell whether a refusal is about one of these fields."""
    return any(field in _NAMES for field in error.faults)
