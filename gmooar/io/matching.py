"""Finds a known category for a cell that another program has respelt, such as 7 for 007, or 1 for True."""

import re
from collections import defaultdict
from collections.abc import Sequence

_FLAG_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))
FLAGS = {word: value for pair in _FLAG_PAIRS for value, word in enumerate(pair)}
"""The keys of the cells that say no or yes, each with 0 or 1."""
_DIGITS = re.compile(r"([0-9]+)(?:\.([0-9]+))?")


def shortest_spelling(key: str) -> str | None:
    """Drop the zeros that a code loses when it is read as a number: 008.50 gives 8.5. Any other key gives None."""
    digits = _DIGITS.fullmatch(key)
    if digits is None:
        return None
    whole, decimals = digits[1].lstrip("0") or "0", (digits[2] or "").rstrip("0")
    return f"{whole}.{decimals}" if decimals else whole


class CategoryMatcher:
    """Looks up cells, by their `category_key`, among a column's known categories.

    Args:
        keys: The known categories' keys, the most common first.
        respelt: Whether a cell that is none of them may be another spelling of one.

    Attributes:
        places: The place in `keys` for each of them, and for the other words of a column of flags.
        number_places: The place for each `shortest_spelling` that just one of `keys` has.
    """

    def __init__(self, keys: Sequence[str], respelt: bool = True) -> None:
        self.places = {key: place for place, key in enumerate(keys)}
        self.number_places: dict[str, int] = {}
        if not respelt:
            return
        alike: dict[str, list[int]] = defaultdict(list)
        for place, key in enumerate(keys):
            shortest = shortest_spelling(key)
            if shortest is not None:
                alike[shortest].append(place)
        self.number_places = {shortest: places[0] for shortest, places in alike.items() if len(places) == 1}
        for flag in _flags_among(keys, has_numbers=bool(alike)):
            for word, value in FLAGS.items():
                if value == FLAGS[flag]:
                    self.places.setdefault(word, self.places[flag])

    def find(self, key: str) -> int | None:
        """Return the place of the category that `key` means, or None if there is none."""
        if key in self.places:
            return self.places[key]
        return self.number_places.get(shortest_spelling(key) or "")


def _flags_among(keys: Sequence[str], has_numbers: bool) -> list[str]:
    """Beside other categories, F may be female and 1 a level: only whole words, such as yes and no, are flags there."""
    present = [key for key in keys if key]
    if all(key in FLAGS for key in present):
        return present if present != ["f"] else []
    return [] if has_numbers else [key for key in present if key in FLAGS and len(key) > 1]
