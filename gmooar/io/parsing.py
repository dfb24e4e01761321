"""Gives each column of a grid a kind and parses its cells. Doubts are settled by the whole file, or refused."""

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
from gmooar.io.examining import Decimal, Source
from gmooar.io.identifiers import is_free_text
from gmooar.io.images.columns import named_images
from gmooar.io.layout import Grid
from gmooar.io.matching import FLAGS
from gmooar.io.table import ColumnConventions, Conventions

LARGEST_NUMBER = 1e30  # the network computes in float32
_BOUNDS = {"number": (-LARGEST_NUMBER, LARGEST_NUMBER), "date": dates.BOUNDS}
_ROWS_A_PLACEHOLDER = 10  # so that at least three are likely to be training rows
_PLACEHOLDER_LENGTH, _MOST_PLACEHOLDERS = 40, 20


@dataclass(frozen=True)
class Parsed:
    kind: Kind
    values: pd.Series
    unreadable: dict[int, str]
    """The text of each cell that is not of the column's kind, by row number. `values` has them as missing."""

    @property
    def first_unreadable(self) -> str:
        row, text = next(iter(self.unreadable.items()))
        return f"{text.strip()[:40]!r} in row {row}"


class _WrittenDates(NamedTuple):
    texts: pd.Series
    """A column's distinct cells, with two-digit years written in full."""
    years: pd.Series
    """What those years became."""
    window: int | None
    year_first: bool


