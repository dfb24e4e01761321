"""Examine what a column's cells could be: numbers with either decimal mark, or dates."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from gmooar.io import dates, numbers
from gmooar.io.cells import TEXT, as_text
from gmooar.io.datasets import Kind

_SHARE_THAT_DECIDES = 0.9
_TEXTS_PER_POOL = 100_000

DecimalMark = Literal[".", ","]


class _TextPool:
    """The distinct texts of several columns, joined so that each string operation runs once for all of them.

    An operation costs a millisecond however few texts it covers.

    Attributes:
        texts: The texts that are not missing, column after column.
        bounds: Where each column's texts start in `texts`, and where the last column's end.
        codes: Each text's position among its own column's distinct cells.
    """

    def __init__(self, parts: Sequence[pd.Series]) -> None:
        self.texts = numbers.drop_missing(pd.concat(parts, ignore_index=True))
        starts = np.cumsum([0, *map(len, parts)])
        self.bounds = np.searchsorted(self.texts.index, starts)
        self.codes = self.texts.index.to_numpy() - np.repeat(starts[:-1], np.diff(self.bounds))
        self._values: dict[DecimalMark, np.ndarray] = {}

    @cached_property
    def _normalized(self) -> pd.Series:
        return numbers.normalize(self.texts)

    @cached_property
    def is_number(self) -> dict[DecimalMark, np.ndarray]:
        return {
            ".": numbers.match(self._normalized, ".").to_numpy(),
            ",": numbers.match(self._normalized, ",").to_numpy(),
        }

    @cached_property
    def is_ambiguous(self) -> np.ndarray:
        return self._normalized.str.contains(r"\d[.,]\d{3}").to_numpy() & self.is_number["."]

    @cached_property
    def has_comma(self) -> np.ndarray:
        return self.texts.str.contains(",").to_numpy()

    @cached_property
    def has_leading_zeros(self) -> np.ndarray:
        return numbers.has_leading_zeros(self.texts).to_numpy()

    @cached_property
    def is_date(self) -> np.ndarray:
        return dates.match(self.texts).to_numpy()

    def values(self, decimal: DecimalMark) -> np.ndarray:
        if decimal not in self._values:
            self._values[decimal] = numbers.parse(self._normalized, decimal).to_numpy()
        return self._values[decimal]


class RawColumn:
    """One column's unparsed cells, and what they could be read as.

    Most methods need `examine` to have run. Their arrays have an entry for each distinct cell that is not missing.

    Attributes:
        cells: The cells as the file had them.
        stored_kind: "number" or "date" if the file stored the column with such a type, and else None.
    """

    _row_codes: np.ndarray
    _pool: _TextPool
    _span: slice

    def __init__(self, cells: pd.Series) -> None:
        self.cells = cells
        self.stored_kind: Kind | None = None
        if pd.api.types.is_datetime64_any_dtype(cells):
            self.stored_kind = "date"
        elif pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
            self.stored_kind = "number"

    def needs_examining(self, kind: Kind | None) -> bool:
        """Tell whether the cells' text is needed to read them as `kind` or, if that is None, to infer their kind."""
        if kind is None:
            return self.stored_kind is None
        return kind in ("number", "date") and kind != self.stored_kind

    @staticmethod
    def examine(sources: Iterable["RawColumn"]) -> None:
        """Find the distinct cells of each of `sources`, and pool them so that the columns share each pass over them."""
        groups: list[dict[RawColumn, pd.Series]] = []
        size = _TEXTS_PER_POOL
        for source in sources:
            source._row_codes, distinct = pd.factorize(source.cells, use_na_sentinel=False)
            texts = distinct.fillna("") if distinct.dtype == TEXT else [as_text(cell) for cell in distinct.tolist()]
            size += len(texts)
            if size > _TEXTS_PER_POOL:
                groups.append({})
                size = len(texts)
            groups[-1][source] = pd.Series(texts, dtype=TEXT)
        for group in groups:
            pool = _TextPool(list(group.values()))
            for position, source in enumerate(group):
                source._pool = pool
                source._span = slice(pool.bounds[position], pool.bounds[position + 1])

    @property
    def texts(self) -> pd.Series:
        """The distinct cells that are not missing, without outer spaces."""
        return self._pool.texts.iloc[self._span]

    def match_numbers(self, decimal: DecimalMark) -> np.ndarray:
        """Mark the distinct cells that are numbers when `decimal` is the decimal mark."""
        return self._pool.is_number[decimal][self._span]

    def parse_numbers(self, decimal: DecimalMark) -> np.ndarray:
        """Parse the distinct cells with the decimal mark `decimal`, giving NaN for those that are not numbers."""
        return self._pool.values(decimal)[self._span]

    @property
    def is_ambiguous(self) -> np.ndarray:
        """A mask of the distinct cells, such as 1,234, whose separator could mark decimals or thousands."""
        return self._pool.is_ambiguous[self._span]

    @property
    def has_comma(self) -> np.ndarray:
        """A mask of the distinct cells that hold a comma."""
        return self._pool.has_comma[self._span]

    def expand_to_rows(self, values: np.ndarray | bool, missing: float | bool) -> np.ndarray:
        """Turn values for the distinct cells into an array with an entry for each row.

        Args:
            values: One for each distinct cell, or one for all of them.
            missing: The entry of a row whose cell is missing.
        """
        by_code = np.full(self._row_codes.max(initial=0) + 1, missing)
        by_code[self._pool.codes[self._span]] = values
        return by_code[self._row_codes]

    def describe_first_row(self, among: np.ndarray) -> str:
        """Quote, for a message, the first cell that the mask `among` selects, with its row and column."""
        position = self.expand_to_rows(among, False).argmax()
        cell = as_text(self.cells.iloc[position]).strip()[:40]
        return f"{cell!r} in row {self.cells.index[position]}, column {self.cells.name!r},"

    def _covers_most_rows(self, fitting: np.ndarray) -> bool:
        """Tell whether the distinct cells in the mask `fitting` fill nearly all the rows that are not missing."""
        counts = np.bincount(self._row_codes)[self._pool.codes[self._span]]
        return bool(counts[fitting].sum() >= _SHARE_THAT_DECIDES * counts.sum() > 0)

    def infer_numeric_kind(self) -> Kind | None:
        """Return "number" or "date" if nearly all cells are of that kind, and else None."""
        if self.stored_kind:
            return self.stored_kind
        fitting = self.match_numbers(".") | self.match_numbers(",")
        # A few levels and a word, such as 1, 2, 3 and "more", are categories.
        levels_and_words = not fitting.all() and fitting.sum() <= 10
        if (
            self._covers_most_rows(fitting)
            and not levels_and_words
            and not self._pool.has_leading_zeros[self._span].any()
        ):
            return "number"
        return "date" if self._covers_most_rows(self._pool.is_date[self._span]) else None

    def detect_decimal_marks(self) -> set[DecimalMark]:
        """Return each decimal mark that some cell needs, in that the cell is no number with the other mark."""
        point, comma = self.match_numbers("."), self.match_numbers(",")
        shown: dict[DecimalMark, np.bool_] = {".": (point & ~comma).any(), ",": (comma & ~point).any()}
        return {mark for mark, seen in shown.items() if seen}
