"""Decide when two cells are the same category and when a cell is missing, and format parsed cells."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from gmooar.io.datasets import Cell, Kind

try:
    TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
    """The dtype of text cells: Arrow's strings, with NaN for a missing one. Only pandas 3 means that by `"str"`."""
except TypeError:  # pandas 2.2 has the same dtype under another name
    TEXT = pd.StringDtype("pyarrow_numpy")

WORD_SPACES = " \u00a0\u202f"
"""The plain space and the no-break spaces, which look alike."""
SPACES = WORD_SPACES + "\t\r\n"

MISSING_CATEGORY = frozenset({"", "?", "n/a", "#n/a", "nan", "null"})
"""The markers of a missing category. "NA" is not one (it is Namibia), nor "None" (a valid answer to many questions)."""
MISSING_NUMBER = MISSING_CATEGORY | {"na", "n.a.", "none", "nat", "missing", "-", "--", "\u2013", "\u2014", ".", "\\n"}
MISSING_NUMBER |= {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}

WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(\.0+)?")

EPOCH = datetime(1970, 1, 1)


def _fold_case(character: str) -> str:
    """Fold a character's case to exactly one character, as the `(?i)` in an exported model's patterns does."""
    if character in WORD_SPACES:
        return " "
    for folded in (character.casefold(), character.lower()):
        if len(folded) == 1:
            return folded
    return character


def category_key(text: str) -> str:
    """Return the key by which the cell `text` is matched to a category, or "" if the cell is missing.

    The key ignores outer spaces, letter case and a whole number's ".0".
    """
    text = text.strip(SPACES)
    whole = WHOLE_NUMBER.fullmatch(text)
    if whole:
        return whole[1]
    key = text.lower() if text.isascii() else "".join(map(_fold_case, unicodedata.normalize("NFC", text)))
    return "" if key in MISSING_CATEGORY else key


def _is_whole(number: float) -> bool:
    return number.is_integer() and abs(number) < 1e15


def as_text(cell: object) -> str:
    """Format a typed `cell` as a text file would hold it: 7.0 gives "7", and None gives ""."""
    if isinstance(cell, str):
        return cell
    if cell is None or pd.isna(cell) is True:
        return ""
    if isinstance(cell, float | np.floating):
        return str(int(cell)) if _is_whole(float(cell)) else str(cell)
    return str(cell)


def as_categories(cells: pd.Series) -> pd.Series:
    """Convert `cells` to a categorical series with one category for each `category_key`.

    Each category takes its most common spelling, and the categories run from most to least common.
    """
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)
    texts = [unicodedata.normalize("NFC", as_text(cell).strip(SPACES)) for cell in distinct.tolist()]
    keys = [category_key(text) for text in texts]
    spellings: dict[str, dict[str, int]] = defaultdict(dict)
    for key, text, count in sorted(zip(keys, texts, np.bincount(codes).tolist(), strict=True)):
        if key:
            spellings[key][text] = spellings[key].get(text, 0) + count
    ranked = sorted(spellings, key=lambda key: -sum(spellings[key].values()))
    ranks = {key: rank for rank, key in enumerate(ranked)}
    labels = [max(spellings[key], key=spellings[key].__getitem__) for key in ranked]
    rank_by_code = np.array([ranks.get(key, -1) for key in keys], int)
    categories = pd.Categorical.from_codes(rank_by_code[codes], labels)
    return pd.Series(categories, index=cells.index)


def format_cells(cells: Iterable[object], kind: Kind) -> list[Cell]:
    """Convert a parsed column's cells to JSON values.

    Args:
        cells: Parsed cells, in which a date is a number of days since 1970.
        kind: The column's kind.

    Returns:
        None for a missing cell, ISO text for a date, an int for a whole number, and else the float or the text.
    """

    def format_cell(cell: object) -> Cell:
        if pd.isna(cell):
            return None
        if not isinstance(cell, float):
            return str(cell)
        if kind == "date":
            moment = EPOCH + timedelta(seconds=round(cell * 86_400))
            return moment.isoformat(" ").removesuffix(" 00:00:00")
        return int(cell) if _is_whole(cell) else cell

    return [format_cell(cell) for cell in cells]
