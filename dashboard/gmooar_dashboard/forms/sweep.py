"""The part of the New run form that turns one run into a grid of them."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import html

from gmooar import limits
from gmooar.registry import METHODS
from gmooar.schema.base import Training
from gmooar.schema.run import RunSpec
from gmooar_dashboard.components import Node, collapsible, hint
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.fields import (
    LIST_TYPES,
    Schema,
    field_id,
    get_value_type,
    make_label,
    parse_value,
    select,
    text_field,
)
from gmooar_dashboard.forms.mistakes import Mistake
from gmooar_dashboard.forms.numbers import ParseError

_ROWS = {"first": "setting", "second": "second setting"}
"""By the name of each row of fields, what its labels call the setting."""


@functools.cache
def _list_settings() -> dict[str, Schema]:
    """List the settings that can be swept, which are those with a single value, with their schemas."""
    schemas = {f"training.{name}": schema for name, schema in Training.model_json_schema()["properties"].items()}
    for method in METHODS.values():
        for name, schema in method.model_json_schema()["properties"].items():
            json_types = [option.get("type") for option in schema.get("anyOf", [schema])]
            if name != "kind" and any(each in ("number", "integer", "string") for each in json_types):
                schemas.setdefault(f"method.{name}", schema)
    run_properties = RunSpec.model_json_schema()["properties"]
    return schemas | {name: run_properties[name] for name in ("solutions", "preset")}


def layout(answers: Answers, is_open: bool) -> Node:
    """Build the sweep's section. It is collapsed, unless `is_open` is set or one of its fields is filled in."""
    fields = [
        dmc.MultiSelect(
            id=field_id("sweep", "methods"),
            label="Methods to compare",
            data=[{"value": kind, "label": method.title} for kind, method in METHODS.items()],
            value=answers.get_choices(list(METHODS), "sweep", "methods"),
            placeholder="the one above",
        ),
        text_field(answers, "sweep", "seeds", holds="integer", label="Seeds of each", placeholder="1"),
    ]
    settings = {name: make_label(tuple(name.split(".")), schema) for name, schema in _list_settings().items()}
    for row, noun in _ROWS.items():
        setting = select(answers, ("sweep", row, "setting"), settings, label=f"A {noun} to vary", placeholder="none")
        values = text_field(
            answers, "sweep", row, "values", label=f"The {noun}'s values", placeholder="such as 0.001 0.01 0.1"
        )
        fields += [setting, values]
    return collapsible(
        "Sweep: several methods, seeds or values",
        hint("Every mix trains as its own run, and the Compare page follows them."),
        html.Div(fields, className="fields pairs"),
        open=is_open or answers.has_any((), ["sweep"]),
    )


def _parse_values(text: str, setting: str) -> list[Any]:
    list_type = LIST_TYPES.get(get_value_type(_list_settings()[setting]))
    values = parse_value(text, list_type) if list_type else re.findall(r"[^\s,;]+", text.lower())
    if not values:
        raise ParseError("Type the values to try, with spaces between them.")
    return values


def parse_grid(given: Mapping[str, Any], first_seed: int) -> tuple[dict[str, Any] | None, list[Mistake]]:
    """Parse the section's fields.

    Args:
        given: Their values, nested by path, without the blank ones.
        first_seed: The seed from which the sweep's seeds count up.

    Returns:
        A sweep's request without its spec, or None if the form asks for one run, and the mistakes.
    """
    mistakes = []
    seeds = given.get("seeds", 1)
    if not 1 <= seeds <= limits.SWEEP_RUNS:
        mistakes.append(Mistake([("sweep", "seeds")], f"Type a number from 1 to {limits.SWEEP_RUNS}."))
        seeds = 1
    values: dict[str, list[Any]] = {}
    for row in _ROWS:
        if row not in given:
            continue
        setting, text = given[row].get("setting"), given[row].get("values", "")
        setting_path, values_path = ("sweep", row, "setting"), ("sweep", row, "values")
        no_row: dict[Path, None] = dict.fromkeys([setting_path, values_path])
        if setting is None:
            message = "Choose the setting that these values are for, or remove them."
            mistakes.append(Mistake([setting_path], message, is_omission=True, stand_ins=no_row))
        elif setting in values:
            message = "This one is varied above: put all of its values there."
            mistakes.append(Mistake([setting_path], message, stand_ins=no_row))
        else:
            try:
                values[setting] = _parse_values(text, setting)
            except ParseError as error:
                mistakes.append(Mistake([values_path], str(error), is_omission=not text, stand_ins=no_row))
    methods = given.get("methods", [])
    if not (methods or values or seeds > 1):
        return None, mistakes
    return {"methods": methods, "seeds": list(range(first_seed, first_seed + seeds)), "values": values}, mistakes


def map_locations(given: Mapping[str, Any]) -> dict[Path, str]:
    """Return the dotted locations in the request that the section's fields fill, in place of the form's other fields.

    Args:
        given: The values of the section's fields, nested by their paths below "sweep".
    """
    locations: dict[Path, str] = {("sweep", "seeds"): "seeds"}
    locations |= {("sweep", row, "values"): given[row]["setting"] for row in _ROWS if "setting" in given.get(row, {})}
    if "methods" in given:
        locations["sweep", "methods"] = "method.kind"
    return locations
