"""Form fields, made one by one or from a JSON Schema, and the reading of what is typed in them.

A field's id is `{"at": its parent's key, "field": its name, "holds": how it is read}`.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal
from urllib.parse import unquote

import dash_mantine_components as dmc
from dash import Patch, html

from gmooar_dashboard.components import Node, folded
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.answers import Answers, Path, key_of

Schema = dict[str, Any]
Holds = Literal["text", "texts", "number", "numbers", "integer", "integers", "tick"]
LISTS_OF: dict[Holds, Holds] = {"number": "numbers", "integer": "integers"}
DESCRIPTION_BELOW = ["label", "input", "error", "description"]

_READERS: dict[Holds, Callable[[str], Any]] = {
    "text": lambda value: value,
    "tick": bool,
    "texts": lambda text: [item.strip() for item in re.split("[,;]", text) if item.strip()],
    "number": numbers.decimal,
    "numbers": numbers.several,
    "integer": numbers.whole,
    "integers": lambda text: [numbers.whole(item) for item in numbers.items(text)],
}


def field_id(*path: str | int, holds: Holds = "text") -> dict[str, str]:
    return {"at": key_of(*path[:-1]), "field": key_of(path[-1]), "holds": holds}


def path_of(component_id: Mapping[str, str]) -> Path:
    return tuple(unquote(part) for part in (*component_id["at"].split("/"), component_id["field"]) if part)


def read(value: Any, holds: Holds) -> Any:
    """None for a blank field. Raises UnreadableError."""
    blank = not value.strip() if isinstance(value, str) else value in (None, [])
    return None if blank else _READERS[holds](value)


def text_field(answers: Answers, *path: str | int, holds: Holds = "text", **props: Any) -> dmc.TextInput:
    """Numbers and lists are typed as text too: Mantine's fields for them drop what they cannot read."""
    items = answers.listed(*path) if holds.endswith("s") else None
    value = answers.text(*path) if items is None else ", ".join(items)
    return dmc.TextInput(id=field_id(*path, holds=holds), value=value, **props)


def select(
    answers: Answers, path: Path, labels: Mapping[str, str], default: str | None = None, **props: Any
) -> dmc.Select:
    options = [{"value": value, "label": label} for value, label in labels.items()]
    value = answers.choice(list(labels), *path, default=default)
    return dmc.Select(id=field_id(*path), data=options, value=value, allowDeselect=default is None, **props)


def more_fields(fields: list[Node], answered: bool) -> Node:
    return folded("More", html.Div(fields, className="fields"), open=answered)


def appended(slots: list[dict[str, str]], block: Callable[[int], Node]) -> Patch:
    """Adds a block, with the number after the highest of `slots`."""
    blocks = Patch()
    blocks.append(block(max(int(slot["at"].rpartition("/")[2]) for slot in slots) + 1))
    return blocks


def tick(answers: Answers, *path: str, label: str, default: bool = False) -> dmc.CheckboxGroup:
    ticked = answers.text(*path) not in ("false", "[]") if answers.text(*path) else default
    box = dmc.Checkbox(label=label, value="true")
    return dmc.CheckboxGroup(box, id=field_id(*path, holds="tick"), value=["true"] * ticked)


def holds_of(schema: Schema) -> Holds:
    kind = _not_null(schema).get("type")
    if kind == "array":
        return LISTS_OF.get(holds_of(_not_null(schema).get("items", {})), "texts")
    return kind if kind in ("number", "integer") else "text"


def _not_null(schema: Schema) -> Schema:
    return next(option for option in schema.get("anyOf", [schema]) if option.get("type") != "null")


def from_schema(schema: Schema, at: Path, answers: Answers, skip: Collection[str] = ()) -> html.Div:
    return html.Div(_fields(schema, schema.get("$defs", {}), at, answers, skip), className="fields")


def _fields(schema: Schema, known: Schema, at: Path, answers: Answers, skip: Collection[str]) -> list[Node]:
    fields = []
    for name, outer in schema["properties"].items():
        if name == "kind" or name in skip:
            continue
        inner = _not_null(outer)
        inner = known.get(inner.get("$ref", "").rpartition("/")[2], inner)
        if "properties" in inner:
            fields += _fields(inner, known, (*at, name), answers, skip)
        else:
            fields.append(_field(inner | outer, (*at, name), answers))
    return fields


def _field(schema: Schema, path: Path, answers: Answers) -> Node:
    default = schema.get("default")
    if isinstance(default, list):
        default = ", ".join(map(str, default))
    parent = path[-2] if len(path) > 2 else ""
    common = {
        "label": schema.get("label") or f"{parent} {path[-1]}".replace("_", " ").strip().capitalize(),
        "description": schema.get("description", "").replace("`", "") or None,
        "placeholder": "default" if default is None else str(default),
        "inputWrapperOrder": DESCRIPTION_BELOW,
    }
    if options := ["true", "false"] if schema.get("type") == "boolean" else schema.get("enum"):
        return dmc.Select(id=field_id(*path), data=options, value=answers.choice(options, *path), **common)
    return text_field(answers, *path, holds=holds_of(schema), **common)
