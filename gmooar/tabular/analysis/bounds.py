"""One-sided confidence bounds on measures that are made of rates.

Each rate gets Clopper and Pearson's exact limit, and independent rates' margins add in quadrature.
A rate over no rows can be anything.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

_SUMS = ("hits", "sizes", "hit_squares", "squares")


@dataclass(frozen=True)
class Rates:
    """Sums of rows' weights. In the squares, each weight is multiplied by that of all rows that may move with it."""

    hits: np.ndarray
    """Models lie along its first axis, and the rest is shaped as `sizes`."""
    sizes: np.ndarray
    hit_squares: np.ndarray | None = None
    squares: np.ndarray | None = None
    """None where rows are independent and count alike."""

    def _sums(self) -> dict[str, np.ndarray]:
        return {name: sums for name in _SUMS if (sums := getattr(self, name)) is not None}

    def __add__(self, other: Self) -> Self:
        return replace(self, **{name: sums + getattr(other, name) for name, sums in self._sums().items()})

    def scaled(self, factor: float) -> Self:
        """The same rates in more rows."""
        return replace(self, **{name: sums * factor for name, sums in self._sums().items()})

    @property
    def rates(self) -> np.ndarray:
        return (self.hits / np.where(self.sizes > 0, self.sizes, 1)).clip(0, 1)

    @property
    def rows(self) -> np.ndarray:
        """How many plain rows each rate is worth: the fewer of Kish's count and of Korn and Graubard's."""
        if self.squares is None or self.hit_squares is None:
            return np.broadcast_to(self.sizes, self.hits.shape)
        rates, missed = self.rates, self.squares - self.hit_squares
        scatter = (self.hit_squares * (1 - rates) ** 2 + missed * rates**2) / (rates * (1 - rates)).clip(min=1e-9)
        return self.sizes**2 / np.maximum(scatter, self.squares).clip(min=1e-300)


class Tally(Rates, ABC):
    """The rates behind one measure. The measure is the worst of its parts, so a limit is a claim about each."""

    def _margins(self, risk: float, upper: bool) -> np.ndarray:
        from scipy.special import betaincinv

        rates, rows = self.rates, self.rows
        against = rows * (1 - rates if upper else rates)
        limit = np.where(against > 0, betaincinv(against.clip(min=1e-9), rows - against + 1, risk), 0)
        return 1 - limit - rates if upper else rates - limit

    @property
    @abstractmethod
    def parts(self) -> np.ndarray:
        """Shape (models, parts)."""

    @abstractmethod
    def bounds(self, risk: float, upper: bool) -> np.ndarray | None:
        """Each part lies beyond its own with a chance of at most `risk`. None if there is no such bound."""


class MeanRate(Tally):
    """`sizes` has one axis."""

    @property
    def parts(self) -> np.ndarray:
        return self.rates.mean(axis=1, keepdims=True)

    def bounds(self, risk: float, upper: bool) -> np.ndarray:
        margin = np.linalg.norm(self._margins(risk, upper), axis=1, keepdims=True) / len(self.sizes)
        return self.parts + (margin if upper else -margin)


class LeastRate(Tally):
    """`sizes` has one axis. Its parts are the rates."""

    @property
    def parts(self) -> np.ndarray:
        return self.rates

    def bounds(self, risk: float, upper: bool) -> np.ndarray | None:
        return None if upper else self.rates - self._margins(risk, upper=False)


class RateGap(Tally):
    """`sizes` has shape (groups, rates). Its parts are one group's rate less another's."""

    def _pairs(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        one, other = np.nonzero(~np.eye(len(self.sizes), dtype=bool))
        return first[:, one].reshape(len(first), -1), second[:, other].reshape(len(second), -1)

    @property
    def parts(self) -> np.ndarray:
        return np.subtract(*self._pairs(self.rates, self.rates))

    def bounds(self, risk: float, upper: bool) -> np.ndarray | None:
        if not upper:
            return None
        margins = np.hypot(*self._pairs(self._margins(risk, upper=True), self._margins(risk, upper=False)))
        return (self.parts + margins).clip(max=1)


@dataclass(frozen=True)
class RateRatio(Tally):
    """`sizes` has shape (groups, rates). Its parts are one group's rate over another's, and at most 1."""

    pairs: tuple[np.ndarray, np.ndarray] = field(kw_only=True)
    """The groups above the line, and those below it."""

    def _ratios(self, logarithms: np.ndarray) -> np.ndarray:
        """Where there is nothing to divide, there is nothing to show."""
        return np.nan_to_num(np.exp(logarithms.clip(max=0))).reshape(len(logarithms), -1)

    @property
    def parts(self) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._ratios(np.log(self.rates[:, self.pairs[0]] / self.rates[:, self.pairs[1]]))

    def bounds(self, risk: float, upper: bool) -> np.ndarray | None:
        return None if upper else self.ends(risk, upper)

    def ends(self, risk: float, upper: bool) -> np.ndarray:
        """The margins add in quadrature on the scale of logarithms."""
        sign, (above, below) = 1 if upper else -1, self.pairs
        rates = self.rates.clip(min=1e-12)
        with np.errstate(divide="ignore", invalid="ignore"):
            first = np.log1p((sign * self._margins(risk, upper) / rates).clip(min=-1))[:, above]
            second = np.log1p((-sign * self._margins(risk, not upper) / rates).clip(min=-1))[:, below]
            return self._ratios(np.log(rates[:, above] / rates[:, below]) + sign * np.hypot(first, second))
