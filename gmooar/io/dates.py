"""Parse dates as people write them, into days since 1970."""

import numpy as np
import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR = r"(?:\d{4}|\d{2})"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
TIME = r"(?:(?:t|,? +)\d{1,2}:\d{2}(?::\d{2}(?:\.\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[+-]\d{2}(?::?\d{2})?)?)?"
_YEAR_LAST = r"(\d{1,2})[-/.](\d{1,2})[-/.]" + _YEAR
BEFORE_YEAR = "|".join(
    [
        r"\d{1,2}[-/.]\d{1,2}[-/.]",
        rf"{_WEEKDAY}{_DAY}\.?[- /]?{_MONTH},?[- /]?",
        rf"{_WEEKDAY}{_MONTH}[- /]{_DAY},?[- /]",
    ]
)
"""The day and the month of a date that ends with its year."""
_DATE = rf"(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|(?:{BEFORE_YEAR}){_YEAR}){TIME}"
_SERIAL_OF_1970 = 25_569
BOUNDS = (-719_162, 2_932_896 + 86_399 / 86_400)
"""The first and the last second of the years 1 to 9999."""


def match(texts: pd.Series) -> pd.Series:
    """Mark the `texts` that have the form of a date, with or without a time."""
    return texts.str.fullmatch(_DATE, case=False)


def _ends_with_year(texts: pd.Series) -> pd.Series:
    return texts.str.match(rf"{_YEAR_LAST}(?:\D|$)")


def _extract_leading_pairs(texts: pd.Series) -> pd.DataFrame:
    """Extract the first two numbers, as columns 0 and 1, of the dates that end with their year."""
    return texts[_ends_with_year(texts)].str.extract(_YEAR_LAST).astype(int)


def detect_day_first(texts: pd.Series) -> set[bool]:
    """Find the order of day and month that `texts` such as 31/01/2024 show.

    Returns:
        {True} if days come first, and {False} if months do. Empty if no cell shows it, and both if cells disagree.
    """
    pairs = _extract_leading_pairs(texts)
    shown = set()
    if (pairs[0] > 12).any():
        shown.add(True)
    if (pairs[1] > 12).any():
        shown.add(False)
    if not shown and texts[pairs.index].str.match(r"\d+\.").any():  # nobody writes month.day.year
        shown.add(True)
    return shown


def select_ambiguous(texts: pd.Series) -> pd.Series:
    """Return the `texts` that mean another date when day and month are swapped."""
    pairs = _extract_leading_pairs(texts)
    return texts[pairs.index[pairs[0] != pairs[1]]]


def to_days(moments: pd.Series) -> pd.Series:
    """Convert the timestamps in `moments` to days since 1970, in UTC."""
    in_utc = pd.to_datetime(moments, utc=True).dt.tz_localize(None).to_numpy().astype("datetime64[ms]")
    return pd.Series((in_utc - np.datetime64(0, "ms")) / np.timedelta64(1, "D"), index=moments.index)


def to_years(values: np.ndarray) -> np.ndarray:
    """Return the year of each of `values`, which are days since 1970."""
    return np.floor(values).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970


def parse(texts: pd.Series, day_first: bool) -> pd.Series:
    """Parse dates. Times with a zone are converted to UTC.

    This also reads 20240131 and a spreadsheet's 45322, which count as numbers until a column is known to hold dates.

    Args:
        texts: The cells.
        day_first: Whether a date that ends with its year starts with its day.

    Returns:
        Days since 1970, with NaN where a cell is no date.
    """
    # `dayfirst` would also turn 2024-01-02 into February, so it is given only the cells that it is meant for.
    year_last = _ends_with_year(texts)
    is_date = match(texts) | texts.str.fullmatch(r"[12]\d{7}")
    parts = [
        to_days(pd.to_datetime(texts[is_date & chosen], format="mixed", dayfirst=first, errors="coerce", utc=True))
        for chosen, first in ((year_last, day_first), (~year_last, False))
    ]
    is_serial = texts.str.fullmatch(r"[3-6]\d{4}(\.\d+)?")
    if is_serial.any():  # a serial number under 30,000 could also be days since 1970, so it counts only beside these
        is_serial = texts.str.fullmatch(r"[1-6]\d{4}(\.\d+)?")
    serials = texts[is_serial].astype(float) - _SERIAL_OF_1970
    return pd.concat([*parts, serials]).reindex(texts.index)
