"""What a format's reader gives, and the limits that it holds a file to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.datasets import Kind

FORMATS = "save it as CSV, TSV, xlsx, JSONL, ARFF or Parquet, or as a Stata, SPSS or SAS file"
CELLS_A_CHUNK = 500_000
"""A cell is several times larger as a Python object than in a column."""

NumberedRow = tuple[int, list[str]]


@dataclass
class Rows:
    """A text file's or a sheet's rows, among which the table has yet to be found."""

    numbered: Iterator[NumberedRow]
    delimiter: str | None = None
    ends_mid_line: bool = False
    warnings: list[str] = field(default_factory=list)


@dataclass
class Columns:
    """A table whose file names and types its columns."""

    frame: pd.DataFrame
    warnings: list[str] = field(default_factory=list)
    kinds: dict[str, Kind] = field(default_factory=dict)
    """Those that are known beforehand."""
    labelled: dict[str, dict[Kind, pd.Series]] = field(default_factory=dict)
    """For a column with value labels: its codes under "number", and its labels under "category"."""


def refuse(cause: str) -> InputError:
    return InputError("file", cause)


def check_count(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise refuse(f"the table has more than {limit:,} {unit}, which is the limit: use a part of it")


def check_shape(rows: int, columns: int) -> None:
    check_count(columns, limits.COLUMNS, "columns")
    check_count(rows, limits.ROWS, "rows")
    check_count(rows * columns, limits.CELLS, "cells")


def check_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise refuse(f"it is larger than {limits.FILE_BYTES >> 20} MiB uncompressed, which is the limit: use a sample")
