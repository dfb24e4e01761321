"""Lists within messages, and what no text may hold."""

import re
from collections.abc import Callable, Sequence

SURROGATE = re.compile("[\ud800-\udfff]")
"""Half of a character, which JSON can spell but UTF-8 cannot."""


def _quoted(value: str) -> str:
    return repr(value[:60])


def listed(values: Sequence[str], most: int = 20, spell: Callable[[str], str] = _quoted) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(spell, values[:most])) + more


def summarize_reading(warnings: Sequence[str], most: int = 6) -> list[str]:
    """Joins a file reader's warnings into one message, or into none if there are none."""
    if not warnings:
        return []
    more = f" There are {len(warnings) - most:,} more such warnings." if len(warnings) > most else ""
    return [f"In reading the data: {' '.join(warnings[:most])}{more}"]
