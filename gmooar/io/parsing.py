"""Infer the kind of each column of a grid and parse its cells. The whole file settles an ambiguity, or is refused."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.io import centuries, dates
from gmooar.io.cells import TEXT, as_categories, as_text, category_key
from gmooar.io.datasets import Kind, ReadOptions
from gmooar.io.examining import DecimalMark, RawColumn
from gmooar.io.identifiers import is_free_text
from gmooar.io.images.columns import resolve_image_paths
from gmooar.io.layout import Grid
from gmooar.io.matching import FLAGS
from gmooar.io.table import ColumnConventions, Conventions

LARGEST_NUMBER = 1e30  # the network computes in float32
_BOUNDS = {"number": (-LARGEST_NUMBER, LARGEST_NUMBER), "date": dates.BOUNDS}
_FEWEST_PLACEHOLDER_ROWS = 10  # so that at least three are likely to be training rows
_PLACEHOLDER_LENGTH, _MOST_PLACEHOLDERS = 40, 20


@dataclass(frozen=True)
class ParsedColumn:
    """One parsed column.

    Attributes:
        kind: The column's kind.
        values: Floats for numbers and dates (days since 1970), and categories for the other kinds.
        unreadable: The text of each cell that is not of that kind, by row number. `values` has these as missing.
    """

    kind: Kind
    values: pd.Series
    unreadable: dict[int, str]

    @property
    def first_unreadable(self) -> str:
        """The first unreadable cell and its row, worded for a message."""
        row, text = next(iter(self.unreadable.items()))
        return f"{text.strip()[:40]!r} in row {row}"


class _TextDates(NamedTuple):
    """A column of dates that are stored as text.

    Attributes:
        texts: The column's distinct cells, with two-digit years expanded to four digits.
        years: The years that were expanded, in full.
        window: The earliest year that two digits stand for, or None if no year was expanded.
        year_first: Whether the two-digit years start their dates.
    """

    texts: pd.Series
    years: pd.Series
    window: int | None
    year_first: bool


class Parser:
    """A parser for the columns of one grid, which uses all of them as evidence for the decimal mark and date order.

    Args:
        grid: The raw cells.
        kinds: The columns to parse, each with its kind, or with None to have it inferred.
        options: The user's corrections.
        training: The training file's conventions, which apply where neither `options` nor the grid settles an
            ambiguity. None if the grid is the training file.

    Attributes:
        conventions: The grid's delimiter, and its decimal mark and date order if `options` or its cells settle them.
    """

    def __init__(
        self, grid: Grid, kinds: Mapping[str, Kind | None], options: ReadOptions, training: Conventions | None
    ) -> None:
        self._delimiter = grid.delimiter
        self._images = grid.images
        self._options = options
        self._training = training or Conventions()
        self._is_training_file = training is None
        self._sources = {name: RawColumn(grid.cells(name, kind)) for name, kind in kinds.items()}
        examined = {name: source for name, source in self._sources.items() if source.needs_examining(kinds[name])}
        RawColumn.examine(examined.values())
        self._kinds = {name: kind or self._sources[name].infer_numeric_kind() for name, kind in kinds.items()}

        self._text_numbers = {name: source for name, source in examined.items() if self._kinds[name] == "number"}
        marks = {mark for source in self._text_numbers.values() for mark in source.detect_decimal_marks()}
        decimal = options.decimal
        if decimal is None and len(marks) == 1:
            decimal = marks.pop()

        self._text_dates = {name: self._expand_years(name) for name in examined if self._kinds[name] == "date"}
        orders = {order for column in self._text_dates.values() for order in dates.detect_day_first(column.texts)}
        day_first = options.day_first
        if day_first is None and len(orders) == 1:
            day_first = orders.pop()
        self.conventions = Conventions(decimal=decimal, day_first=day_first, delimiter=grid.delimiter)

    def parse(self, name: str) -> ParsedColumn:
        """Parse the column `name`.

        Raises:
            InputError: If its decimal mark or date order is ambiguous or inconsistent, or it names images and the file
                has none.
        """
        source, kind = self._sources[name], self._kinds[name]
        if kind == "number" or kind == "date":
            return self._parse_numeric(name, kind)
        if kind == "image":
            if self._images is None:
                raise InputError("file", f"{name!r} names images: put them in one zip file with the table")
            return ParsedColumn(kind, *resolve_image_paths(source.cells, self._images))
        values = as_categories(source.cells)
        if kind is None:
            kind = "text" if is_free_text(values) else "category"
        return ParsedColumn(kind, values, {})

    def learn_conventions(self, name: str, parsed: ParsedColumn) -> ColumnConventions:
        """Work out how the column `name` of later files is to be read, from its `parsed` numbers or dates."""
        present = parsed.values.dropna().to_numpy()
        words = Counter(map(category_key, parsed.unreadable.values()))
        placeholders = [
            word
            for word, rows in words.most_common(_MOST_PLACEHOLDERS)
            if rows >= _FEWEST_PLACEHOLDER_ROWS and len(word) <= _PLACEHOLDER_LENGTH
        ]
        learned = ColumnConventions(placeholders=placeholders, other_words=len(words) > len(placeholders))
        if parsed.kind == "number":
            learned.flag = len(present) > 0 and not words and bool(np.isin(present, (0, 1)).all())
            return learned
        text_dates = self._text_dates.get(name)
        if text_dates and len(text_dates.years):
            learned.first_year = centuries.fit_window(text_dates.years.to_numpy())
            learned.year_first = text_dates.year_first
        elif len(present):
            learned.first_year = centuries.fit_window(dates.to_years(present))
        return learned

    def list_century_warnings(self, name: str) -> list[str]:
        """Return a warning if the century of the two-digit years in the column `name` was guessed, and else none."""
        text_dates = self._text_dates.get(name)
        if not text_dates or text_dates.window is None or self._options.first_year:
            return []
        years = "The two digits that start its dates" if text_dates.year_first else "Its two-digit years"
        span = f"years from {text_dates.window} to {text_dates.window + 99}"
        return [f"{years} were read as {span}. If that is wrong, set `first_year`."]

    def _expand_years(self, name: str) -> _TextDates:
        """Expand the two-digit years in a column of text dates to four digits."""
        texts = self._sources[name].texts
        learned = self._training.columns.get(name, ColumnConventions())
        window = self._options.first_year or learned.first_year
        if window is None and not self._is_training_file:  # the model was trained with pandas' choice of century
            return _TextDates(texts, pd.Series(dtype=int), None, False)
        shown = centuries.year_comes_first(texts)
        year_first = learned.year_first if shown is None else shown
        short = centuries.split_short_years(texts, year_first)
        if short.empty:
            return _TextDates(texts, short["year"], None, False)
        window = window or centuries.guess_window(name, short["year"])
        years = centuries.place_years(short["year"], window)
        texts = texts.copy()
        texts.loc[short.index] = short["before"] + years.astype(TEXT) + short["after"]
        return _TextDates(texts, years, window, year_first)

    @property
    def decimal_mark(self) -> DecimalMark:
        """The file's decimal mark or, if it shows none, the one that its author most likely uses."""
        typical: DecimalMark = "," if self._delimiter == ";" else "."
        return self.conventions.decimal or self._training_mark or typical

    @property
    def _training_mark(self) -> DecimalMark | None:
        """The training file's decimal mark, if both files have the same delimiter."""
        return self._training.decimal if self._delimiter and self._delimiter == self._training.delimiter else None

    def find_comma_decimals(self, name: str) -> np.ndarray | None:
        """Mark the rows in which the column `name` holds a number, if its decimal mark is certainly a comma.

        Returns:
            A boolean mask of shape (rows,), or None for any other column.
        """
        source = self._text_numbers.get(name)
        with suppress(InputError):
            if source and self._choose_decimal_mark(source) == ",":
                return source.expand_to_rows(source.match_numbers(","), False)
        return None

    def _parse_numeric(self, name: str, kind: Kind) -> ParsedColumn:
        """Parse a column as numbers or as dates. A value outside the kind's bounds is unreadable."""
        source = self._sources[name]
        cells = source.cells
        if source.stored_kind == kind:
            values = dates.to_days(cells).to_numpy() if kind == "date" else cells.to_numpy("float64", na_value=np.nan)
            present = ~np.isnan(values)
        else:
            if kind == "number":
                distinct = source.parse_numbers(self._choose_decimal_mark(source))
                if name in self._training.columns and self._training.columns[name].flag:
                    distinct = np.where(np.isnan(distinct), source.texts.str.lower().map(FLAGS), distinct).astype(float)
            else:
                texts = self._text_dates[name].texts
                distinct = dates.parse(texts, self._is_day_first(source, texts)).to_numpy()
            values, present = source.expand_to_rows(distinct, np.nan), source.expand_to_rows(True, False)
        least, most = _BOUNDS[kind]
        readable = (least <= values) & (values <= most)
        wrong = present & ~readable
        unreadable = cells[wrong].map(as_text).to_dict() if wrong.any() else {}
        return ParsedColumn(kind, pd.Series(np.where(readable, values, np.nan), index=cells.index), unreadable)

    def _choose_decimal_mark(self, source: RawColumn) -> DecimalMark:
        """Choose a column's decimal mark, from its own cells, the options, the other columns or the training file."""
        shown = source.detect_decimal_marks()
        if self._options.decimal and len(shown) != 1:
            return self._options.decimal
        if len(shown) == 2:
            point, comma = source.match_numbers("."), source.match_numbers(",")
            raise InputError(
                "decimal",
                f"{source.describe_first_row(comma & ~point)} has a decimal comma, but "
                f"{source.describe_first_row(point & ~comma)} a decimal point: make them alike",
            )
        if shown:
            return shown.pop()
        ambiguous = source.is_ambiguous
        commas = source.has_comma[ambiguous]
        # 1.234 may be a stored number that we formatted, so decimal commas in other columns' text do not settle it.
        may_be_stored = self._delimiter is None and not commas.any()
        if self._delimiter is None and commas.any() and self._training.decimal == ",":
            # Text in JSON or a workbook follows the training file, unless other cells contradict that.
            if self.conventions.decimal != "." and commas.all():
                return ","
        elif not ambiguous.any() or (self.conventions.decimal and not may_be_stored):
            return self.conventions.decimal or "."
        elif self._training_mark:
            return self._training_mark
        elif self.conventions.decimal != ",":
            # Where commas are decimal marks, files are not separated by commas.
            if self._delimiter in {",", None} or not (self._delimiter == ";" or commas.any()):
                return "."
            if self._training.decimal:
                return self._training.decimal
        raise InputError(
            "decimal",
            f"{source.describe_first_row(ambiguous)} could hold decimals or thousands: say which the decimal mark is",
        )

    def _is_day_first(self, source: RawColumn, texts: pd.Series) -> bool:
        """Tell whether a column's dates start with the day, going by its own `texts` before any convention."""
        shown = dates.detect_day_first(texts)
        if len(shown) == 2:
            raise InputError(
                "day_first", f"column {source.cells.name!r} has days first in some rows and months in others"
            )
        for day_first in (*shown, self.conventions.day_first, self._training.day_first):
            if day_first is not None:
                return day_first
        ambiguous = texts.index.isin(dates.select_ambiguous(texts).index)
        if not ambiguous.any():
            return False
        raise InputError(
            "day_first", f"{source.describe_first_row(ambiguous)} could have its day or its month first: say which"
        )
