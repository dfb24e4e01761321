"""Read Excel workbooks."""

import functools
import io
import itertools
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import python_calamine

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.cells import as_text
from gmooar.io.datasets import SEVERAL_SHEETS, Sheets
from gmooar.io.formats.base import FORMATS, NumberedRow, Rows, check_count, check_size, file_error
from gmooar.io.formats.sheets import EXAMINED_ROWS, SheetOutline, list_tables
from gmooar.io.formats.zips import DAMAGED_ZIP, ZIP_ERRORS

_TAG = re.compile(rb"<(?:\w+:)?(row|c)(?=[\s>/])([^<>]*)>")
_CELL_REFERENCE = re.compile(rb"""\sr=["']([A-Z]{0,3})([0-9]{1,9})["']""")
_SPARE_CELLS = 100_000


class _Extent(NamedTuple):
    """The rows and columns of a sheet that hold anything, counted from 1."""

    rows: list[int]
    columns: list[int]

    @property
    def is_mostly_gaps(self) -> bool:
        """Whether the sheet's whole rectangle is far larger than its filled rows and columns alone."""
        whole = max(self.rows, default=0) * max(self.columns, default=0)
        return whole > 2 * len(self.rows) * len(self.columns) + _SPARE_CELLS


def read_workbook(data: bytes, requested: str | None, was_accepted: bool) -> Rows:
    """Read one sheet of a workbook.

    Args:
        data: The file.
        requested: The sheet to read. If None, it is the only one that could be the table.
        was_accepted: Whether the file is that of a stored dataset or model. If it was accepted with several tables and
            no sheet named, then the largest was read.

    Raises:
        InputError: If the workbook is damaged, empty or past a limit, lacks the requested sheet, or has several tables.
    """
    try:
        compacted = _compact_workbook(zipfile.ZipFile(io.BytesIO(data)))
        book = python_calamine.load_workbook(io.BytesIO(compacted or data))
        if requested is not None and requested not in book.sheet_names:
            raise InputError("sheet", f"the workbook has no sheet {requested!r}, only {format_list(book.sheet_names)}")
        sheets = {name: book.get_sheet_by_name(name) for name in ([requested] if requested else book.sheet_names)}
    except InputError:
        raise
    except ZIP_ERRORS:
        raise file_error(DAMAGED_ZIP) from None
    except python_calamine.CalamineError:
        raise file_error(f"it is a damaged workbook, or a zip file within a zip file: {FORMATS}") from None
    outlines = [_outline(sheet, bool(compacted)) for sheet in sheets.values() if sheet.height]
    filled = [outline for outline in outlines if outline.rows]
    if not filled:
        raise file_error(f"its sheet {requested!r} is empty" if requested else "the workbook is empty")
    tables = list_tables(filled)
    if len(tables) > 1 and not was_accepted:
        names = [table.name for table in tables]
        cause = (
            f"several sheets could be the table ({format_list(names)}). Name one as `sheet` in the options for reading "
            '(`read`, `options` or `--read`), as in {"sheet": "NAME"}, or as `test_sheet` for a test file'
        )
        raise InputError("sheet", cause, code=SEVERAL_SHEETS, choices=names)
    name = max(tables, key=lambda table: table.size).name
    others = format_list([outline.name for outline in filled if outline.name != name], 10)
    warnings = [f"Read the sheet {name!r}, and not {others}."] if others else []
    rows = _iterate_rows(sheets[name], bool(compacted))
    return Rows(rows, warnings=warnings, sheets=Sheets(names=book.sheet_names, read=name))


def _iterate_rows(sheet: python_calamine.CalamineSheet, is_compacted: bool) -> Iterator[NumberedRow]:
    texts = ([as_text(cell) for cell in row] for row in sheet.iter_rows())
    return map(_split_off_row_number, texts) if is_compacted else enumerate(texts, 1)


def _outline(sheet: python_calamine.CalamineSheet, is_compacted: bool) -> SheetOutline:
    rows = ([cell.strip().casefold() for cell in cells] for _, cells in _iterate_rows(sheet, is_compacted))
    width = sheet.width - 1 if is_compacted else sheet.width  # a compacted sheet starts with a column of row numbers
    return SheetOutline(sheet.name, sheet.height * width, list(itertools.islice(filter(any, rows), EXAMINED_ROWS)))


def _split_off_row_number(cells: list[str]) -> NumberedRow:
    if not cells[0].isdecimal():
        raise file_error(DAMAGED_ZIP)
    return int(cells[0]), cells[1:]


def _compact_workbook(archive: zipfile.ZipFile) -> bytes | None:
    """Rewrite a workbook without empty rows and columns, or return None if no sheet is mostly gaps.

    The reader allocates a sheet's whole rectangle, which one stray cell can make larger than memory. The rewritten
    sheets have each row's original number in a new first column.
    """
    check_size(sum(member.file_size for member in archive.infolist()))
    names = dict.fromkeys(archive.namelist())
    extents = {name: _measure_extent(archive.read(name)) for name in names if name.startswith("xl/worksheets/")}
    if not any(extent.is_mostly_gaps for extent in extents.values()):
        return None
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as copy:
        for name in names:
            part = archive.read(name)
            copy.writestr(name, _compact_sheet(part, extents[name]) if name in extents else part)
    return buffer.getvalue()


def _iterate_filled_cells(sheet: bytes) -> Iterator[tuple[re.Match[bytes], int, int]]:
    """Yield each filled cell's opening tag, row and column. A row or a cell with no position follows the one before."""
    row = column = 0
    for tag in _TAG.finditer(sheet):
        reference = _CELL_REFERENCE.search(tag[2])
        if tag[1] == b"row":
            row = int(reference[2]) if reference else row + 1
            column = 0
            continue
        if reference:
            row, column = int(reference[2]), _parse_column_letters(reference[1])
        else:
            column += 1
        if not (tag[2].endswith(b"/") or sheet.startswith(b"</", tag.end())):
            yield tag, row, column


def _measure_extent(sheet: bytes) -> _Extent:
    rows, columns = set(), set()
    for _, row, column in _iterate_filled_cells(sheet):
        rows.add(row)
        columns.add(column)
    check_count((len(rows) - 1) * len(columns), limits.CELLS, "cells")  # columns of spaces count to no other limit
    return _Extent(sorted(rows), sorted(columns))


def _compact_sheet(sheet: bytes, extent: _Extent) -> bytes:
    """Rewrite a sheet's XML so that its filled rows and columns are adjacent, after a column of the old row numbers."""
    rows = {row: number for number, row in enumerate(extent.rows, 1)}
    columns = {column: _format_column_letters(number) for number, column in enumerate(extent.columns, 2)}
    rewritten, copied_to, last_row = bytearray(), 0, None
    for tag, row, column in _iterate_filled_cells(sheet):
        rewritten += sheet[copied_to : tag.start()]
        if row != last_row:
            rewritten += b'<c r="A%d"><v>%d</v></c>' % (rows[row], row)
        rewritten += sheet[tag.start() : tag.start(2)]
        rewritten += b' r="%b%d"%b>' % (columns[column], rows[row], _CELL_REFERENCE.sub(b"", tag[2]))
        copied_to, last_row = tag.end(), row
    return bytes(rewritten + sheet[copied_to:])


@functools.cache
def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))


def _format_column_letters(number: int) -> bytes:
    if not number:
        return b""
    higher, last = divmod(number - 1, 26)
    return _format_column_letters(higher) + bytes([ord("A") + last])
