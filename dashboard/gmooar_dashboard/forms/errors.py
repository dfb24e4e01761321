"""The server's refusals, in the words of a form. An error's code picks the message."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from gmooar.client import ApiError
from gmooar.errors import format_loc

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
    "cuts_fall": "Type the cuts from the lowest to the highest",
    "needs_gaps_alone": (
        "This needs an answer to `groups`, and does not go with favouring a class, error parity or fine-tuning"
    ),
    "nothing_to_adjust": (
        "Keeping your score while never using the group leaves nothing to adjust: change one of these two answers. To "
        "measure the score's gaps as it stands, allow the group, and audit the most accurate model"
    ),
    "nothing_to_train": "This leaves no rows to train on: type a smaller share",
    "several_sheets": "Several sheets of this workbook could be the table. Choose one from the list",
    "sum_of_shares": "The three shares must add up to 100%. Leave `train` empty, and it takes the rest",
    "two_cut_offs": "A fixed share and a probability each set the threshold: give only one of them",
}
"""By an error's code, a template that its `ctx` fills in."""


class Fault(NamedTuple):
    """One entry of a refusal.

    Attributes:
        locations: The dotted locations at fault. "" stands for the whole request.
        code: The name of the rule that is broken.
        message: What is wrong. The names of fields are in backticks.
    """

    locations: list[str]
    code: str
    message: str


def _read_fault(detail: Mapping[str, Any], loc: list[str | int]) -> Fault:
    """Read one entry of a 422 response. The server's `msg` stands where there is no template, or no value for it."""
    values = {
        name: int(value) if isinstance(value, float) and value.is_integer() else value
        for name, value in detail.get("ctx", {}).items()
    }
    try:
        message = _MESSAGES[detail["type"]].format_map(values)
    except KeyError:
        message = detail["msg"]
    locations = [format_loc([*loc, field]) for field in detail.get("fields", [])]
    return Fault(locations or [format_loc(loc)], detail["type"], message)


def list_faults(error: ApiError) -> list[Fault]:
    """List the faults in a refusal.

    An entry about a spec that the server derived from the request, as for a sweep, is replaced by that spec's errors.
    """
    if not error.details:
        return [Fault([""], "refused", str(error))]
    faults = []
    for detail in error.details:
        if "errors" in detail:
            faults += [_read_fault(inner, inner["loc"]) for inner in detail["errors"]]
        else:
            faults.append(_read_fault(detail, detail["loc"][1:]))
    return faults


def use_labels(text: str, labels: Mapping[str, str]) -> str:
    """Replace each field's name in a message from the server by the label that the field has on the page.

    Args:
        text: The message, with names in backticks.
        labels: The labels by name. Any other name is written as words.
    """

    def replace(match: re.Match[str]) -> str:
        name = match[1]
        return f"“{labels[name]}”" if name in labels else name.replace("_", " ")

    return re.sub("`([^`]+)`", replace, text)


def to_sentence(message: str) -> str:
    """Give a message a capital and a full stop."""
    ending = "" if message.endswith((".", "?")) else "."
    return message[:1].upper() + message[1:] + ending


def format_error(error: ApiError, labels: Mapping[str, str] | None = None) -> str:
    """Format a refusal as sentences, for a place where it is clear which field they are about.

    Args:
        error: The refusal.
        labels: By name, the labels of the fields that it may mention.
    """
    return " ".join(to_sentence(use_labels(fault.message, labels or {})) for fault in list_faults(error))
