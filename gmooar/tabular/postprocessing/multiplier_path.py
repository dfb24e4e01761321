"""The Lagrange multipliers that close a gap between groups' rates bit by bit, each at the least cost."""

from typing import NamedTuple

import numpy as np

_RIDGE = 0.01  # of what the curvature would be if every row's group were known
_TRIES_A_LEVEL = 4
_CENTRES = 33
_MOST_TIMES_PAST = 2  # the way to the closing


class Knots(NamedTuple):
    multipliers: np.ndarray
    """Shape (knots, groups, rates). The first is 0, the last but one closes the gap, and the last goes past that."""
    gaps: np.ndarray
    """What is left of the gap at each. It is negative past its closing."""
    weights: np.ndarray
    """The gap's, in the weighted sum that each one minimises."""


class GapCloser:
    """A row is selected while its benefit is above its expected memberships times their multipliers.

    Rates are counted in the rows' true groups, so the estimate of a row's group need not be calibrated.
    """

    def __init__(
        self, benefit: np.ndarray, expected: np.ndarray, member: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        """`expected` has shape (rows, groups, rates). `member` indexes its last two axes, flattened, or is -1."""
        self._weights = np.ones(len(benefit)) if weights is None else weights / weights.mean()
        self._shape, self._benefit = expected.shape[1:], benefit
        self._expected = expected.reshape(len(benefit), -1)
        self._member = member % (self._expected.shape[1] + 1)
        self._sizes = self._counts(np.ones(len(benefit)))
        self._known, self._divisors = self._sizes > 0, np.where(self._sizes > 0, self._sizes, 1)
        self._rows = (self._sizes**2 / self._counts(self._weights).clip(min=1e-300)).clip(min=1)  # Kish's count
        # Chasing a small group's chance gap would cost accuracy and gain nothing. The two largest get no slack.
        noise = 0.5 / np.sqrt(self._rows)
        self._slack = 2 * (noise - 2 * np.sort(noise, axis=0)[1]).clip(min=0)
        near, sizes = np.exp(-np.abs(benefit) / (np.abs(benefit).mean() + 1e-9)), self._divisors.ravel()
        near *= self._weights
        curvature = (self._expected.T * (near / near.mean())) @ self._expected / np.outer(sizes, sizes)
        self._curvature = curvature + np.diag(_RIDGE / sizes)

    def _counts(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._member, values * self._weights, self._expected.shape[1] + 1)[:-1].reshape(self._shape)

    def _direction(self, excess: np.ndarray, moving: np.ndarray) -> np.ndarray:
        """Newton's, among those that sum to 0 for each rate. Any other would move all groups' rates alike."""
        (free,) = np.nonzero(moving.ravel())
        sums = np.tile(np.eye(self._shape[1]), self._shape[0])[:, free]
        solved = np.linalg.solve(self._curvature[np.ix_(free, free)], np.column_stack([excess.ravel()[free], sums.T]))
        step, alike = solved[:, 0], solved[:, 1:]
        direction = np.zeros(excess.size)
        direction[free] = step - alike @ np.linalg.pinv(sums @ alike) @ sums @ step
        return direction.reshape(self._shape)

    def _margins(self, multipliers: np.ndarray) -> np.ndarray:
        return self._benefit - self._expected @ (multipliers / self._divisors).ravel()

    def _rates(self, margins: np.ndarray) -> np.ndarray:
        return self._counts(margins > 0) / self._divisors

    def _gap(self, rates: np.ndarray) -> float:
        highest = np.where(self._known, rates - self._slack, -1).max(axis=0)
        return max(float((highest - np.where(self._known, rates + self._slack, 2).min(axis=0)).max()), 0)

    def _excess(self, rates: np.ndarray, gap: float) -> np.ndarray:
        """How far each rate lies outside a band as wide as `gap`, placed where the fewest rows have to move."""
        low, high = np.where(self._known, rates, 1).min(axis=0), np.where(self._known, rates, 0).max(axis=0)
        offsets = rates - np.linspace(low, high, _CENTRES)[:, None]
        outside = np.sign(offsets) * (np.abs(offsets) - gap / 2 - self._slack).clip(min=0) * self._known
        best = (self._sizes * outside**2).sum(axis=1).argmin(axis=0)
        return outside[best, :, np.arange(len(best))].T

    def _distance(self, margins: np.ndarray, direction: np.ndarray, fall: float) -> float | None:
        """How far along `direction` its product with the rates has fallen by `fall`, if it ever does."""
        by_row = (direction / self._divisors).ravel()
        speeds = self._expected @ by_row
        (flipping,) = np.nonzero(margins * speeds > 0)
        distances = margins[flipping] / speeds[flipping]
        order = distances.argsort()
        falls = np.append(by_row, 0)[self._member[flipping]] * self._weights[flipping]
        fallen = (falls * np.sign(speeds[flipping]))[order].cumsum()
        (enough,) = np.nonzero(fallen >= fall)
        return float(distances[order[enough[0] : enough[0] + 2]].mean()) if len(enough) else None

    def _narrowed(self, multipliers: np.ndarray, gap: float, tolerance: float) -> tuple[np.ndarray, float]:
        """The narrowest gap that a few steps towards `gap` find, and its multipliers."""
        margins = self._margins(multipliers)
        rates = self._rates(margins)
        best = multipliers, self._gap(rates)
        for _ in range(_TRIES_A_LEVEL):
            if best[1] <= gap + tolerance:
                break
            excess = self._excess(rates, gap)
            direction = self._direction(excess, moving=(excess != 0) | (multipliers != 0))
            if (distance := self._distance(margins, direction, (direction * excess).sum())) is None:
                break
            multipliers = multipliers + distance * direction
            margins = self._margins(multipliers)
            rates = self._rates(margins)
            best = min(best, (multipliers, self._gap(rates)), key=lambda tried: tried[1])
        return best

    def knots(self, levels: int, errors_past: float, most_past: float) -> Knots:
        """These rows' gap closes where the population's may not, so the path goes on.

        It does so by `errors_past` standard errors, but at most to a reversed gap of `most_past`.
        """
        first = self._rates(self._benefit)
        found, widest = [(np.zeros(self._shape), self._gap(first))], self._gap(first)
        for gap in np.linspace(widest, 0, levels + 1)[1:]:
            if (narrowed := self._narrowed(found[-1][0], gap, widest / levels / 4))[1] < found[-1][1]:
                found.append(narrowed)
        last, left = found[-1]
        margins = self._margins(last)
        rates = self._rates(margins)
        come, error = (last * (first - rates)).sum(), np.sqrt((last**2 * rates * (1 - rates) / self._rows).sum())
        share = min(errors_past * error / come, most_past / (widest - left), _MOST_TIMES_PAST) if come > 0 else 0
        past = last * (1 + min(self._distance(margins, last, share * come) or 0, _MOST_TIMES_PAST))
        multipliers, gaps = zip(*found, (past, left - share * (widest - left)), strict=True)
        return Knots(np.stack(multipliers) / self._divisors, np.array(gaps), _weights(np.stack(multipliers)))


def _weights(multipliers: np.ndarray) -> np.ndarray:
    """With both objectives scaled to their ranges, the ratio of their weights goes as the multipliers' length.

    Where the cost grows as its square, the gap closes at a ratio of 2. What goes past that takes the other weights.
    """
    lengths = np.abs(np.diff(multipliers[:-1], axis=0, prepend=0)).sum(axis=(1, 2)).cumsum()
    ratios = 2 * lengths / (lengths[-1] or 1)
    return np.append(ratios / (1 + ratios), 1)
