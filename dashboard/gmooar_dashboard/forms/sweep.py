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
from gmooar_dashboard.components import Node, card, collapsible, hint
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.errors import FieldErrors
from gmooar_dashboard.forms.fields import LIST_TYPES, ValueType, field_id, get_value_type, parse_value, text_field
from gmooar_dashboard.forms.numbers import ParseError

_ROWS = {"first": "setting", "second": "second setting"}
"""By the name of each row of fields, what its labels call the setting."""


@functools.cache
def _list_settings() -> dict[str, ValueType]:
    """List the settings that can be swept, which are those with a single value, with their types."""
    schemas = {f"training.{name}": schema for name, schema in Training.model_json_schema()["properties"].items()}
    for method in METHODS.values():
        for name, schema in method.model_json_schema()["properties"].items():
            json_types = [option.get("type") for option in schema.get("anyOf", [schema])]
            if name != "kind" and any(each in ("number", "integer", "string") for each in json_types):
                schemas.setdefault(f"method.{name}", schema)
    run_properties = RunSpec.model_json_schema()["properties"]
    schemas |= {name: run_properties[name] for name in ("solutions", "preset")}
    return {name: get_value_type(schema) for name, schema in schemas.items()}


def layout(answers: Answers, is_open: bool) -> Node:
    """Build the sweep's card. It is collapsed, unless `is_open` is set or one of its fields is filled in."""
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
    settings = list(_list_settings())
    for row, noun in _ROWS.items():
        setting = dmc.Select(
            id=field_id("sweep", row, "setting"),
            label=f"A {noun} to vary",
            data=settings,
            value=answers.get_choice(settings, "sweep", row, "setting"),
            clearable=True,
        )
        values = text_field(
            answers, "sweep", row, "values", label=f"The {noun}'s values", placeholder="such as 0.001 0.01 0.1"
        )
        fields += [setting, values]
    section = collapsible(
        "Sweep: several methods, seeds or values",
        hint("Every mix trains as its own run, and the Compare page follows them."),
        html.Div(fields, className="fields pairs"),
        open=is_open or answers.has_any((), ["sweep"]),
    )
    return card(None, section)


def _parse_values(text: str, setting: str) -> list[Any]:
    list_type = LIST_TYPES.get(_list_settings()[setting])
    values = parse_value(text, list_type) if list_type else re.findall(r"[^\s,;]+", text.lower())
    if not values:
        raise ParseError("Type the values to try, with spaces between them.")
    return values


def parse_grid(given: Mapping[str, Any], first_seed: int) -> tuple[dict[str, Any] | None, FieldErrors]:
    """Parse the card's fields.

    Args:
        given: Their values, nested by path, without the blank ones.
        first_seed: The seed from which the sweep's seeds count up.

    Returns:
        A sweep's request without its spec, or None if the form asks for one run, and the fields' errors.
    """
    errors: FieldErrors = {}
    seeds = given.get("seeds", 1)
    if not 1 <= seeds <= limits.SWEEP_RUNS:
        errors["sweep", "seeds"] = f"Type a number from 1 to {limits.SWEEP_RUNS}."
        seeds = 1
    values: dict[str, list[Any]] = {}
    for row in _ROWS:
        if row not in given:
            continue
        setting = given[row].get("setting")
        if setting is None:
            errors["sweep", row, "setting"] = "Choose the setting that these values are for, or remove them."
        elif setting in values:
            errors["sweep", row, "setting"] = "This one is varied above: put all of its values there."
        else:
            try:
                values[setting] = _parse_values(given[row].get("values", ""), setting)
            except ParseError as error:
                values[setting] = []
                errors["sweep", row, "values"] = str(error)
    methods = given.get("methods", [])
    if not (methods or values or seeds > 1):
        return None, errors
    return {"methods": methods, "seeds": list(range(first_seed, first_seed + seeds)), "values": values}, errors


def map_locations(given: Mapping[str, Any]) -> dict[Path, str]:
    """Return the dotted locations in a run's spec that the card's fields fill, in place of the form's other fields.

    Args:
        given: The values of the card's fields, nested by their paths below "sweep".
    """
    locations: dict[Path, str] = {("sweep", row, "values"): given[row]["setting"] for row in _ROWS if row in given}
    if "methods" in given:
        locations["sweep", "methods"] = "method.kind"
    return locations
