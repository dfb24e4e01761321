"""Match a cell to a known category, even if another program has reformatted it, as in 7 for 007 or 1 for True."""

import re
from collections import defaultdict
from collections.abc import Sequence

_FLAG_PAIRS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))
FLAGS = {word: value for pair in _FLAG_PAIRS for value, word in enumerate(pair)}
"""The keys of the cells that say no or yes, each with 0 or 1."""
_DIGITS = re.compile(r"([0-9]+)(?:\.([0-9]+))?")


def strip_outer_zeros(key: str) -> str | None:
    """Drop the zeros that a code loses when it is read as a number: the `key` 008.50 gives 8.5.

    Returns:
        The shortened key, or None if `key` is not an unsigned decimal number.
    """
    digits = _DIGITS.fullmatch(key)
    if digits is None:
        return None
    whole, decimals = digits[1].lstrip("0") or "0", (digits[2] or "").rstrip("0")
    return f"{whole}.{decimals}" if decimals else whole


class CategoryMatcher:
    """A lookup of cells, by their `category_key`, among a column's known categories.

    Args:
        keys: The known categories' keys, the most common first.
        match_variants: Whether a cell that equals none of them may be another spelling of one.

    Attributes:
        indices: The index in `keys` of each key and, in a yes/no column, of the other words for yes and no.
        number_indices: The index for each number without its outer zeros, if exactly one of `keys` is that number.
    """

    def __init__(self, keys: Sequence[str], match_variants: bool = True) -> None:
        self.indices = {key: index for index, key in enumerate(keys)}
        self.number_indices: dict[str, int] = {}
        if not match_variants:
            return
        indices_by_number: dict[str, list[int]] = defaultdict(list)
        for index, key in enumerate(keys):
            shortest = strip_outer_zeros(key)
            if shortest is not None:
                indices_by_number[shortest].append(index)
        self.number_indices = {
            shortest: indices[0] for shortest, indices in indices_by_number.items() if len(indices) == 1
        }
        for flag in _find_flags(keys, has_numbers=bool(indices_by_number)):
            for word, value in FLAGS.items():
                if value == FLAGS[flag]:
                    self.indices.setdefault(word, self.indices[flag])

    def find(self, key: str) -> int | None:
        """Return the index of the category that `key` means, or None if there is none."""
        if key in self.indices:
            return self.indices[key]
        return self.number_indices.get(strip_outer_zeros(key) or "")


def _find_flags(keys: Sequence[str], has_numbers: bool) -> list[str]:
    """Return the keys that mean yes or no.

    Beside other categories, F may mean female and 1 a level, so only whole words such as yes and no count there.
    """
    present = [key for key in keys if key]
    if all(key in FLAGS for key in present):
        return present if present != ["f"] else []
    return [] if has_numbers else [key for key in present if key in FLAGS and len(key) > 1]
