"""Write tables as Parquet, or as CSV that a spreadsheet opens safely."""

import csv

import pandas as pd

from gmooar.errors import InputError
from gmooar.io import numbers
from gmooar.io.cells import TEXT


def to_safe_csv(table: pd.DataFrame, delimiter: str = ",", decimal: str = ".") -> bytes:
    """Write a table as CSV in which a spreadsheet runs no cell or column name as a formula.

    Args:
        table: The table. Its index is left out.
        delimiter: The character between cells.
        decimal: The decimal mark for the columns of floats.
    """
    table = table.apply(lambda column: column if column.dtype == "float64" else _escape_formulas(column.astype(TEXT)))
    table.columns = pd.Index(_escape_formulas(pd.Series(table.columns, dtype=TEXT)))
    # Between spaces, an empty cell would vanish without its quotes.
    quoting = csv.QUOTE_ALL if delimiter == " " else csv.QUOTE_MINIMAL
    text = table.to_csv(
        index=False, lineterminator="\r\n", sep=delimiter, decimal=decimal, quoting=quoting, float_format="%.10g"
    )
    return text.encode()


def to_parquet(frame: pd.DataFrame) -> bytes:
    """Write a caller's `frame` as Parquet, without its index, so that it can be read like an uploaded file.

    Raises:
        InputError: If two columns have the same name.
    """
    frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    if frame.columns.has_duplicates:
        raise InputError("data", f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    return pd.DataFrame({name: _to_storable(cells) for name, cells in frame.items()}).to_parquet(index=False)


def _to_storable(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.SparseDtype):
        cells = cells.sparse.to_dense()
    if cells.dtype == "category":  # or one missing cell would turn every (0, 3] into (0.0, 3.0]
        cells = cells.map(str, na_action="ignore")
    return cells.astype(TEXT) if cells.dtype.kind in "Oc" else cells


def _escape_formulas(cells: pd.Series) -> pd.Series:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    texts = cells.fillna("")
    is_formula = texts.str.match(r"(?:\s*[-=+@]|[\t\r])") & ~(numbers.match(texts, ".") | numbers.match(texts, ","))
    return cells.where(~is_formula, "'" + cells)
