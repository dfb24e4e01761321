"""What a format's reader returns, and the limits that it checks."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.datasets import Kind, Sheets

FORMATS = "save it as CSV, TSV, xlsx, JSONL, ARFF or Parquet, or as a Stata, SPSS or SAS file"
CELLS_A_CHUNK = 500_000
"""Rows are converted in chunks, since a cell is several times larger as a Python object than in a column."""

NumberedRow = tuple[int, list[str]]


@dataclass
class Rows:
    """The rows of a text file or a sheet, among which the table has yet to be found.

    Attributes:
        numbered: Each row's number in the file, and its cells.
        delimiter: The character between cells, or None for a sheet.
        ends_mid_line: Whether the file lacks a final line break, and so may be cut off.
        warnings: On how the file was read.
        sheets: The file's sheets, if it is a workbook.
    """

    numbered: Iterator[NumberedRow]
    delimiter: str | None = None
    ends_mid_line: bool = False
    warnings: list[str] = field(default_factory=list)
    sheets: Sheets | None = None


@dataclass
class Columns:
    """A table whose file gives its columns' names and types.

    Attributes:
        frame: The cells.
        warnings: On how the file was read.
        kinds: The kinds that are known without parsing, by column.
        labelled: For each column with value labels, its codes under "number" and its labels under "category".
        is_lines: Whether the file has one text on each line.
    """

    frame: pd.DataFrame
    warnings: list[str] = field(default_factory=list)
    kinds: dict[str, Kind] = field(default_factory=dict)
    labelled: dict[str, dict[Kind, pd.Series]] = field(default_factory=dict)
    is_lines: bool = False


def file_error(cause: str) -> InputError:
    """Build the error for a file that cannot be read because of `cause`."""
    return InputError("file", cause)


def check_count(count: int, limit: int, unit: str) -> None:
    """Raise InputError if `count` is over `limit`. `unit` names what is counted, such as "rows"."""
    if count > limit:
        raise file_error(f"the table has more than {limit:,} {unit}, which is the limit: use a part of it")


def check_shape(rows: int, columns: int) -> None:
    """Raise InputError if a table with so many `rows` and `columns` is past a limit."""
    check_count(columns, limits.COLUMNS, "columns")
    check_count(rows, limits.ROWS, "rows")
    check_count(rows * columns, limits.CELLS, "cells")


def check_size(size: int) -> None:
    """Raise InputError if a file's uncompressed `size` in bytes is past the limit."""
    if size > limits.FILE_BYTES:
        raise file_error(
            f"it is larger than {limits.FILE_BYTES >> 20} MiB uncompressed, which is the limit: use a sample"
        )
