"""Formatting of lists within messages, and the characters that no text may hold."""

import re
from collections.abc import Callable, Sequence

SURROGATE = re.compile("[\ud800-\udfff]")
"""Matches a lone surrogate, which JSON can represent but UTF-8 cannot."""

_WARNINGS_QUOTED = 6


def _quote(value: str) -> str:
    return repr(value[:60])


def format_list(values: Sequence[str], most: int = 20, format_value: Callable[[str], str] = _quote) -> str:
    """Format values as a comma-separated list for a message.

    Args:
        values: The values to list.
        most: The most values to show. The rest are counted, as in "and 3 more".
        format_value: Formats one value. The default quotes its first 60 characters.
    """
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(format_value, values[:most])) + more


def summarize_reading(warnings: Sequence[str]) -> list[str]:
    """Join the first few of a file reader's `warnings` into a list of one message, which is empty if they are."""
    if not warnings:
        return []
    quoted, others = warnings[:_WARNINGS_QUOTED], warnings[_WARNINGS_QUOTED:]
    more = f" There are {len(others):,} more such warnings." if others else ""
    return [f"In reading the data: {' '.join(quoted)}{more}"]
