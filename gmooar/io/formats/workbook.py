"""Excel workbooks."""

import functools
import io
import re
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

import python_calamine

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.cells import as_text
from gmooar.io.formats.base import FORMATS, NumberedRow, Rows, check_count, check_size, refuse
from gmooar.io.formats.zips import DAMAGED_ZIP, ZIP_ERRORS

_TAG = re.compile(rb"<(?:\w+:)?(row|c)(?=[\s>/])([^<>]*)>")
_PLACE = re.compile(rb"""\sr=["']([A-Z]{0,3})([0-9]{1,9})["']""")
_SPARE_CELLS = 100_000


class _Extent(NamedTuple):
    """The rows and columns of a sheet that hold anything, counted from 1."""

    rows: list[int]
    columns: list[int]

    @property
    def is_mostly_gaps(self) -> bool:
        whole = max(self.rows, default=0) * max(self.columns, default=0)
        return whole > 2 * len(self.rows) * len(self.columns) + _SPARE_CELLS


def read_workbook(data: bytes, asked: str | None, usual: str | None) -> Rows:
    """The sheet `asked` for; or else the `usual` one, if it is there; or else the largest."""
    try:
        closed_up = _without_gaps(zipfile.ZipFile(io.BytesIO(data)))
        book = python_calamine.load_workbook(io.BytesIO(closed_up or data))
        if asked is not None and asked not in book.sheet_names:
            raise InputError("sheet", f"the workbook has no {asked!r}, only {', '.join(book.sheet_names)}")
        names = [name for name in book.sheet_names if name == (asked or usual)] or book.sheet_names
        sheets = [book.get_sheet_by_name(name) for name in names]
    except InputError:
        raise
    except ZIP_ERRORS:
        raise refuse(DAMAGED_ZIP) from None
    except python_calamine.CalamineError:
        raise refuse(f"it is a damaged workbook, or a zip file within a zip file: {FORMATS}") from None
    filled = [sheet for sheet in sheets if sheet.height]
    if not filled:
        raise refuse("the workbook is empty")
    sheet = max(filled, key=lambda sheet: sheet.height * (sheet.width - bool(closed_up)))
    texts = ([as_text(cell) for cell in row] for row in sheet.iter_rows())
    numbered = map(_under_its_own_number, texts) if closed_up else enumerate(texts, 1)
    warnings = [f"Read {sheet.name!r}, the largest of {len(filled)} sheets; `sheet` chooses another."]
    return Rows(numbered, warnings=warnings if len(filled) > 1 else [])


def _under_its_own_number(cells: list[str]) -> NumberedRow:
    if not cells[0].isdecimal():
        raise refuse(DAMAGED_ZIP)
    return int(cells[0]), cells[1:]


def _without_gaps(archive: zipfile.ZipFile) -> bytes | None:
    """The reader allocates a sheet's whole rectangle, which one stray cell can make larger than memory.

    If one would, this is the workbook with no empty row or column, and each row's own number in a first column.
    """
    check_size(sum(member.file_size for member in archive.infolist()))
    names = dict.fromkeys(archive.namelist())
    extents = {name: _extent(archive.read(name)) for name in names if name.startswith("xl/worksheets/")}
    if not any(extent.is_mostly_gaps for extent in extents.values()):
        return None
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        for name in names:
            part = archive.read(name)
            copy.writestr(name, _closed_up(part, extents[name]) if name in extents else part)
    return buffer.getvalue()


def _filled_cells(sheet: bytes) -> Iterator[tuple[re.Match[bytes], int, int]]:
    """Each one's opening tag, row and column. A row or a cell that states no place follows the one before."""
    row = column = 0
    for tag in _TAG.finditer(sheet):
        place = _PLACE.search(tag[2])
        if tag[1] == b"row":
            row, column = int(place[2]) if place else row + 1, 0
            continue
        row, column = (int(place[2]), _column_number(place[1])) if place else (row, column + 1)
        if not (tag[2].endswith(b"/") or sheet.startswith(b"</", tag.end())):
            yield tag, row, column


def _extent(sheet: bytes) -> _Extent:
    rows, columns = set(), set()
    for _, row, column in _filled_cells(sheet):
        rows.add(row)
        columns.add(column)
    check_count((len(rows) - 1) * len(columns), limits.CELLS, "cells")  # columns of spaces count to no other limit
    return _Extent(sorted(rows), sorted(columns))


def _closed_up(sheet: bytes, extent: _Extent) -> bytes:
    rows = {row: number for number, row in enumerate(extent.rows, 1)}
    columns = {column: _column_letters(number) for number, column in enumerate(extent.columns, 2)}
    rewritten, done, last_row = bytearray(), 0, None
    for tag, row, column in _filled_cells(sheet):
        rewritten += sheet[done : tag.start()]
        if row != last_row:
            rewritten += b'<c r="A%d"><v>%d</v></c>' % (rows[row], row)
        rewritten += sheet[tag.start() : tag.start(2)]
        rewritten += b' r="%b%d"%b>' % (columns[column], rows[row], _PLACE.sub(b"", tag[2]))
        done, last_row = tag.end(), row
    return bytes(rewritten + sheet[done:])


@functools.cache
def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))


def _column_letters(number: int) -> bytes:
    return _column_letters((number - 1) // 26) + bytes([ord("A") + (number - 1) % 26]) if number else b""
