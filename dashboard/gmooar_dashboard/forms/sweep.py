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
from gmooar_dashboard.components import Node, card, folded, hint
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.fields import LISTS_OF, Holds, field_id, holds_of, read, text_field
from gmooar_dashboard.forms.mistakes import Mistakes
from gmooar_dashboard.forms.numbers import UnreadableError

_ROWS = {"first": "", "second": "second "}


@functools.cache
def _settings() -> dict[str, Holds]:
    """Those that take a single value, and what it is."""
    schemas = {f"training.{name}": schema for name, schema in Training.model_json_schema()["properties"].items()}
    for method in METHODS.values():
        for name, schema in method.model_json_schema()["properties"].items():
            if name != "kind" and any(
                o.get("type") in ("number", "integer", "string") for o in schema.get("anyOf", [schema])
            ):
                schemas.setdefault(f"method.{name}", schema)
    own = RunSpec.model_json_schema()["properties"]
    return {name: holds_of(schema) for name, schema in (schemas | {k: own[k] for k in ("solutions", "preset")}).items()}


def layout(answers: Answers, shown: bool) -> Node:
    fields = [
        dmc.MultiSelect(
            id=field_id("sweep", "methods"),
            label="Methods to compare",
            data=[{"value": kind, "label": method.title} for kind, method in METHODS.items()],
            value=answers.choices(list(METHODS), "sweep", "methods"),
            placeholder="the one above",
        ),
        text_field(answers, "sweep", "seeds", holds="integer", label="Seeds of each", placeholder="1"),
    ]
    for row, ordinal in _ROWS.items():
        settings = list(_settings())
        fields += [
            dmc.Select(
                id=field_id("sweep", row, "setting"),
                label=f"A {ordinal}setting to vary",
                data=settings,
                value=answers.choice(settings, "sweep", row, "setting"),
                clearable=True,
            ),
            text_field(
                answers,
                "sweep",
                row,
                "values",
                label=f"The {ordinal}setting's values",
                placeholder="such as 0.001 0.01 0.1",
            ),
        ]
    note = hint("Every mix trains as its own run, and the Compare page follows them.")
    parts = html.Div(fields, className="fields pairs")
    opened = shown or answers.has((), ["sweep"])
    return card(None, folded("Sweep: several methods, seeds or values", note, parts, open=opened))


def _values(text: str, setting: str) -> list[Any]:
    if holds := LISTS_OF.get(_settings()[setting]):
        return read(text, holds)
    return re.findall(r"[^\s,;]+", text.lower())


def grid_of(given: Mapping[str, Any], first_seed: int) -> tuple[dict[str, Any] | None, Mistakes]:
    """A sweep's fields beside its spec, or None if the form asks for one run."""
    mistakes: Mistakes = {}
    if not 1 <= (seeds := given.get("seeds", 1)) <= limits.SWEEP_RUNS:
        mistakes["sweep", "seeds"], seeds = f"Type a number from 1 to {limits.SWEEP_RUNS}.", 1
    values: dict[str, list[Any]] = {}
    for row in (row for row in _ROWS if row in given):
        setting, text = given[row].get("setting"), given[row].get("values")
        if setting is None:
            mistakes["sweep", row, "setting"] = "Choose the setting that these values are for, or remove them."
        elif setting in values:
            mistakes["sweep", row, "setting"] = "This one is varied above: put all of its values there."
        else:
            try:
                values[setting] = _values(text, setting) if text else []
                if not values[setting]:
                    raise UnreadableError("Type the values to try, with spaces between them.")
            except UnreadableError as error:
                mistakes["sweep", row, "values"] = str(error)
    if not (given.get("methods") or values or seeds > 1):
        return None, mistakes
    grid = {"methods": given.get("methods", []), "seeds": list(range(first_seed, first_seed + seeds)), "values": values}
    return grid, mistakes


def feeds(given: Mapping[str, Any]) -> dict[Path, str]:
    """The places in a run's spec that the sweep's fields fill, in place of the form's other fields."""
    places: dict[Path, str] = {("sweep", row, "values"): given[row]["setting"] for row in _ROWS if row in given}
    return places | ({("sweep", "methods"): "method.kind"} if "methods" in given else {})
