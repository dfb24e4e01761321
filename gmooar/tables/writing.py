"""CSV that a spreadsheet opens safely."""

import pandas as pd

from gmooar.tables import numbers


def safe_csv(table: pd.DataFrame) -> bytes:
    table = table.apply(lambda column: column if column.dtype == "float64" else _inert(column.astype("str")))
    table.columns = pd.Index(_inert(pd.Series(table.columns, dtype="str")))
    return table.to_csv(index=False, lineterminator="\r\n", float_format="%.10g").encode()


def _inert(cells: pd.Series) -> pd.Series:
    """An apostrophe before whatever a spreadsheet would run as a formula."""
    formula = cells.str.match(r"\s*[-=+@]|[\t\r]") & ~(numbers.fits(cells, ".") | numbers.fits(cells, ","))
    return cells.where(~formula, "'" + cells)
