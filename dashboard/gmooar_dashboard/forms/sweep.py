"""The part of the New run form that turns one run into a grid of them."""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import html

from gmooar.spec import limits
from gmooar.spec.base import Training
from gmooar.spec.catalog import MethodEntry
from gmooar_dashboard.components import Node, card, folded, hint

_SETTINGS_AT_ONCE = 2


def _settings(methods: Sequence[MethodEntry]) -> list[str]:
    own = (
        f"method.{name}"
        for method in methods
        for name, schema in method.json_schema["properties"].items()
        if name != "kind"
        and any(o.get("type") in ("number", "integer", "string") for o in schema.get("anyOf", [schema]))
    )
    return [*(f"training.{name}" for name in Training.model_fields), *dict.fromkeys(own), "solutions", "preset"]


def layout(methods: Sequence[MethodEntry], shown: bool) -> Node:
    choices = [{"value": method.kind, "label": method.title} for method in methods]
    fields = [
        dmc.MultiSelect(id="sweep-methods", label="Methods to compare", data=choices, placeholder="the one above"),
        dmc.NumberInput(
            id="sweep-seeds", label="Seeds of each", min=1, max=limits.SWEEP_RUNS, allowDecimal=False, placeholder="1"
        ),
    ]
    for row in range(_SETTINGS_AT_ONCE):
        second = "second " * row
        fields += [
            dmc.Select(id={"swept": row}, label=f"A {second}setting to vary", data=_settings(methods), clearable=True),
            dmc.TagsInput(
                id={"swept-values": row},
                label=f"The {second}setting's values",
                placeholder="0.001 0.01 0.1",
                splitChars=[" ", ";"],
            ),
        ]
    note = hint("Every mix trains as its own run, and the Compare page follows them.")
    return card(
        None,
        folded("Sweep: several methods, seeds or values", note, html.Div(fields, className="fields pairs"), open=shown),
    )


def sweep_of(
    spec: dict[str, Any],
    methods: list[str] | None,
    seeds: Any,
    settings: list[str | None],
    values: list[list[str] | None],
) -> dict[str, Any] | None:
    """None if the form asks for one run. Values stay text, as in every field: the server parses them."""
    swept = {
        setting: [value.strip(",") for value in given or []]
        for setting, given in zip(settings, values, strict=True)
        if setting
    }
    if not (methods or swept or int(seeds or 1) > 1):
        return None
    first = str(spec.get("seed", 0)).strip()
    start = int(first) if first.isdecimal() else 0  # else the server says what is wrong with it
    return {
        "spec": spec,
        "methods": methods or [],
        "seeds": [start + n for n in range(int(seeds or 1))],
        "values": swept,
    }
