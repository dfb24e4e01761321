"""One-sided confidence bounds on measures that are made of rates, or of means.

A rate gets Clopper and Pearson's limit, and a mean Student's. Independent margins add in quadrature. So a bound is
exact only for a single rate over rows that count alike. A rate over no rows can be anything.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

_SUMS = ("hits", "sizes", "hit_squares", "squares", "second_moments")
UNBOUNDED = 1e30
"""The margin of a mean over too few rows to have a variance. Unlike infinity, JSON can hold it."""


@dataclass(frozen=True)
class Rates:
    """The weighted sums behind some rates.

    In the squares, each row's weight is multiplied by the weight of its cluster: all rows that may be correlated with
    it. They are None if the rows are independent and count alike.

    Attributes:
        hits: The weight of each rate's hits. Models lie along the first axis, and the rest is shaped as `sizes`.
        sizes: The weight of all of each rate's rows. It is shaped as `hits` if the rows depend on the model.
        hit_squares: The squared weights of the hits, shaped as `hits`.
        squares: The squared weights of all rows, shaped as `sizes`.
        jeffreys: Whether a rate gets Jeffreys' limit, which holds on average over rates, in place of the exact one.
    """

    hits: np.ndarray
    sizes: np.ndarray
    hit_squares: np.ndarray | None = None
    squares: np.ndarray | None = None
    jeffreys: bool = field(default=False, kw_only=True)

    def _get_sums(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in _SUMS if getattr(self, name, None) is not None}

    def __add__(self, other: Self) -> Self:
        return replace(self, **{name: sums + getattr(other, name) for name, sums in self._get_sums().items()})

    def scale(self, factor: float) -> Self:
        """Return the same rates in `factor` times as many rows."""
        return replace(self, **{name: sums * factor for name, sums in self._get_sums().items()})

    @property
    def rates(self) -> np.ndarray:
        """Each rate, shaped as `hits`. A rate over no rows is 0."""
        return (self.hits / np.where(self.sizes > 0, self.sizes, 1)).clip(0, 1)

    @property
    def has_plain_rows(self) -> bool:
        """Whether the rows are independent and count alike."""
        return self.squares is None or np.allclose(self.squares, self.sizes)

    @property
    def rows(self) -> np.ndarray:
        """Each rate's effective sample size: the smaller of Kish's and of Korn and Graubard's."""
        if self.squares is None or self.hit_squares is None:
            return np.broadcast_to(self.sizes, self.hits.shape)
        rates, miss_squares = self.rates, self.squares - self.hit_squares
        scatter = (self.hit_squares * (1 - rates) ** 2 + miss_squares * rates**2) / (rates * (1 - rates)).clip(min=1e-9)
        return self.sizes**2 / np.maximum(scatter, self.squares).clip(min=1e-300)


class RateCounts(Rates, ABC):
    """The rates behind one metric.

    The metric is the worst of its *parts*, such as the differences between all pairs of groups. So a limit on the
    metric is a claim about each part.
    """

    largest: ClassVar[float] = 1
    """The greatest value that the metric can have."""

    def _compute_margins(self, risk: float, upper: bool) -> np.ndarray:
        """Return the distance from each rate to its one-sided limit."""
        from scipy.special import betaincinv

        rates, rows = self.rates, self.rows
        against = rows * (1 - rates if upper else rates)
        extra = 0.5 if self.jeffreys else 0
        limit = np.where(against > 0, betaincinv(against.clip(min=1e-9) + extra, rows - against + 1 - extra, risk), 0)
        return 1 - limit - rates if upper else rates - limit

    @property
    def is_exact(self) -> bool:
        """Whether each part's bound holds at any sample size, with no approximation."""
        return False

    @property
    @abstractmethod
    def parts(self) -> np.ndarray:
        """Each part's observed value, shape (models, parts)."""

    @abstractmethod
    def compute_bounds(self, risk: float, upper: bool) -> np.ndarray | None:
        """Compute a one-sided confidence bound on each part.

        Args:
            risk: The greatest chance that a part's true value lies beyond its bound.
            upper: Whether the bounds are upper ones.

        Returns:
            Shape (models, parts), or None if the metric has no bound on that side.
        """


class MeanRate(RateCounts):
    """The mean of independent rates. `sizes` has shape (rates,)."""

    @property
    def is_exact(self) -> bool:
        """Whether it is a single rate of plain rows."""
        return self.hits.shape[1] == 1 and self.has_plain_rows

    @property
    def parts(self) -> np.ndarray:
        """The mean, as the only part."""
        return self.rates.mean(axis=1, keepdims=True)

    def compute_bounds(self, risk: float, upper: bool) -> np.ndarray:
        """Compute the mean's bound, on either side."""
        margin = np.linalg.norm(self._compute_margins(risk, upper), axis=1, keepdims=True) / self.hits.shape[1]
        return self.parts + (margin if upper else -margin)


class LeastRate(RateCounts):
    """The lowest of some rates. `sizes` has shape (rates,)."""

    @property
    def is_exact(self) -> bool:
        """Whether the rows are plain."""
        return self.has_plain_rows

    @property
    def parts(self) -> np.ndarray:
        """The rates themselves."""
        return self.rates

    def compute_bounds(self, risk: float, upper: bool) -> np.ndarray | None:
        """Compute each rate's lower bound. There is no upper one."""
        return None if upper else self.rates - self._compute_margins(risk, upper=False)


