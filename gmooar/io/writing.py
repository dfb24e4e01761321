"""Tables as files: CSV that a spreadsheet opens safely, and Parquet."""

import csv

import pandas as pd

from gmooar.errors import InputError
from gmooar.io import numbers
from gmooar.io.cells import TEXT


def safe_csv(table: pd.DataFrame, delimiter: str = ",", decimal: str = ".") -> bytes:
    """`decimal` is for the columns of floats."""
    table = table.apply(lambda column: column if column.dtype == "float64" else _inert(column.astype(TEXT)))
    table.columns = pd.Index(_inert(pd.Series(table.columns, dtype=TEXT)))
    quoting = csv.QUOTE_ALL if delimiter == " " else csv.QUOTE_MINIMAL  # or an empty cell would vanish
    spelling = {"sep": delimiter, "decimal": decimal, "quoting": quoting, "float_format": "%.10g"}
    return table.to_csv(index=False, lineterminator="\r\n", **spelling).encode()


def parquet(frame: pd.DataFrame) -> bytes:
    """A caller's frame as a file, so that it is read as an upload is. Its index is left out."""
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise InputError("data", f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    return pd.DataFrame({name: _storable(cells) for name, cells in frame.items()}).to_parquet(index=False)


def _storable(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if cells.dtype == "category":  # or one missing cell would turn every (0, 3] into (0.0, 3.0]
        cells = cells.map(str, na_action="ignore")
    return cells.astype(TEXT) if cells.dtype.kind in "Oc" else cells


def _inert(cells: pd.Series) -> pd.Series:
    """An apostrophe before whatever a spreadsheet would run as a formula."""
    texts = cells.fillna("")
    formula = texts.str.match(r"(?:\s*[-=+@]|[\t\r])") & ~(numbers.fits(texts, ".") | numbers.fits(texts, ","))
    return cells.where(~formula, "'" + cells)
