"""Gives each column of a grid a kind and parses its cells. Doubts are settled by the whole file, or refused."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.datasets import Kind, ReadOptions
from gmooar.tables import dates, numbers
from gmooar.tables.cells import as_categories, as_text
from gmooar.tables.layout import Grid
from gmooar.tables.table import Conventions

_SHARE_THAT_DECIDES = 0.9
LARGEST_NUMBER = 1e30  # the network computes in float32

Decimal = Literal[".", ","]


@dataclass(frozen=True)
class Parsed:
    kind: Kind
    values: pd.Series
    unreadable: pd.Series
    """The text of each cell that is not of the column's kind, by row number. `values` has them as missing."""


class _Source:
    """One column. Text is examined once for each distinct cell."""

    def __init__(self, cells: pd.Series) -> None:
        self.cells = cells
        self.is_number = pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells)
        self.is_date = pd.api.types.is_datetime64_any_dtype(cells)

    @cached_property
    def _factorised(self) -> tuple[np.ndarray, pd.Series]:
        codes, distinct = pd.factorize(self.cells, use_na_sentinel=False)
        texts = distinct.fillna("") if distinct.dtype == "str" else [as_text(cell) for cell in distinct.tolist()]
        return codes, numbers.present_texts(pd.Series(texts, dtype="str"))

    @property
    def texts(self) -> pd.Series:
        return self._factorised[1]

    @cached_property
    def bare(self) -> pd.Series:
        return numbers.bare(self.texts)

    @cached_property
    def fits(self) -> dict[Decimal, pd.Series]:
        return {".": numbers.fits(self.bare, "."), ",": numbers.fits(self.bare, ",")}

    def by_row(self, by_distinct: pd.Series) -> pd.Series:
        return by_distinct.reindex(self._factorised[0]).set_axis(self.cells.index)

    def first_row(self, distinct: pd.Series) -> str:
        row = self.by_row(distinct).first_valid_index()
        return f"{as_text(self.cells[row]).strip()[:40]!r} in row {row}, column {self.cells.name!r},"

    def _mostly(self, fitting: pd.Series) -> bool:
        counts = np.bincount(self._factorised[0])[self.texts.index]
        return bool(counts[fitting].sum() >= _SHARE_THAT_DECIDES * counts.sum() > 0)

    def measured_kind(self) -> Kind | None:
        if self.is_number or self.is_date:
            return "number" if self.is_number else "date"
        fitting = self.fits["."] | self.fits[","]
        # A few levels and a word, such as 1, 2, 3 and "more", are categories.
        levels_and_words = not fitting.all() and fitting.sum() <= 10
        if self._mostly(fitting) and not levels_and_words and not numbers.has_leading_zeros(self.texts):
            return "number"
        return "date" if self._mostly(dates.fits(self.texts)) else None

    def decimals_shown(self) -> set[Decimal]:
        if self.is_number:
            return set()
        point, comma = self.fits["."], self.fits[","]
        shown: dict[Decimal, bool] = {".": (point & ~comma).any(), ",": (comma & ~point).any()}
        return {mark for mark, seen in shown.items() if seen}


class Parser:
    def __init__(self, grid: Grid, kinds: Mapping[str, Kind | None], options: ReadOptions, usual: Conventions) -> None:
        """
        Args:
            kinds: The columns to parse, each with its kind or with None to have it worked out.
            usual: What to assume where neither `options` nor the file settles a doubt.
        """
        self._delimiter = grid.delimiter
        self._sources = {name: _Source(grid.frame[name]) for name in kinds}
        self._kinds = {name: kind or self._sources[name].measured_kind() for name, kind in kinds.items()}
        self._options = options
        marks = {mark for source in self._of_kind("number") for mark in source.decimals_shown()}
        orders = {order for source in self._of_kind("date") for order in dates.orders_shown(source.texts)}
        self.conventions = Conventions(
            decimal=options.decimal or (marks.pop() if len(marks) == 1 else None),
            day_first=options.day_first if options.day_first is not None or len(orders) != 1 else orders.pop(),
        )
        self._usual = usual

    def _of_kind(self, kind: Kind) -> list[_Source]:
        return [source for name, source in self._sources.items() if self._kinds[name] == kind and not source.is_date]

    def parse(self, name: str) -> Parsed:
        source, kind = self._sources[name], self._kinds[name]
        if kind == "number" or kind == "date":
            values, unreadable = self._measure(source, kind)
            return Parsed(kind, values, unreadable)
        values = as_categories(source.cells)
        distinct = len(values.cat.categories)
        free_text = distinct > limits.CATEGORIES or distinct > max(50, values.count() / 2)
        return Parsed(kind or ("text" if free_text else "category"), values, pd.Series(dtype="str"))

    def _measure(self, source: _Source, kind: Kind) -> tuple[pd.Series, pd.Series]:
        if source.is_date and kind == "date":
            values, present = dates.days(source.cells), source.cells.notna()
        elif source.is_number and kind == "number":
            values, present = source.cells.astype("float64"), source.cells.notna()
        else:
            if kind == "number":
                distinct = numbers.parse(source.bare, self._decimal(source))
            else:
                distinct = dates.parse(source.texts, self._day_first(source))
            values, present = source.by_row(distinct), source.by_row(distinct.fillna(0)).notna()
        values = values.where(values.abs() <= LARGEST_NUMBER)
        return values, source.cells[present & values.isna()].map(as_text)

    def _decimal(self, source: _Source) -> Decimal:
        shown = source.decimals_shown()
        if self._options.decimal and len(shown) != 1:
            return self._options.decimal
        if len(shown) == 2:
            point, comma = source.fits["."], source.fits[","]
            raise InputError(
                "decimal",
                f"{source.first_row(source.texts[comma & ~point])} has a decimal comma, but "
                f"{source.first_row(source.texts[point & ~comma])} a decimal point: make them alike",
            )
        if shown:
            return shown.pop()
        doubtful = source.texts[source.bare.str.contains(r"\d[.,]\d{3}") & source.fits["."]]
        with_commas = doubtful.str.contains(",").any()
        # A 1.234 that was stored as a number has our spelling, so commas in other columns' text do not settle it.
        may_be_stored = self._delimiter is None and not with_commas
        if self._delimiter is None and with_commas and self._usual.decimal == ",":
            # Text in JSON or a workbook is spelt as the training file was, unless something beside it speaks against.
            if self.conventions.decimal != "." and doubtful.str.contains(",").all():
                return ","
        elif doubtful.empty or (self.conventions.decimal and not may_be_stored):
            return self.conventions.decimal or "."
        elif self.conventions.decimal != ",":
            # Where commas are decimal marks, files are not separated by commas.
            if self._delimiter in {",", None} or not (self._delimiter == ";" or with_commas):
                return "."
            if self._usual.decimal:
                return self._usual.decimal
        raise InputError(
            "decimal", f"{source.first_row(doubtful)} could hold decimals or thousands: say which the decimal mark is"
        )

    def _day_first(self, source: _Source) -> bool:
        shown = dates.orders_shown(source.texts)
        if len(shown) == 2:
            raise InputError(
                "day_first", f"column {source.cells.name!r} has days first in some rows and months in others"
            )
        for day_first in (*shown, self.conventions.day_first, self._usual.day_first):
            if day_first is not None:
                return day_first
        if (doubtful := dates.order_matters(source.texts)).empty:
            return False
        raise InputError("day_first", f"{source.first_row(doubtful)} could have its day or its month first: say which")
