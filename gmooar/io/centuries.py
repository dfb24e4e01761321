"""Give two-digit years their century. A window is the hundred years that they stand for, named by its first year."""

import re
from datetime import date

import numpy as np
import pandas as pd

from gmooar.io import dates

_YEAR_LAST = rf"(?i)^(?P<before>{dates.BEFORE_YEAR})(?P<year>\d\d)(?P<after>{dates.TIME})$"
_YEAR_FIRST = rf"(?i)^(?P<before>)(?P<year>\d\d)(?P<after>[-/.]\d{{1,2}}[-/.]\d{{1,2}}{dates.TIME})$"
_THREE_PAIRS = r"^(?P<first>\d\d)[-/.](?P<middle>\d\d?)[-/.](?P<last>\d\d)(?:\D|$)"
_ALWAYS_PAST = re.compile(r"(?i)birth|born|(?<![a-z])dob(?![a-z])")
_OFTEN_FUTURE = re.compile(r"(?i)expir|matur|renew|deadline|until|(?<![a-z])due(?![a-z])")
_DAYS_IN_EVERY_MONTH = 28
_NEAR_YEARS, _FAR_YEARS = 10, 30


def year_comes_first(texts: pd.Series) -> bool | None:
    """Tell whether `texts` such as 24-01-31 start with their year, or return None if they do not show it."""
    short = texts[texts.str.match(_THREE_PAIRS)]
    if short.empty:
        return None
    parts = short.str.extract(_THREE_PAIRS).astype(int)
    if not (parts["last"].between(1, 31) & parts["middle"].between(1, 12)).mean() > 0.99:
        return False
    # Days take nearly every value from 1 to 31, and years seldom take just those.
    ends_with_days = parts["first"].nunique() < _DAYS_IN_EVERY_MONTH <= parts["last"].nunique()
    return True if ends_with_days or parts["first"].between(1, 31).mean() < 0.9 else None


def split_short_years(texts: pd.Series, year_first: bool) -> pd.DataFrame:
    """Split the dates that have a two-digit year around that year.

    Args:
        texts: The cells. Those without a two-digit year are left out.
        year_first: Whether the year starts a date, and does not end it.

    Returns:
        The columns `before`, `year` (a number) and `after`, with the cells' index.
    """
    pattern = _YEAR_FIRST if year_first else _YEAR_LAST
    return texts[texts.str.match(pattern)].str.extract(pattern).fillna("").astype({"year": int})


def place_years(years: pd.Series, window: int) -> pd.Series:
    """Turn two-digit `years` into full years in the hundred that start at `window`."""
    return window + (years - window) % 100


def guess_window(column: str, years: pd.Series) -> int:
    """Choose the window for a column's two-digit years, with no other file to go by.

    The window ends this year, unless the column is named like a due date or its years run on into the future.

    Args:
        column: The column's name.
        years: Its two-digit years.
    """
    this_year = date.today().year
    past = this_year - 99
    if _ALWAYS_PAST.search(column):
        return past
    placed = np.unique(place_years(years, past))
    gaps = np.diff(placed)
    if len(gaps) and gaps.max() >= _FAR_YEARS and placed[0] + 100 - placed[-1] < _NEAR_YEARS:
        return int(placed[gaps.argmax()] + gaps.max() // 2)
    return this_year - 49 if _OFTEN_FUTURE.search(column) else past


def fit_window(years: np.ndarray) -> int:
    """Choose the window that holds most of the full `years`, for reading later files.

    Two thirds of its spare years come after them, since later files tend to hold later dates.
    """
    years = np.sort(years)
    ends = years.searchsorted(years + 100)
    start = (ends - np.arange(len(years))).argmax()
    first, last = int(years[start]), int(years[ends[start] - 1])
    return first - (99 - (last - first)) // 3
