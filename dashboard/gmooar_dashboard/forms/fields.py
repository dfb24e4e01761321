"""Form fields, built one by one or from a JSON Schema, and the parsing of their values.

A field's id is `{"at": its parent's key, "field": its name, "holds": its value type}`.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import unquote

import dash_mantine_components as dmc
from dash import ALL, html

from gmooar_dashboard.components import Node, collapsible, hint, make_options
from gmooar_dashboard.forms import numbers
from gmooar_dashboard.forms.answers import Answers, Path, make_key

Schema = dict[str, Any]
ValueType = Literal["text", "texts", "number", "numbers", "integer", "integers", "share", "tick", "text or false"]
LIST_TYPES: dict[ValueType, ValueType] = {"number": "numbers", "integer": "integers"}
"""By numeric type, the type of a list of such numbers."""
ALL_FIELDS = {"at": ALL, "field": ALL, "holds": ALL}
"""The pattern that matches every field's id."""

# This order keeps the inputs of one row level, however long their descriptions are.
_DESCRIPTION_BELOW = {"inputWrapperOrder": ["label", "input", "error", "description"]}

_PARSERS: dict[ValueType, Callable[[str], Any]] = {
    "text": lambda value: value,
    "text or false": lambda text: False if text == "false" else text,
    "tick": bool,
    "texts": lambda text: [item.strip() for item in re.split("[,;]", text) if item.strip()],
    "number": numbers.parse_decimal,
    "numbers": numbers.parse_decimals,
    "share": numbers.parse_share,
    "integer": numbers.parse_integer,
    "integers": lambda text: [numbers.parse_integer(item) for item in numbers.split_list(text)],
}


def field_id(*path: str | int, holds: ValueType = "text") -> dict[str, str]:
    """Return a field's component id.

    Args:
        *path: The field's path.
        holds: The type as which its value is parsed. A value of the type "text" is sent as it is.
    """
    return {"at": make_key(*path[:-1]), "field": make_key(path[-1]), "holds": holds}


def get_path(component_id: Mapping[str, str]) -> Path:
    """Return the path from which `field_id` made an id."""
    return tuple(unquote(part) for part in (*component_id["at"].split("/"), component_id["field"]) if part)


def parse_value(value: Any, value_type: ValueType) -> Any:
    """Parse a field's value. A blank field gives None.

    Raises:
        ParseError: If the text is not of that type.
    """
    is_blank = not value.strip() if isinstance(value, str) else value in (None, [])
    return None if is_blank else _PARSERS[value_type](value)


def text_field(answers: Answers, *path: str | int, holds: ValueType = "text", **props: Any) -> dmc.TextInput:
    """Build a text input. Numbers and lists use one too: Mantine's inputs for them drop what they cannot read.

    Args:
        answers: The answers so far, which give its value.
        *path: The field's path.
        holds: The type as which its value is parsed.
        **props: Passed to `dmc.TextInput`.
    """
    items = answers.get_list(*path) if holds in ("texts", "numbers", "integers") else None
    value = answers.get_text(*path) if items is None else ", ".join(items)
    return dmc.TextInput(id=field_id(*path, holds=holds), value=value, **_DESCRIPTION_BELOW, **props)


def select(
    answers: Answers,
    path: Path,
    labels: Mapping[Any, str],
    default: str | None = None,
    holds: ValueType = "text",
    **props: Any,
) -> dmc.Select:
    """Build a select.

    Args:
        answers: The answers so far, which give its value.
        path: The field's path.
        labels: The options' labels, by value.
        default: The value if the answers name no option. The select can be emptied only if this is None.
        holds: The type as which its value is parsed.
        **props: Passed to `dmc.Select`.
    """
    value = answers.get_choice(list(labels), *path, default=default)
    return dmc.Select(
        id=field_id(*path, holds=holds),
        data=make_options(labels),
        value=value,
        allowDeselect=False,
        clearable=default is None,
        clearButtonProps={"aria-label": "Clear"},
        **_DESCRIPTION_BELOW,
        **props,
    )


def multi_select(answers: Answers, path: Path, options: Sequence[str], **props: Any) -> dmc.MultiSelect:
    """Build a select of any number of `options`. The other arguments are those of `select`."""
    value = answers.get_choices(options, *path)
    return dmc.MultiSelect(
        id=field_id(*path), data=options, value=value, searchable=True, **_DESCRIPTION_BELOW, **props
    )