class RateGap(RateCounts):
    """The widest gap between groups' rates. `sizes` has shape (groups, rates)."""

    def _pair_groups(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `first` at one group and `second` at the other, for each ordered pair, shape (models, parts)."""
        one, other = np.nonzero(~np.eye(len(self.sizes), dtype=bool))
        return first[:, one].reshape(len(first), -1), second[:, other].reshape(len(second), -1)

    @property
    def parts(self) -> np.ndarray:
        """One group's rate less another's, for each ordered pair of groups."""
        one, other = self._pair_groups(self.rates, self.rates)
        return one - other

    def compute_bounds(self, risk: float, upper: bool) -> np.ndarray | None:
        """Compute each difference's upper bound. There is no lower one."""
        if not upper:
            return None
        upward, downward = self._pair_groups(
            self._compute_margins(risk, upper=True), self._compute_margins(risk, upper=False)
        )
        return (self.parts + np.hypot(upward, downward)).clip(max=self.largest)


@dataclass(frozen=True)
class MeanGap(RateGap):
    """The widest gap between groups' means. A row's value stands where a rate has 1 for a hit.

    Attributes:
        second_moments: The sum of the squared values, weighted as in `hit_squares`, and shaped as `hits`.
    """

    largest: ClassVar[float] = UNBOUNDED
    second_moments: np.ndarray = field(kw_only=True)

    @property
    def _means(self) -> np.ndarray:
        return self.hits / np.where(self.sizes > 0, self.sizes, 1)

    @property
    def rates(self) -> np.ndarray:
        """Each group's mean."""
        return self._means

    @property
    def rows(self) -> np.ndarray:
        """Each mean's effective sample size, which is Kish's."""
        rows = self.sizes if self.squares is None else self.sizes**2 / self.squares.clip(min=1e-300)
        return np.broadcast_to(rows, self.hits.shape)

    def _compute_margins(self, risk: float, upper: bool) -> np.ndarray:
        """Return the distance from each mean to its one-sided limit by Student's t."""
        from scipy.special import stdtrit

        means, freedom = self._means, self.rows - 1
        values = self.hits if self.hit_squares is None else self.hit_squares
        weights = self.sizes if self.squares is None else self.squares
        scatter = (self.second_moments - 2 * means * values + means**2 * weights).clip(min=0)
        errors = np.sqrt(scatter * (1 + 1 / freedom.clip(min=1))) / np.where(self.sizes > 0, self.sizes, 1)
        return np.where(freedom >= 1, -stdtrit(freedom.clip(min=1), risk) * errors, UNBOUNDED)


class RootMeanGap(MeanGap):
    """The widest gap between the square roots of groups' means, such as their RMSEs."""

    @property
    def rates(self) -> np.ndarray:
        """The square root of each group's mean."""
        return np.sqrt(self._means)

    def _compute_margins(self, risk: float, upper: bool) -> np.ndarray:
        """Return the distance from each root to its limit. It is found on the log scale, since squares are skewed."""
        margins = super()._compute_margins(risk, upper)
        half_log = (margins / self._means.clip(min=1e-300) / 2).clip(max=np.log(UNBOUNDED))
        of_roots = self.rates * np.abs(np.expm1(half_log if upper else -half_log))
        return np.where(upper & (margins >= UNBOUNDED), UNBOUNDED, of_roots)


@dataclass(frozen=True)
class RateRatio(RateCounts):
    """The lowest ratio between groups' rates. `sizes` has shape (groups, rates).

    Attributes:
        pairs: The index of the numerator's group in each ratio, and that of the denominator's.
    """

    pairs: tuple[np.ndarray, np.ndarray] = field(kw_only=True)

    def _to_ratios(self, logarithms: np.ndarray) -> np.ndarray:
        """Turn log ratios into ratios of at most 1. An undefined ratio becomes 0, so that it proves nothing."""
        return np.nan_to_num(np.exp(logarithms.clip(max=0))).reshape(len(logarithms), -1)

    @property
    def parts(self) -> np.ndarray:
        """One group's rate over another's, and at most 1, for each of the pairs."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._to_ratios(np.log(self.rates[:, self.pairs[0]] / self.rates[:, self.pairs[1]]))

    def compute_bounds(self, risk: float, upper: bool) -> np.ndarray | None:
        """Compute each ratio's lower bound. There is no upper one."""
        return None if upper else self.compute_limits(risk, upper)

    def compute_limits(self, risk: float, upper: bool) -> np.ndarray:
        """Compute each ratio's `upper` or lower limit at a `risk`. Margins add in quadrature on the log scale."""
        sign = 1 if upper else -1
        numerators, denominators = self.pairs
        rates = self.rates.clip(min=1e-12)
        with np.errstate(divide="ignore", invalid="ignore"):
            first = np.log1p((sign * self._compute_margins(risk, upper) / rates).clip(min=-1))[:, numerators]
            second = np.log1p((-sign * self._compute_margins(risk, not upper) / rates).clip(min=-1))[:, denominators]
            log_ratios = np.log(rates[:, numerators] / rates[:, denominators])
            return self._to_ratios(log_ratios + sign * np.hypot(first, second))
