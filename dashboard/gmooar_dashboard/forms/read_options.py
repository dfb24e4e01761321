"""The questions that settle how a file is read."""

from typing import Any

import dash_mantine_components as dmc
from dash import html

from gmooar import limits
from gmooar.client import ApiError
from gmooar.io.datasets import ReadOptions
from gmooar_dashboard.components import Node, folded

_CHOICES = {
    "header": ("The first row", {"true": "names the columns", "false": "is data: there is no header"}),
    "decimal": ("The decimal mark", {".": "is a point: 1,234.5", ",": "is a comma: 1.234,5"}),
    "day_first": ("01/02/2024", {"true": "is 1 February", "false": "is January 2"}),
    "first_year": ("Two-digit years", {str(year): f"are {year} to {year + 99}" for year in range(1900, 2010, 10)}),
}
_TEXTS = {"encoding": "Encoding, such as cp1250", "sheet": "Sheet of a workbook"}


def layout(owner: str, options: ReadOptions | None = None) -> Node:
    """The fields' ids are `{"<owner>-option": name}`, and the fold's is `<owner>-options`."""
    given = {name: str(value).lower() if isinstance(value, int) else value for name, value in options or ReadOptions()}
    common = {"placeholder": "work it out", "size": "xs"}
    fields = [
        dmc.Select(
            id={f"{owner}-option": name},
            label=label,
            data=[{"value": value, "label": answer} for value, answer in answers.items()],
            value=given[name],
            **common,
        )
        for name, (label, answers) in _CHOICES.items()
    ]
    fields += [
        dmc.TextInput(id={f"{owner}-option": name}, label=label, value=given[name] or "", debounce=True, **common)
        for name, label in _TEXTS.items()
    ]
    return folded("How the file is read", html.Div(fields, className="fields"), id=f"{owner}-options")


def chosen(values: list[Any], **more: Any) -> ReadOptions:
    texts = {
        name: (value or "").strip()[: limits.NAME_LENGTH] for name, value in zip(_CHOICES | _TEXTS, values, strict=True)
    }
    return ReadOptions.model_validate({name: text for name, text in texts.items() if text} | more)


def can_settle(error: ApiError) -> bool:
    return any(field in _CHOICES or field in _TEXTS for field in error.faults)
