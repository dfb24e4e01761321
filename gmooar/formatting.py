"""Formatting of lists within messages, and the characters that no text may hold."""

import re
from collections.abc import Callable, Sequence

SURROGATE = re.compile("[\ud800-\udfff]")
"""Matches a lone surrogate, which JSON can represent but UTF-8 cannot."""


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


def summarize_reading(warnings: Sequence[str], most: int = 6) -> list[str]:
    """Join a file reader's warnings into one message.

    Args:
        warnings: The reader's warnings.
        most: The most warnings to quote. The rest are counted.

    Returns:
        A list of that one message, or an empty list if there are no warnings.
    """
    if not warnings:
        return []
    more = f" There are {len(warnings) - most:,} more such warnings." if len(warnings) > most else ""
    return [f"In reading the data: {' '.join(warnings[:most])}{more}"]
