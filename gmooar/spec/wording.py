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
