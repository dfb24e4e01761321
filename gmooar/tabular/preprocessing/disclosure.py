"""Find numbers that a model may store about a column without giving away what one or two of its rows hold."""

import numpy as np

_AIM = 5**-0.5
"""How far into an interval a round number is sought. It is irrational, so that no value of a regular grid is there."""
_MOST_DIGITS = 8
_TAIL = 0.05
"""An end of a column is rounded outwards by up to half the width of this share of its rows."""


class SharedValues:
    """A column's values, of which only those that several rows share may be stored.

    Any other is replaced by a round number that no row holds, taken from an interval that several rows span.

    Args:
        values: The column's values in the training rows, with no NaN.
        fewest: How many rows must share a value.

    Attributes:
        distinct: The different values, in rising order.
        counts: How many rows hold each.
    """

    def __init__(self, values: np.ndarray, fewest: int) -> None:
        self._sorted = np.sort(values).astype(float)
        self._fewest = fewest
        self.distinct, self.counts = np.unique(self._sorted, return_counts=True)

    def are_shared(self, values: np.ndarray) -> np.ndarray:
        """Tell which of `values` enough rows hold."""
        return self._sorted.searchsorted(values, "right") - self._sorted.searchsorted(values) >= self._fewest

    def find_bounds(self) -> np.ndarray:
        """Find a lower and an upper bound for all but the few most extreme rows.

        Returns:
            The two bounds, or an empty array if the other rows hold fewer than two values.
        """
        if len(self._sorted) < 2 * self._fewest:
            return np.zeros(0)
        ends = self._sorted[[self._fewest - 1, -self._fewest]]
        if ends[0] == ends[1]:
            return np.zeros(0)
        tail = max(round(_TAIL * len(self._sorted)), 2 * self._fewest)
        outer = ends + (ends - self._sorted[[tail - 1, -tail]]) / 2
        rounded = self._find_round_numbers(np.minimum(ends, outer), np.maximum(ends, outer))
        return np.where(self.are_shared(ends), ends, rounded)

    def replace_rare(self, values: np.ndarray) -> np.ndarray:
        """Replace each of `values` that too few rows hold by a round number among its neighbours.

        The result is 0 if the column has too few rows to hide one among them.
        """
        values = np.asarray(values, float)
        count, reach = len(self._sorted), self._fewest
        if count <= 2 * reach:
            return np.where(self.are_shared(values), values, 0)
        # The interval spans `fewest` rows to each side, and stops short of the most extreme rows.
        positions = self._sorted.searchsorted(values).clip(reach - 1, count - reach)
        low = self._sorted[(positions - reach).clip(reach - 1, count - reach)]
        high = self._sorted[(positions + reach).clip(reach - 1, count - reach)]
        return np.where(self.are_shared(values), values, self._find_round_numbers(low, high))

    def find_cuts_above(self, values: np.ndarray) -> np.ndarray:
        """Find thresholds that separate each of `values` from the next larger value, as nearly as privacy allows.

        Returns:
            The thresholds in rising order, without those that would set too few rows apart.
        """
        below = self._sorted.searchsorted(values, "right")
        below = below[(below >= self._fewest) & (below <= len(self._sorted) - self._fewest)]
        low, high = self._sorted[below - self._fewest], self._sorted[below + self._fewest - 1]
        between_shared = (low == self._sorted[below - 1]) & (high == self._sorted[below])
        return np.unique(np.where(between_shared, (low + high) / 2, self._find_round_numbers(low, high)))

    def _find_round_numbers(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Find in each interval a number of few digits that no row holds. An interval of one value gives that value."""
        aims = low + _AIM * (high - low)
        found, settled = aims.copy(), low == high
        steps = 10 ** np.ceil(np.log10(np.where(settled, 1, high - low)))
        for digit in range(_MOST_DIGITS):
            candidates = np.round(aims / steps * 10**digit) * steps / 10**digit
            above = self.distinct.searchsorted(candidates)
            neighbours = self.distinct[np.stack([above - 1, above]).clip(0, len(self.distinct) - 1)]
            is_held = (np.abs(neighbours - candidates) <= 1e-6 * (high - low)).any(axis=0)
            is_held |= (neighbours == candidates.astype(np.float32)).any(axis=0)
            fitting = ~settled & ~is_held & (low < candidates) & (candidates < high)
            found[fitting] = candidates[fitting]
            settled |= fitting
        return found
