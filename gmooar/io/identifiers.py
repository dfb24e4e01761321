"""Detect identifier columns, and tell free text from categories."""

import re

import pandas as pd

from gmooar import limits
from gmooar.io.cells import TEXT
from gmooar.io.datasets import Kind

_FEWEST_ROWS = 20
_SENTENCE_CHARACTERS, _SENTENCE_WORDS = 25, 7
_SAMPLE_ROWS = 100
_FEW_CATEGORIES, _MANY_CATEGORIES = 50, 1_000
_REPEATED_SHARE = 0.2
_LONG_CODE_DIGITS = 7

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID_WORDS = {"id", "uid", "uuid", "guid", "key", "idx", "rowid", "unnamed", "identifier", "ssn", "mrn", "passport"}
_ID_ENDINGS = {"no", "nr", "num", "number", "index", "code", "ref", "reference", "serial", "phone", "telephone"}
_ID_ENDINGS |= {"mobile", "account", "invoice", "ticket", "barcode", "row"}
_MEASURE_WORDS = {"amount", "balance", "cost", "fee", "income", "price", "revenue", "salary", "sales", "total", "value"}
_MEASURE_WORDS |= {
    "age",
    "date",
    "day",
    "days",
    "hour",
    "hours",
    "minutes",
    "month",
    "months",
    "seconds",
    "week",
    "weeks",
}
_MEASURE_WORDS |= {"duration", "time", "timestamp", "year", "years", "count", "population", "rank", "score", "volume"}
_MEASURE_WORDS |= {"area", "bytes", "depth", "distance", "dose", "height", "length", "size", "temperature", "weight"}


def is_identifier(name: str, kind: Kind, present: pd.Series) -> bool:
    """Tell whether a column identifies its rows, as row numbers and unique ids do.

    Args:
        name: The column's name, which is evidence for a column of numbers.
        kind: The column's kind.
        present: Its parsed cells, without the missing ones.
    """
    if kind == "date" or len(present) < _FEWEST_ROWS or present.nunique() < 0.99 * len(present):
        return False
    if kind == "number":
        return bool((present % 1 == 0).all()) and _are_numeric_ids(name, present)
    sample = present.head(_SAMPLE_ROWS).astype(TEXT)  # sentences are all distinct too, but are not identifiers
    return bool(sample.str.len().mean() < _SENTENCE_CHARACTERS or not sample.str.contains(" ").any())


def _are_numeric_ids(name: str, numbers: pd.Series) -> bool:
    """Tell whether distinct whole numbers are ids.

    Being distinct or sorted is no evidence: amounts may all differ too, and a file may be sorted by one.
    """
    words = [word.lower() for word in _WORD.findall(name)] or [""]
    if words[0] in _ID_WORDS or words[-1] in _ID_WORDS:
        return True
    if not _MEASURE_WORDS.isdisjoint(words):
        return False
    if words[-1] in _ID_ENDINGS:
        return True
    # Measurements that lay so close together would repeat.
    if numbers.max() - numbers.min() < 3 * len(numbers):
        return True
    # Random ids have one length and start with any digit. Amounts that spread so widely differ in length.
    digits = numbers.head(10 * _SAMPLE_ROWS).map("{:.0f}".format)
    same_length = digits.str.len().nunique() == 1 and len(digits.iloc[0]) >= _LONG_CODE_DIGITS
    return bool(same_length and digits.str[0].nunique() >= 8)


def is_free_text(cells: pd.Series) -> bool:
    """Tell whether categorical `cells` are sentences, or repeat too seldom for a model to learn from each value."""
    counts = cells.value_counts()
    mostly_different = len(counts) > max(_FEW_CATEGORIES, counts.sum() / 2)
    if not mostly_different and len(counts) <= _MANY_CATEGORIES:
        return False
    if cells.dropna().head(10 * _SAMPLE_ROWS).astype(TEXT).str.count(" ").mean() + 1 >= _SENTENCE_WORDS:
        return True
    # A long tail of single values leaves the common ones worth learning, unless they are a few stock answers.
    repeated = counts[counts >= limits.FEWEST_ROWS_NAMED]
    long_tailed = len(repeated) >= _FEWEST_ROWS and repeated.sum() >= _REPEATED_SHARE * counts.sum()
    return bool(mostly_different and not long_tailed)
