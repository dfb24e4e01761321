"""A caller's table, however it is given, as the bytes of a file."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import pandas as pd

TableData: TypeAlias = "bytes | str | PathLike[str] | pd.DataFrame"


def file_bytes(data: TableData) -> bytes:
    if isinstance(data, bytes | bytearray):
        return bytes(data)
    if isinstance(data, str | PathLike):
        return Path(data).read_bytes()
    from gmooar.tables.writing import parquet

    return parquet(data)
