"""Parses numbers as people type and paste them. Text that could mean two things is refused, with both spellings."""

import math
import re
import unicodedata
from contextlib import suppress

_DECIMAL = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([,. '])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
"""A number with thousands separators. Group 1 is the separator."""
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_LIST_SEPARATOR = re.compile(r"\s*;\s*|,?\s+|,$")


class ParseError(ValueError):
    """A field's text cannot be parsed. The message says what to type."""


class AmbiguousError(ParseError):
    """A field's text can be parsed in two ways. The message gives a clear spelling of each."""


def _normalize(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def parse_decimal(text: str) -> float:
    """Parse a finite number, with a decimal point or comma and any thousands separators.

    A lone point is always the decimal mark, since that is how the pages write numbers.

    Raises:
        AmbiguousError: For text such as "1,796".
        ParseError: If the text is no number.
    """
    text = _normalize(text)
    if _AMBIGUOUS.fullmatch(text):
        raise AmbiguousError(f"{text} could mean two things. Type {text.replace(',', '.')} or {text.replace(',', '')}.")
    digits = text if _DECIMAL.fullmatch(text) else _remove_grouping(text)
    if _DECIMAL.fullmatch(digits):
        value = float(digits.replace(",", "."))
        if math.isfinite(value):
            return value
    raise ParseError(f"{text[:30]!r} is no number. Type one such as 2.5.")


def parse_share(text: str) -> float:
    """Parse a share of a whole, such as "85%" or "0.85".

    Raises:
        ParseError: If the text is no number, or is not between none and all.
    """
    text = _normalize(text)
    is_percent = text.endswith("%")
    number = parse_decimal(text.removesuffix("%"))
    share = float(f"{number / 100:.12g}") if is_percent else number
    if 0 < share < 1:
        return share
    if not is_percent and 1 < number < 100:
        raise ParseError(f"Type {number:g}% or {number / 100:g}.")
    raise ParseError("Type a share above 0% and below 100%.")


def parse_integer(text: str) -> int:
    """Parse a whole number. Here "1,000" and "1.000" can only be a thousand.

    Raises:
        ParseError: If the text is no whole number, or one too large for a browser to hold exactly.
    """
    text = _normalize(text)
    with suppress(ParseError):
        value = parse_decimal(_remove_grouping(text))
        if value.is_integer() and abs(value) < 2**53:
            return int(value)
    raise ParseError(f"{text[:30]!r} is no whole number. Type one such as 20.")


def _remove_grouping(text: str) -> str:
    grouped = _GROUPED.fullmatch(text)
    return text.replace(grouped[1], "") if grouped else text


def split_list(text: str, min_count: int = 1) -> list[str]:
    """Split a list of numbers such as "1 2", "1; 2", "1, 2" or "0.1,0.2".

    Beside another separator, a comma is a decimal mark.

    Args:
        text: The list.
        min_count: How many numbers are needed. With two or more, "2,5" cannot be one number.

    Raises:
        AmbiguousError: If the text could be one number or several.
    """
    parts = [part for part in _LIST_SEPARATOR.split(_normalize(text)) if part]
    if len(parts) != 1 or "," not in parts[0]:
        return parts
    (part,) = parts
    is_grouped = _GROUPED.fullmatch(part) is not None
    if is_grouped or (min_count < 2 and _DECIMAL.fullmatch(part)):
        as_one = part.replace(",", "" if is_grouped else ".")
        raise AmbiguousError(f"{part} could be one number or several. Type {as_one} or {part.replace(',', '; ')}.")
    return part.split(",")


def parse_decimals(text: str, min_count: int = 1) -> list[float]:
    """Parse a list of numbers. The arguments and errors are those of `split_list` and `parse_decimal`."""
    return [parse_decimal(item) for item in split_list(text, min_count)]
