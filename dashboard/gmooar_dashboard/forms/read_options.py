"""The fields that set how a file is read. A field's id is `{"<prefix>-option": name}`."""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import Output, html, no_update

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import SEVERAL_SHEETS, ReadOptions, Sheets
from gmooar_dashboard.components import Node, collapsible, make_options

LABELS = {
    "header": "The first row",
    "lines": "Each line",
    "decimal": "The decimal mark",
    "day_first": "01/02/2024",
    "first_year": "Two-digit years",
    "encoding": "Encoding, such as cp1250",
}
"""By option."""
SAME_QUESTION = (no_update, no_update, no_update)
"""The values for `list_sheet_outputs` that change nothing."""
_SHEET_LABEL = "Sheet"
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
        options: How an upload was read. Without them, the file was refused: the fields are then blank.
    """
    values = {name: str(value).lower() if isinstance(value, int) else value for name, value in options or ReadOptions()}
    fields = []
    for name, label in LABELS.items():
        props = {"id": {f"{prefix}-option": name}, "label": label, "placeholder": "work it out", "size": "xs"}
        if name in _CHOICES:
            fields.append(dmc.Select(data=make_options(_CHOICES[name]), value=values[name], **props))
        else:
            fields.append(dmc.TextInput(value=values[name] or "", debounce=True, **props))
    return collapsible("How the file is read", html.Div(fields, className="fields"), id=f"{prefix}-options")


def build_sheet_list(prefix: str, sheets: Sheets) -> dmc.Select:
    """Build the choice among a workbook's `sheets`, with an id that starts with `prefix`."""
    return dmc.Select(
        id={f"{prefix}-option": "sheet"},
        label=_SHEET_LABEL,
        data=sheets.names,
        value=sheets.read,
        allowDeselect=False,
        maw=320,
    )


def build_sheet_question(prefix: str) -> dmc.Select:
    """Build the list, `<prefix>-sheet`, that asks for a sheet. It is hidden until a workbook is refused for that."""
    return dmc.Select(id=f"{prefix}-sheet", label=_SHEET_LABEL, data=[], allowDeselect=False, maw=320, display="none")


def list_sheet_outputs(prefix: str) -> list[Output]:
    """List the outputs of the callback that reads a file, for which `update_sheet_question` gives the values."""
    return [Output(f"{prefix}-sheet", name) for name in ("data", "value", "display")]


def update_sheet_question(error: ApiError | None, sheet: str | None) -> tuple[Any, ...]:
    """Ask for a sheet if the server does. An answer lasts until its file has been read, and no longer.

    Args:
        error: The refusal, or None if the file was read.
        sheet: The sheet that was chosen for this attempt, if any.

    Returns:
        The values for `list_sheet_outputs`.
    """
    if error is not None and sheet is not None:
        return SAME_QUESTION
    details = error.details if error is not None else []
    names = [name for detail in details if detail["type"] == SEVERAL_SHEETS for name in detail["choices"]]
    return names, None, "block" if names else "none"


def parse(ids: Sequence[dict[str, str]], values: Sequence[str | None]) -> dict[str, Any]:
    """Return the options that the fields with these `ids` and `values` give. A blank field gives None."""
    names = [name for component_id in ids for name in component_id.values()]
    return {
        name: (value or "").strip()[: limits.NAME_LENGTH] or None for name, value in zip(names, values, strict=True)
    }


def can_fix(error: ApiError) -> bool:
    """Tell whether a refusal is about one of these fields."""
    return any(field in LABELS for field in error.faults)