class Parser:
    def __init__(
        self, grid: Grid, kinds: Mapping[str, Kind | None], options: ReadOptions, usual: Conventions | None
    ) -> None:
        """
        Args:
            kinds: The columns to parse, each with its kind or with None to have it worked out.
            usual: What to assume where neither `options` nor the file settles a doubt. None for a table to learn from.
        """
        self._delimiter, self._options, self._usual = grid.delimiter, options, usual or Conventions()
        self._is_first_file = usual is None
        self._images = grid.images
        self._sources = {name: Source(grid.cells(name, kind)) for name, kind in kinds.items()}
        in_text = {name: source for name, source in self._sources.items() if source.needs_examining(kinds[name])}
        Source.examine(in_text.values())
        self._kinds = {name: kind or self._sources[name].measured_kind() for name, kind in kinds.items()}
        self._written_numbers = {name: source for name, source in in_text.items() if self._kinds[name] == "number"}
        marks = {mark for source in self._written_numbers.values() for mark in source.decimals_shown()}
        self._written_dates = {name: self._in_full(name) for name in in_text if self._kinds[name] == "date"}
        orders = {order for written in self._written_dates.values() for order in dates.orders_shown(written.texts)}
        self.conventions = Conventions(
            decimal=options.decimal or (marks.pop() if len(marks) == 1 else None),
            day_first=options.day_first if options.day_first is not None or len(orders) != 1 else orders.pop(),
            delimiter=grid.delimiter,
        )

    def parse(self, name: str) -> Parsed:
        source, kind = self._sources[name], self._kinds[name]
        if kind == "number" or kind == "date":
            return self._measure(name, kind)
        if kind == "image":
            if self._images is None:
                raise InputError("file", f"{name!r} names images: put them in one zip file with the table")
            return Parsed(kind, *named_images(source.cells, self._images))
        values = as_categories(source.cells)
        return Parsed(kind or ("text" if is_free_text(values) else "category"), values, {})

    def learn_conventions(self, name: str, parsed: Parsed) -> ColumnConventions:
        """Work out how later files' cells are to be read, from a parsed column of numbers or dates."""
        present = parsed.values.dropna().to_numpy()
        words = Counter(map(category_key, parsed.unreadable.values()))
        placeholders = [
            word
            for word, rows in words.most_common(_MOST_PLACEHOLDERS)
            if rows >= _ROWS_A_PLACEHOLDER and len(word) <= _PLACEHOLDER_LENGTH
        ]
        learned = ColumnConventions(placeholders=placeholders, other_words=len(words) > len(placeholders))
        if parsed.kind == "number":
            learned.flag = len(present) > 0 and not words and bool(np.isin(present, (0, 1)).all())
            return learned
        written = self._written_dates.get(name)
        if written and len(written.years):
            learned.first_year, learned.year_first = centuries.fit_window(written.years.to_numpy()), written.year_first
        elif len(present):
            learned.first_year = centuries.fit_window(dates.years_of(present))
        return learned

    def century_warnings(self, name: str) -> list[str]:
        """Name the century that was guessed for a column's two-digit years, if one was."""
        written = self._written_dates.get(name)
        if not written or written.window is None or self._options.first_year:
            return []
        years = "The two digits that start its dates" if written.year_first else "Its two-digit years"
        span = f"years from {written.window} to {written.window + 99}"
        return [f"{years} were read as {span}. If that is wrong, set `first_year`."]

    def _in_full(self, name: str) -> _WrittenDates:
        texts, usual = self._sources[name].texts, self._usual.columns.get(name, ColumnConventions())
        window = self._options.first_year or usual.first_year
        if window is None and not self._is_first_file:  # a model with no window learned pandas' own choice
            return _WrittenDates(texts, pd.Series(dtype=int), None, False)
        shown = centuries.year_comes_first(texts)
        year_first = usual.year_first if shown is None else shown
        short = centuries.split_short_years(texts, year_first)
        if short.empty:
            return _WrittenDates(texts, short["year"], None, False)
        window = window or centuries.guess_window(name, short["year"])
        years = centuries.place_years(short["year"], window)
        texts = texts.copy()
        texts.loc[short.index] = short["before"] + years.astype(TEXT) + short["after"]
        return _WrittenDates(texts, years, window, year_first)

    @property
    def mark(self) -> Decimal:
        """The file's decimal mark or, if it shows none, the one that its author would have used."""
        return self.conventions.decimal or self._usual_mark or ("," if self._delimiter == ";" else ".")

    @property
    def _usual_mark(self) -> Decimal | None:
        """The training file's, if this one is written like it."""
        return self._usual.decimal if self._delimiter and self._delimiter == self._usual.delimiter else None

    def written_with_commas(self, name: str) -> np.ndarray | None:
        """Which rows hold a number, if the column's numbers are beyond doubt written with decimal commas."""
        with suppress(InputError):
            if (source := self._written_numbers.get(name)) and self._decimal(source) == ",":
                return source.by_row(source.fits(","), False)
        return None

    def _measure(self, name: str, kind: Kind) -> Parsed:
        source = self._sources[name]
        cells = source.cells
        if source.stored_kind == kind:
            values = dates.days(cells).to_numpy() if kind == "date" else cells.to_numpy("float64", na_value=np.nan)
            present = ~np.isnan(values)
        else:
            if kind == "number":
                distinct = source.numbers(self._decimal(source))
                if name in self._usual.columns and self._usual.columns[name].flag:
                    distinct = np.where(np.isnan(distinct), source.texts.str.lower().map(FLAGS), distinct).astype(float)
            else:
                texts = self._written_dates[name].texts
                distinct = dates.parse(texts, self._day_first(source, texts)).to_numpy()
            values, present = source.by_row(distinct, np.nan), source.by_row(True, False)
        least, most = _BOUNDS[kind]
        readable = (least <= values) & (values <= most)
        unreadable = cells[wrong].map(as_text).to_dict() if (wrong := present & ~readable).any() else {}
        return Parsed(kind, pd.Series(np.where(readable, values, np.nan), index=cells.index), unreadable)

    def _decimal(self, source: Source) -> Decimal:
        shown = source.decimals_shown()
        if self._options.decimal and len(shown) != 1:
            return self._options.decimal
        if len(shown) == 2:
            point, comma = source.fits("."), source.fits(",")
            raise InputError(
                "decimal",
                f"{source.first_row(comma & ~point)} has a decimal comma, but "
                f"{source.first_row(point & ~comma)} a decimal point: make them alike",
            )
        if shown:
            return shown.pop()
        doubtful = source.doubtful
        commas = source.with_comma[doubtful]
        # A 1.234 that was stored as a number has our spelling, so commas in other columns' text do not settle it.
        may_be_stored = self._delimiter is None and not commas.any()
        if self._delimiter is None and commas.any() and self._usual.decimal == ",":
            # Text in JSON or a workbook is spelt as the training file was, unless something beside it speaks against.
            if self.conventions.decimal != "." and commas.all():
                return ","
        elif not doubtful.any() or (self.conventions.decimal and not may_be_stored):
            return self.conventions.decimal or "."
        elif self._usual_mark:
            return self._usual_mark
        elif self.conventions.decimal != ",":
            # Where commas are decimal marks, files are not separated by commas.
            if self._delimiter in {",", None} or not (self._delimiter == ";" or commas.any()):
                return "."
            if self._usual.decimal:
                return self._usual.decimal
        raise InputError(
            "decimal", f"{source.first_row(doubtful)} could hold decimals or thousands: say which the decimal mark is"
        )

    def _day_first(self, source: Source, texts: pd.Series) -> bool:
        shown = dates.orders_shown(texts)
        if len(shown) == 2:
            raise InputError(
                "day_first", f"column {source.cells.name!r} has days first in some rows and months in others"
            )
        for day_first in (*shown, self.conventions.day_first, self._usual.day_first):
            if day_first is not None:
                return day_first
        if not (doubtful := texts.index.isin(dates.order_matters(texts).index)).any():
            return False
        raise InputError("day_first", f"{source.first_row(doubtful)} could have its day or its month first: say which")
