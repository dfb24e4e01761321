"""What the cells of a column could be: numbers with either decimal mark, or dates."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from gmooar.io import dates, numbers
from gmooar.io.cells import TEXT, as_text
from gmooar.io.datasets import Kind

_SHARE_THAT_DECIDES = 0.9
_TEXTS_A_POOL = 100_000

Decimal = Literal[".", ","]


class _Pool:
    """The texts of several columns. A pass over texts costs a millisecond however few they are, so they share it."""

    def __init__(self, parts: Sequence[pd.Series]) -> None:
        every = pd.concat(parts, ignore_index=True)
        self.texts = numbers.present_texts(every)
        self.bounds = np.searchsorted(self.texts.index, starts := np.cumsum([0, *map(len, parts)]))
        self.codes = self.texts.index.to_numpy() - np.repeat(starts[:-1], np.diff(self.bounds))
        self._values: dict[Decimal, np.ndarray] = {}

    @cached_property
    def _bare(self) -> pd.Series:
        return numbers.bare(self.texts)

    @cached_property
    def fits(self) -> dict[Decimal, np.ndarray]:
        return {".": numbers.fits(self._bare, ".").to_numpy(), ",": numbers.fits(self._bare, ",").to_numpy()}

    @cached_property
    def doubtful(self) -> np.ndarray:
        return self._bare.str.contains(r"\d[.,]\d{3}").to_numpy() & self.fits["."]

    @cached_property
    def with_comma(self) -> np.ndarray:
        return self.texts.str.contains(",").to_numpy()

    @cached_property
    def codes_not_numbers(self) -> np.ndarray:
        return numbers.with_leading_zeros(self.texts).to_numpy()

    @cached_property
    def dated(self) -> np.ndarray:
        return dates.fits(self.texts).to_numpy()

    def values(self, decimal: Decimal) -> np.ndarray:
        if decimal not in self._values:
            self._values[decimal] = numbers.parse(self._bare, decimal).to_numpy()
        return self._values[decimal]


class Source:
    """One column. Its arrays have an entry for each distinct cell that is not missing, once it is examined."""

    _row_codes: np.ndarray
    _pool: _Pool
    _own: slice

    def __init__(self, cells: pd.Series) -> None:
        self.cells = cells
        self.stored_kind: Kind | None = None
        if pd.api.types.is_datetime64_any_dtype(cells):
            self.stored_kind = "date"
        elif pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
            self.stored_kind = "number"

    def needs_examining(self, kind: Kind | None) -> bool:
        """To be read as that kind or, with None, to have its kind worked out."""
        return self.stored_kind is None if kind is None else kind in ("number", "date") and kind != self.stored_kind

    @staticmethod
    def examine(sources: Iterable["Source"]) -> None:
        groups: list[dict[Source, pd.Series]] = []
        size = _TEXTS_A_POOL
        for source in sources:
            source._row_codes, distinct = pd.factorize(source.cells, use_na_sentinel=False)
            texts = distinct.fillna("") if distinct.dtype == TEXT else [as_text(cell) for cell in distinct.tolist()]
            if (size := size + len(texts)) > _TEXTS_A_POOL:
                groups.append({})
                size = len(texts)
            groups[-1][source] = pd.Series(texts, dtype=TEXT)
        for group in groups:
            pool = _Pool(list(group.values()))
            for place, source in enumerate(group):
                source._pool, source._own = pool, slice(*pool.bounds[place : place + 2])

    @property
    def texts(self) -> pd.Series:
        return self._pool.texts.iloc[self._own]

    def fits(self, decimal: Decimal) -> np.ndarray:
        return self._pool.fits[decimal][self._own]

    def numbers(self, decimal: Decimal) -> np.ndarray:
        return self._pool.values(decimal)[self._own]

    @property
    def doubtful(self) -> np.ndarray:
        """Which could hold decimals or thousands."""
        return self._pool.doubtful[self._own]

    @property
    def with_comma(self) -> np.ndarray:
        return self._pool.with_comma[self._own]

    def by_row(self, values: np.ndarray | bool, missing: float | bool) -> np.ndarray:
        by_code = np.full(self._row_codes.max(initial=0) + 1, missing)
        by_code[self._pool.codes[self._own]] = values
        return by_code[self._row_codes]

    def first_row(self, among: np.ndarray) -> str:
        place = self.by_row(among, False).argmax()
        cell = as_text(self.cells.iloc[place]).strip()[:40]
        return f"{cell!r} in row {self.cells.index[place]}, column {self.cells.name!r},"

    def _mostly(self, fitting: np.ndarray) -> bool:
        counts = np.bincount(self._row_codes)[self._pool.codes[self._own]]
        return bool(counts[fitting].sum() >= _SHARE_THAT_DECIDES * counts.sum() > 0)

    def measured_kind(self) -> Kind | None:
        if self.stored_kind:
            return self.stored_kind
        fitting = self.fits(".") | self.fits(",")
        # A few levels and a word, such as 1, 2, 3 and "more", are categories.
        levels_and_words = not fitting.all() and fitting.sum() <= 10
        if self._mostly(fitting) and not levels_and_words and not self._pool.codes_not_numbers[self._own].any():
            return "number"
        return "date" if self._mostly(self._pool.dated[self._own]) else None

    def decimals_shown(self) -> set[Decimal]:
        point, comma = self.fits("."), self.fits(",")
        shown: dict[Decimal, np.bool_] = {".": (point & ~comma).any(), ",": (comma & ~point).any()}
        return {mark for mark, seen in shown.items() if seen}
