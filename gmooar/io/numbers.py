"""Numbers as people write them: 1234.5, 1,234.50, 1.234,5, 1 234, $12, 12 %, (12)."""

import pandas as pd

from gmooar.io.cells import MISSING_NUMBER, SPACES

_CURRENCY = "[$€£¥₹]"


def _pattern(decimal: str, grouping: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{2,3}})*[{grouping}]\d{{3}})"
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?%?"


_PATTERNS = {".": _pattern(".", ", '"), ",": _pattern(",", ". '")}
_GROUPING = {".": "[, '%]", ",": "[. '%]"}


def present_texts(texts: pd.Series) -> pd.Series:
    """The cells, without outer spaces, that are no marker of a missing number or date."""
    texts = texts.str.strip(SPACES)
    return texts[~texts.str.lower().isin(MISSING_NUMBER)]


def bare(texts: pd.Series) -> pd.Series:
    """Cells without currency signs, and with one spelling of minus and of the marks between thousands."""
    beyond_ascii = texts.str.contains(r"[^\x00-\x7f]", na=False)
    texts = texts.where(~beyond_ascii, texts[beyond_ascii].str.normalize("NFKC"))  # wide digits, thin spaces
    for pattern, replacement in (
        ("\u2019", "'"),
        (rf"^'|^=?\"|\"$| ?{_CURRENCY} ?", ""),
        ("^[\u2212\u2013]", "-"),
        (r"^\((.+)\)$", r"-\1"),
        (r"^(\d.*)-$", r"-\1"),
        (" %$", "%"),
    ):
        texts = texts.str.replace(pattern, replacement, regex=True)
    return texts


def fits(texts: pd.Series, decimal: str) -> pd.Series:
    """Which `bare` cells are numbers when `decimal` is the decimal mark."""
    return texts.str.fullmatch(_PATTERNS[decimal])


def parse(texts: pd.Series, decimal: str) -> pd.Series:
    """`bare` cells as floats, NaN where they do not fit. 12% is 0.12, as a spreadsheet stores it."""
    digits = texts.where(fits(texts, decimal)).str.replace(_GROUPING[decimal], "", regex=True)
    values = digits.str.replace(",", ".").astype("float64[pyarrow]").astype("float64")
    return values.where(~texts.str.endswith("%"), values / 100)


def with_leading_zeros(texts: pd.Series) -> pd.Series:
    """Cells such as 007 show their column to hold codes."""
    return texts.str.fullmatch(r"0\d+")
