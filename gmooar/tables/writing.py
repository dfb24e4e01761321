"""Tables as files: CSV that a spreadsheet opens safely, and Parquet."""

import pandas as pd

from gmooar.errors import InputError
from gmooar.tables import numbers


def safe_csv(table: pd.DataFrame) -> bytes:
    table = table.apply(lambda column: column if column.dtype == "float64" else _inert(column.astype("str")))
    table.columns = pd.Index(_inert(pd.Series(table.columns, dtype="str")))
    return table.to_csv(index=False, lineterminator="\r\n", float_format="%.10g").encode()


def parquet(frame: pd.DataFrame) -> bytes:
    """A caller's frame as a file, so that it is read as an upload is. Its index is left out."""
    if frame.columns.has_duplicates:
        raise InputError("data", f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    mixed = {name: "str" for name, dtype in frame.dtypes.items() if dtype in ("object", "category")}
    return frame.astype(mixed).rename(columns=str).to_parquet(index=False)


def _inert(cells: pd.Series) -> pd.Series:
    """An apostrophe before whatever a spreadsheet would run as a formula."""
    formula = cells.str.match(r"\s*[-=+@]|[\t\r]") & ~(numbers.fits(cells, ".") | numbers.fits(cells, ","))
    return cells.where(~formula, "'" + cells)
