"""Lists within messages."""

from collections.abc import Callable, Sequence


def _quoted(value: str) -> str:
    return repr(value[:60])


def listed(values: Sequence[str], most: int = 20, spell: Callable[[str], str] = _quoted) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(spell, values[:most])) + more
