"""Numbers as people type and paste them. What could mean two things is refused, with both spellings."""

import math
import re
import unicodedata
from contextlib import suppress

_DECIMAL = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([,. '])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]+)?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9][0-9]{0,2},[0-9]{3}")
_SEPARATOR = re.compile(r"\s*;\s*|,?\s+|,$")


class UnreadableError(ValueError):
    """Its message says what to type."""


class AmbiguousError(UnreadableError):
    pass


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def decimal(text: str) -> float:
    """A lone point is always the decimal mark, since that is how the pages write numbers."""
    text = _tidy(text)
    if _AMBIGUOUS.fullmatch(text):
        raise AmbiguousError(f"{text} could mean two things. Type {text.replace(',', '.')} or {text.replace(',', '')}.")
    plain = text
    if not _DECIMAL.fullmatch(text) and (grouped := _GROUPED.fullmatch(text)):
        plain = text.replace(grouped[1], "")
    if not _DECIMAL.fullmatch(plain) or not math.isfinite(value := float(plain.replace(",", "."))):
        raise UnreadableError(f"{text[:30]!r} is no number. Type one such as 2.5.")
    return value


def whole(text: str) -> int:
    """Here 1,000 and 1.000 can only be a thousand."""
    text = _tidy(text)
    grouped = _GROUPED.fullmatch(text)
    with suppress(UnreadableError):
        value = decimal(text.replace(grouped[1], "") if grouped else text)
        if value.is_integer() and abs(value) < 2**53:
            return int(value)
    raise UnreadableError(f"{text[:30]!r} is no whole number. Type one such as 20.")


def items(text: str, fewest: int = 1) -> list[str]:
    """The parts of a list of numbers: 1 2, 1; 2, 1, 2 or 0.1,0.2. Beside another separator, a comma is decimal."""
    parts = [part for part in _SEPARATOR.split(_tidy(text)) if part]
    if len(parts) != 1 or "," not in parts[0]:
        return parts
    (part,) = parts
    if _GROUPED.fullmatch(part) or (fewest < 2 and _DECIMAL.fullmatch(part)):
        one = part.replace(",", "" if _GROUPED.fullmatch(part) else ".")
        raise AmbiguousError(f"{part} could be one number or several. Type {one} or {part.replace(',', '; ')}.")
    return part.split(",")


def several(text: str, fewest: int = 1) -> list[float]:
    return [decimal(item) for item in items(text, fewest)]
