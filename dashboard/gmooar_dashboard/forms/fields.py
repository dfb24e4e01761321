"""Form fields made from JSON Schemas, and the way back from their values to a spec.

A field's id is `{"at": its parent's path, "field": its name}`. Both are percent-encoded, as a name may be a column's.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import dash_mantine_components as dmc
from dash import html

from gmooar_dashboard.components import Node

Path = tuple[str, ...]
Schema = dict[str, Any]


def field_id(*path: str | int) -> dict[str, str]:
    *parents, name = (quote(str(part), safe="") for part in path)
    return {"at": "/".join(parents), "field": name}


def path_of(component_id: Mapping[str, str]) -> Path:
    return tuple(unquote(part) for part in (*component_id["at"].split("/"), component_id["field"]) if part)


def collected(ids: Sequence[Mapping[str, str]], values: Sequence[Any]) -> dict[str, Any]:
    """The fields that are filled in, as nested dicts."""
    spec: dict[str, Any] = {}
    for component_id, value in zip(ids, values, strict=True):
        if value not in (None, "", []):
            *parents, name = path_of(component_id)
            branch = spec
            for parent in parents:
                branch = branch.setdefault(parent, {})
            branch[name] = value
    return spec


def from_schema(schema: Schema, at: Path, values: Mapping[str, Any], skip: Collection[str] = ()) -> html.Div:
    return html.Div(_fields(schema, schema.get("$defs", {}), at, values, skip), className="fields")


def _fields(schema: Schema, known: Schema, at: Path, values: Mapping[str, Any], skip: Collection[str]) -> list[Node]:
    fields = []
    for name, outer in schema["properties"].items():
        if name == "kind" or name in skip:
            continue
        inner = next(option for option in outer.get("anyOf", [outer]) if option.get("type") != "null")
        inner = known.get(inner.get("$ref", "").rpartition("/")[2], inner)
        if "properties" in inner:
            fields += _fields(inner, known, (*at, name), values.get(name) or {}, ())
        else:
            fields.append(_field(inner | outer, (*at, name), values.get(name)))
    return fields


def _field(schema: Schema, path: Path, value: Any) -> Node:
    default = schema.get("default")
    parent = path[-2] if len(path) > 2 else ""
    common = {
        "id": field_id(*path),
        "label": f"{parent} {path[-1]}".replace("_", " ").strip().capitalize(),
        "description": schema.get("description", "").replace("`", "") or None,
        "placeholder": "default" if default is None else str(default),
        "inputWrapperOrder": ["label", "input", "error", "description"],
    }
    if "enum" in schema:
        return dmc.Select(data=schema["enum"], value=value, **common)
    if schema.get("type") == "boolean":
        return dmc.Select(data=["true", "false"], value=None if value is None else str(value).lower(), **common)
    if schema.get("type") == "array":
        return dmc.TagsInput(value=[str(item) for item in value or []], allowDuplicates=True, **common)
    # Numbers are typed as text too: the server parses them, and its message says what is wrong.
    return dmc.TextInput(value="" if value is None else str(value), **common)
