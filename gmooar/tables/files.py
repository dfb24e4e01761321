"""From a file's bytes to its rows of cells, whatever the format. The format is told by content, not by name."""

import csv
import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import chardet
import clevercsv
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import python_calamine

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.datasets import ReadOptions

_FORMATS = "save it as CSV, TSV, xlsx or Parquet"
# Western code pages cannot be told from their neighbours by a few names, so only one is a candidate.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252", "cp1251", "cp932"]
_SNIFFED_LINES = 100
_FILLED_CELL = re.compile(rb'<c r="([A-Z]{1,3})([0-9]{1,9})"[^<>/]*>')


@dataclass
class Rows:
    """A text file's or a sheet's rows, from its first line on."""

    cells: Iterator[list[Any]]
    delimiter: str | None = None
    ends_mid_line: bool = False
    warnings: list[str] = field(default_factory=list)


def refuse(cause: str) -> InputError:
    return InputError("file", cause)


def check_shape(rows: int, columns: int) -> None:
    for count, limit, unit in (
        (columns, limits.COLUMNS, "columns"),
        (rows, limits.ROWS, "rows"),
        (rows * columns, limits.CELLS, "cells"),
    ):
        if count > limit:
            raise refuse(f"the table has more than {limit:,} {unit}, which is the limit: use a part of it")


def _check_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise refuse(f"it is larger than {limits.FILE_BYTES >> 20} MiB uncompressed, which is the limit: use a sample")


def open_file(data: bytes, options: ReadOptions) -> Rows | pd.DataFrame:
    """A frame for Parquet, which names and types its columns; else rows."""
    if data.startswith(b"\x1f\x8b"):
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error):
            raise refuse("the gzip file is cut off or damaged: compress or copy it again") from None
    _check_size(len(data))
    if data.startswith(b"PAR1"):
        return _parquet(data)
    if data.startswith(b"PK\x03\x04"):
        return _workbook(data, options.sheet)
    return _text(_decode(data, options.encoding))


def _parquet(data: bytes) -> pd.DataFrame:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        layout = file.metadata
        check_shape(layout.num_rows, layout.num_columns)
        _check_size(sum(layout.row_group(group).total_byte_size for group in range(layout.num_row_groups)))
        if nested := [column.name for column in file.schema_arrow if pa.types.is_nested(column.type)]:
            raise refuse(f"column {nested[0]!r} holds lists or records: flatten it or leave it out")
        # Text stays dictionary-encoded: a long value, repeated, would otherwise grow far past the limit.
        table = pq.read_table(pa.BufferReader(data), read_dictionary=file.schema_arrow.names)
        table = table.select([name for name in table.column_names if not name.startswith("__index_level_")])
        return table.to_pandas(ignore_metadata=True, date_as_object=False)
    except (pa.ArrowException, OSError):
        raise refuse("the Parquet file is cut off or damaged: write or copy it again") from None


def _check_workbook(archive: zipfile.ZipFile) -> None:
    """Before the reader allocates each sheet's whole rectangle, which one stray cell can make larger than memory."""
    _check_size(sum(member.file_size for member in archive.infolist()))
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            last_row, columns = b"1", {b"A"}
            for cell in _FILLED_CELL.finditer(archive.read(name)):
                columns.add(cell[1])
                last_row = cell[2]
            width = max(sum((letter - 64) * 26**place for place, letter in enumerate(c[::-1])) for c in columns)
            check_shape(int(last_row) - 1, width)


def _workbook(data: bytes, sheet_name: str | None) -> Rows:
    try:
        _check_workbook(zipfile.ZipFile(io.BytesIO(data)))
        book = python_calamine.load_workbook(io.BytesIO(data))
        if sheet_name is not None and sheet_name not in book.sheet_names:
            raise InputError("sheet", f"the workbook has no {sheet_name!r}, only {', '.join(book.sheet_names)}")
        sheets = [book.get_sheet_by_name(name) for name in ([sheet_name] if sheet_name else book.sheet_names)]
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, python_calamine.CalamineError):
        raise refuse(f"it is a cut-off workbook, or a zip file that is no workbook: {_FORMATS}") from None
    filled = [sheet for sheet in sheets if sheet.height]
    if not filled:
        raise refuse("the workbook is empty")
    sheet = max(filled, key=lambda sheet: sheet.height * sheet.width)
    warnings = [f"Read {sheet.name!r}, the largest of {len(filled)} sheets; `sheet` chooses another."]
    return Rows(iter(sheet.iter_rows()), warnings=warnings if len(filled) > 1 else [])


def _decode(data: bytes, encoding: str | None) -> str:
    encoding = encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise refuse(f"it is not a table but a binary file: {_FORMATS}")
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, ValueError):
        raise refuse(f"it is not text in the encoding {encoding!r}: name its `encoding`, or save it as UTF-8") from None
    if "\0" in text:
        raise refuse(f"it is not a table but a binary file: {_FORMATS}")
    return text


def _text(text: str) -> Rows:
    text = text.rstrip("\x1a")  # DOS's end-of-file mark
    sample = [line for line in text[:200_000].splitlines() if line.strip()][:_SNIFFED_LINES]
    if not sample:
        raise refuse("it is empty")
    if sample[0].lstrip().startswith(("{", "[{", "<?xml", "<!")) or sample[0].strip() == "[":
        raise refuse(f"it looks like JSON, XML or HTML: {_FORMATS}")
    # The later lines, which no title or header can be among.
    dialect = clevercsv.Detector().detect("\n".join(sample[len(sample) // 3 :]), delimiters=list(",;\t| "))
    delimiter = (dialect and dialect.delimiter) or ","
    escape = "\\" if dialect and dialect.escapechar == "\\" else None
    quote = "'" if dialect and dialect.quotechar == "'" else '"'
    lines = _lines(text)
    reader = csv.reader(
        (line.strip() + "\n" for line in lines) if delimiter == " " else lines,
        delimiter=delimiter,
        quotechar=quote,
        escapechar=escape,
        skipinitialspace=True,
    )
    return Rows(_checked(reader), delimiter, ends_mid_line=not text.endswith(("\n", "\r")))


def _lines(text: str) -> Iterator[str]:
    # A last line of our own: if it ends up inside a cell, a quote was left open.
    return itertools.chain(io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline=""), ["\n", "\0\n"])


def _checked(reader: Any) -> Iterator[list[str]]:
    start = 1
    try:
        for cells in reader:
            if cells and "\0" in cells[-1]:
                if cells == ["\0"]:
                    return
                break
            yield cells
            start = reader.line_num + 1
    except csv.Error:
        pass  # a cell past the reader's 128 KiB, which is what an open quote in a long file comes to
    raise refuse(f"a quote that opens on line {start} never closes, or a cell there is over 128 KiB: is it cut off?")
