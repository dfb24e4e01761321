"""One-sided confidence bounds on measures that are made of rates.

Each rate gets Clopper and Pearson's exact limit, and independent rates' margins add in quadrature.
A rate over no rows can be anything.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Tally(ABC):
    """The counts behind one measure. The measure is the largest of its parts, so a limit is a claim about each."""

    hits: np.ndarray
    """Models lie along its first axis, and the rest is shaped as `sizes`."""
    sizes: np.ndarray

    def __add__(self, other: Self) -> Self:
        return replace(self, hits=self.hits + other.hits, sizes=self.sizes + other.sizes)

    def scaled(self, factor: float) -> Self:
        """The same rates in more rows."""
        return replace(self, hits=self.hits * factor, sizes=self.sizes * factor)

    @property
    def rates(self) -> np.ndarray:
        return self.hits / np.where(self.sizes > 0, self.sizes, 1)

    def _margins(self, risk: float, upper: bool) -> np.ndarray:
        from scipy.special import betaincinv

        against = self.sizes - self.hits if upper else self.hits
        limit = np.where(against > 0, betaincinv(against.clip(min=1e-9), self.sizes - against + 1, risk), 0)
        return 1 - limit - self.rates if upper else self.rates - limit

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
