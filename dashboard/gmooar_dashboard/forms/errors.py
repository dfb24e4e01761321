"""The server's errors, as messages beside the fields at fault. An error's `type` picks the message."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from gmooar.client import ApiError
from gmooar.errors import format_loc
from gmooar_dashboard.forms.answers import Path

FieldErrors = dict[Path, str]
"""A message for each field at fault. The empty path stands for the whole form."""

_MESSAGES = {
    "greater_than_equal": "Type a number of at least {ge}",
    "less_than_equal": "Type a number of at most {le}",
    "greater_than": "Type a number above {gt}",
    "less_than": "Type a number below {lt}",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "Type a whole number"),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), "Type a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "Type true or false"),
    **dict.fromkeys(("literal_error", "enum"), "Type {expected}"),
    "string_type": "Type some text",
    "string_too_short": "Type {min_length} or more characters",
    "string_too_long": "Type at most {max_length} characters",
    "list_type": "Type a list",
    "too_short": "Give {min_length} or more items",
    "too_long": "Give at most {max_length} items",
    "missing": "Fill this in",
    "extra_forbidden": "This does not apply here: leave it out",
    "value_error": "{error}",
}
"""By pydantic's error type, a template that the error's `ctx` fills in."""


def _describe(detail: Mapping[str, Any]) -> str:
    """Word one entry of a 422 response. The server's `msg` stands where there is no template, or no value for it."""
    values = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in detail.get("ctx", {}).items()
    }
    try:
        return _MESSAGES[detail["type"]].format_map(values)
    except KeyError:
        return detail["msg"]


def list_faults(error: ApiError) -> dict[str, str]:
    """List a refusal's messages by the dotted location of each field at fault, which is "" for the whole request.

    An entry about a spec that the server derived from the request, as for a sweep, is replaced by that spec's errors.
    """
    if not error.details:
        return dict(error.faults)
    faults: dict[str, str] = {}
    for detail in error.details:
        if "errors" in detail:
            faults |= {format_loc(inner["loc"]) or "spec": _describe(inner) for inner in detail["errors"]}
        else:
            faults[format_loc(detail["loc"][1:])] = _describe(detail)
    return faults


def format_error(error: ApiError) -> str:
    """Format a refusal as sentences, for a place where it is clear which field they are about."""
    return " ".join(map(_to_sentence, list_faults(error).values()))


def assign_to_fields(faults: Mapping[str, str], locations: Mapping[Path, str], filled: Collection[Path]) -> FieldErrors:
    """Assign each of the server's messages to the fields that it is about, or else to the whole form.

    Args:
        faults: The messages, by dotted location in the request.
        locations: By field, the dotted location that it fills.
        filled: The fields that are not blank.
    """
    errors: FieldErrors = {}
    for location, message in faults.items():
        paths = _find_fields(location, message, locations, filled)
        sentence = _to_sentence(message)
        for path in paths:
            is_column_name = path[-2:-1] == ("bands",)
            if not is_column_name:  # name the field as its label does
                sentence = sentence.replace(path[-1], path[-1].replace("_", " "))
        for path in paths or [()]:
            earlier = errors.get(path, sentence)
            errors[path] = sentence if earlier == sentence else f"{earlier} {sentence}"
    return errors


def _to_sentence(message: str) -> str:
    text = message.replace("`", "")
    if not text.endswith((".", "?")):
        text += "."
    return text[0].upper() + text[1:]


def _find_fields(location: str, message: str, locations: Mapping[Path, str], filled: Collection[Path]) -> list[Path]:
    exact = [path for path, own in locations.items() if f"{location}.".startswith(f"{own}.")]
    if exact:
        return exact
    # The error is about several fields: those that the message names, or else those that were filled in.
    below = {path: own.rpartition(".")[2] for path, own in locations.items() if own.startswith(f"{location}.")}
    quoted = [path for path, name in below.items() if f"`{name}`" in message]
    named = quoted or [path for path, name in below.items() if re.search(rf"\b{re.escape(name)}\b", message)]
    return named or [path for path in below if path in filled] or list(below)