def radio_cards(
    path: Path, options: Mapping[str, tuple[str, str]], value: str, label: str, **props: Any
) -> dmc.RadioGroup:
    """Build a choice among a few options that each need a sentence.

    Args:
        path: The field's path.
        options: Each option's title and sentence, by value.
        value: The chosen one.
        label: The question.
        **props: Passed to `dmc.RadioGroup`.
    """
    cards = [
        dmc.RadioCard(
            [dmc.RadioIndicator(size="xs"), html.Strong(title), hint(sentence)], value=each, className="option"
        )
        for each, (title, sentence) in options.items()
    ]
    content = html.Div(cards, className="options")
    return dmc.RadioGroup(content, id=field_id(*path), value=value, label=label, **_DESCRIPTION_BELOW, **props)


def checkbox(answers: Answers, *path: str, label: str, default: bool = False) -> dmc.CheckboxGroup:
    """Build a checkbox, as a group of one so that it has a `value` like every other field.

    Args:
        answers: The answers so far, which say whether it is checked.
        *path: The field's path.
        label: The text beside the box.
        default: Whether it is checked if there is no answer.
    """
    text = answers.get_text(*path)
    is_checked = text not in ("false", "[]") if text else default
    box = dmc.Checkbox(label=label, value="true")
    return dmc.CheckboxGroup(box, id=field_id(*path, holds="tick"), value=["true"] if is_checked else [])


def more_fields(title: str, fields: list[Node], is_open: bool) -> Node:
    """Build a collapsible section of rarely needed `fields` under a `title`. It starts open if `is_open`."""
    return collapsible(title, html.Div(fields, className="fields"), open=is_open)


def get_value_type(schema: Schema) -> ValueType:
    """Return the value type of the field for a property's JSON Schema."""
    schema = _drop_null(schema)
    json_type = schema.get("type")
    if json_type == "array":
        return LIST_TYPES.get(get_value_type(schema.get("items", {})), "texts")
    return json_type if json_type in ("number", "integer") else "text"


def build_from_schema(
    schema: Schema,
    parent: Path,
    answers: Answers,
    skip: Collection[str] = (),
    wording: Mapping[Path, Mapping[str, Any]] | None = None,
) -> html.Div:
    """Build a field for each property of a JSON Schema but `kind`. Nested objects are flattened.

    Args:
        schema: The schema of an object.
        parent: The object's path.
        answers: The answers so far.
        skip: The names of properties to leave out, at any depth.
        wording: By path, arguments of `text_field` that replace those from the schema.
    """
    properties = _flatten_properties(schema, schema.get("$defs", {}), parent, skip)
    fields = [_build_field(each, path, answers, (wording or {}).get(path, {})) for path, each in properties.items()]
    return html.Div(fields, className="fields")


def make_label(path: Path, schema: Schema) -> str:
    """Make the label of the field at `path`, from its name unless its `schema` gives one."""
    name = f"{path[-2]} {path[-1]}" if len(path) > 2 else path[-1]
    return schema.get("label") or name.replace("_", " ").strip().capitalize()


def _drop_null(schema: Schema) -> Schema:
    return next(option for option in schema.get("anyOf", [schema]) if option.get("type") != "null")


def _flatten_properties(schema: Schema, definitions: Schema, parent: Path, skip: Collection[str]) -> dict[Path, Schema]:
    properties: dict[Path, Schema] = {}
    for name, declared in schema["properties"].items():
        if name == "kind" or name in skip:
            continue
        resolved = _drop_null(declared)
        resolved = definitions.get(resolved.get("$ref", "").rpartition("/")[2], resolved)
        if "properties" in resolved:
            properties |= _flatten_properties(resolved, definitions, (*parent, name), skip)
        else:
            properties[(*parent, name)] = resolved | declared
    return properties


def _build_field(schema: Schema, path: Path, answers: Answers, wording: Mapping[str, Any]) -> Node:
    default = schema.get("default")
    if isinstance(default, list):
        default = ", ".join(map(str, default))
    props = {
        "label": make_label(path, schema),
        "description": schema.get("description", "").replace("`", "") or None,
        "placeholder": "default" if default is None else str(default),
        **wording,
    }
    if schema.get("type") == "boolean":
        return select(answers, path, {"true": "yes", "false": "no"}, **props)
    if "enum" in schema:
        return select(answers, path, {option: str(option) for option in schema["enum"]}, **props)
    return text_field(answers, *path, **{"holds": get_value_type(schema), **props})
