"""Parse numbers as people write them: 1234.5, 1,234.50, 1.234,5, 1 234, $12, 12 %, (12)."""

import pandas as pd

from gmooar.io.cells import MISSING_NUMBER, SPACES

_CURRENCY = "[$€£¥₹]"


def _build_pattern(decimal: str, grouping: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{2,3}})*[{grouping}]\d{{3}})"
    return rf"[+-]?(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?%?"


_PATTERNS = {".": _build_pattern(".", ", '"), ",": _build_pattern(",", ". '")}
_GROUPING = {".": "[, '%]", ",": "[. '%]"}


def drop_missing(texts: pd.Series) -> pd.Series:
    """Strip the outer spaces of `texts`, and drop those that mark a missing number or date."""
    texts = texts.str.strip(SPACES)
    return texts[~texts.str.lower().isin(MISSING_NUMBER)]


def normalize(texts: pd.Series) -> pd.Series:
    """Remove currency signs and quotes from `texts`, and standardise minus signs and thousands separators."""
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


def match(texts: pd.Series, decimal: str) -> pd.Series:
    """Mark the `texts`, as `normalize` returns them, that are numbers when `decimal` is the decimal mark."""
    return texts.str.fullmatch(_PATTERNS[decimal])


def parse(texts: pd.Series, decimal: str) -> pd.Series:
    """Parse numbers. 12% gives 0.12, as a spreadsheet stores it.

    Args:
        texts: Cells as `normalize` returns them.
        decimal: The decimal mark.

    Returns:
        Floats, with NaN where a cell is no number.
    """
    digits = texts.where(match(texts, decimal)).str.replace(_GROUPING[decimal], "", regex=True)
    values = digits.str.replace(",", ".").astype("float64[pyarrow]").astype("float64")
    return values.where(~texts.str.endswith("%"), values / 100)


def has_leading_zeros(texts: pd.Series) -> pd.Series:
    """Mark the `texts` such as 007, which show that their column holds codes and not amounts."""
    return texts.str.fullmatch(r"0\d+")
