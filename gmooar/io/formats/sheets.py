"""Tell which sheets of a workbook could be the table, and which are notes about it."""

import itertools
from dataclasses import dataclass
from functools import cached_property

from gmooar import limits

EXAMINED_ROWS = limits.COLUMNS + 20
"""Enough for a codebook, which has a row for each of a table's columns."""
_WIDEST_NOTES = 3


@dataclass
class SheetOutline:
    """A sheet's size and first rows.

    Attributes:
        name: The sheet's name.
        size: The number of cells in its rectangle.
        rows: Its first rows that are not empty, in lower case and without outer spaces.
    """

    name: str
    size: int
    rows: list[list[str]]

    @cached_property
    def width(self) -> int:
        """The most cells that one row fills."""
        return max(map(_count_filled, self.rows))

    @cached_property
    def header(self) -> set[str]:
        """The cells of the first row below any title."""
        return next(set(cells) - {""} for cells in self.rows if _count_filled(cells) > self.width / 2)


def _count_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _is_codebook(sheet: SheetOutline, table: SheetOutline) -> bool:
    """Tell whether a column of `sheet` is mostly a list of the column names of `table`."""
    for cells in itertools.zip_longest(*sheet.rows, fillvalue=""):
        listed = len(table.header.intersection(cells))
        if listed >= max(2, len(table.header) / 2, _count_filled(list(cells)) / 2):
            return True
    return False


def _could_replace(sheet: SheetOutline, largest: SheetOutline) -> bool:
    """Tell whether `sheet` could hold rows of data, as the `largest` sheet does."""
    is_long = len(sheet.rows) >= limits.MIN_ROWS and sheet.width >= min(2, largest.width)
    is_wide = sheet.width > _WIDEST_NOTES
    has_same_columns = len(sheet.header & largest.header) > len(sheet.header) / 2
    return len(sheet.rows) > 1 and (is_long or is_wide or has_same_columns)


def list_tables(sheets: list[SheetOutline]) -> list[SheetOutline]:
    """Return those of the `sheets` that could be the table, of which there is at least one.

    Notes are codebooks, single columns beside a wider table, and short, narrow sheets with other columns than the
    largest has. In doubt a sheet is listed, since a question costs less than the wrong rows.
    """
    rest = [one for one in sheets if not any(_is_codebook(one, other) for other in sheets if other is not one)]
    rest = rest or sheets
    largest = max(rest, key=lambda sheet: sheet.size)
    return [sheet for sheet in rest if sheet is largest or _could_replace(sheet, largest)]
