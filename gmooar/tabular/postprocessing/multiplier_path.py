"""The Lagrange multipliers that close a gap between groups' rates bit by bit, each at the least cost."""

from typing import NamedTuple

import numpy as np

_RIDGE = 0.01  # as a share of what the curvature would be if every row's group were known
_STEPS_PER_LEVEL = 4
_BAND_CENTRES = 33
_MOST_OVERSHOOT = 2  # how far the path may go on after the gap closes, as a multiple of the way there


class Knots(NamedTuple):
    """The points of a path of multipliers.

    Attributes:
        multipliers: Shape (knots, groups, rates). The first is 0, the last but one closes the gap, and the last goes
            past that.
        gaps: What is left of the gap at each knot. It is negative past the gap's closing.
        weights: The gap's weight in the weighted sum that each knot minimises.
    """

    multipliers: np.ndarray
    gaps: np.ndarray
    weights: np.ndarray


class GapCloser:
    """A solver for the multipliers that narrow a gap on some rows.

    A row is selected while its benefit is above its expected memberships times their multipliers. Rates are counted in
    the rows' true groups, so the estimate of a row's group need not be calibrated.

    Args:
        benefit: The expected gain from selecting each row, shape (rows,).
        expected: The probability that each row counts in each rate, shape (rows, groups, rates).
        member: The rate that each row truly counts in, as an index into those last two axes flattened, or -1 for none.
        weights: The rows' sample weights, if they have any.
    """

    def __init__(
        self, benefit: np.ndarray, expected: np.ndarray, member: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        self._weights = np.ones(len(benefit)) if weights is None else weights / weights.mean()
        self._shape, self._benefit = expected.shape[1:], benefit
        self._expected = expected.reshape(len(benefit), -1)
        self._member = member % (self._expected.shape[1] + 1)  # -1 becomes a spare last bin
        self._sizes = self._sum_by_rate(np.ones(len(benefit)))
        self._known, self._divisors = self._sizes > 0, np.where(self._sizes > 0, self._sizes, 1)
        squared_weights = self._sum_by_rate(self._weights).clip(min=1e-300)
        self._effective_rows = (self._sizes**2 / squared_weights).clip(min=1)  # Kish's effective sample size
        # Chasing a small group's chance gap would cost accuracy and gain nothing. The two largest get no slack.
        noise = 0.5 / np.sqrt(self._effective_rows)
        self._slack = 2 * (noise - 2 * np.sort(noise, axis=0)[1]).clip(min=0)
        # Rows near the decision boundary are the first to flip, so they count most in the curvature.
        nearness = np.exp(-np.abs(benefit) / (np.abs(benefit).mean() + 1e-9))
        nearness *= self._weights
        sizes = self._divisors.ravel()
        curvature = (self._expected.T * (nearness / nearness.mean())) @ self._expected / np.outer(sizes, sizes)
        self._curvature = curvature + np.diag(_RIDGE / sizes)

    def _sum_by_rate(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted sum of the rows' `values` in each rate, shape (groups, rates)."""
        return np.bincount(self._member, values * self._weights, self._expected.shape[1] + 1)[:-1].reshape(self._shape)

    def _find_direction(self, excess: np.ndarray, moving: np.ndarray) -> np.ndarray:
        """Return the Newton direction that removes `excess`, in the multipliers that are `moving`.

        It is constrained to sum to 0 over the groups for each rate. Any other would move all groups' rates alike.
        """
        (free,) = np.nonzero(moving.ravel())
        constraints = np.tile(np.eye(self._shape[1]), self._shape[0])[:, free]
        right_sides = np.column_stack([excess.ravel()[free], constraints.T])
        solved = np.linalg.solve(self._curvature[np.ix_(free, free)], right_sides)
        step, common_shifts = solved[:, 0], solved[:, 1:]
        direction = np.zeros(excess.size)
        direction[free] = step - common_shifts @ np.linalg.pinv(constraints @ common_shifts) @ constraints @ step
        return direction.reshape(self._shape)

    def _compute_margins(self, multipliers: np.ndarray) -> np.ndarray:
        """Return each row's benefit less its expected cost. A row is selected where that is positive."""
        return self._benefit - self._expected @ (multipliers / self._divisors).ravel()

    def _compute_rates(self, margins: np.ndarray) -> np.ndarray:
        return self._sum_by_rate(margins > 0) / self._divisors

    def _compute_gap(self, rates: np.ndarray) -> float:
        """Return the widest gap between groups that is left after each group's slack."""
        highest = np.where(self._known, rates - self._slack, -1).max(axis=0)
        lowest = np.where(self._known, rates + self._slack, 2).min(axis=0)
        return max(float((highest - lowest).max()), 0)

    def _compute_excess(self, rates: np.ndarray, gap: float) -> np.ndarray:
        """Return how far each rate lies outside a band as wide as `gap`, placed where the fewest rows have to move."""
        low, high = np.where(self._known, rates, 1).min(axis=0), np.where(self._known, rates, 0).max(axis=0)
        offsets = rates - np.linspace(low, high, _BAND_CENTRES)[:, None]
        outside = np.sign(offsets) * (np.abs(offsets) - gap / 2 - self._slack).clip(min=0) * self._known
        best_centre = (self._sizes * outside**2).sum(axis=1).argmin(axis=0)
        return outside[best_centre, :, np.arange(len(best_centre))].T

    def _search_line(self, margins: np.ndarray, direction: np.ndarray, fall: float) -> float | None:
        """Return the step along `direction` at which its dot product with the rates has fallen by `fall`, or None."""
        per_row = (direction / self._divisors).ravel()
        speeds = self._expected @ per_row
        (flipping,) = np.nonzero(margins * speeds > 0)
        distances = margins[flipping] / speeds[flipping]
        order = distances.argsort()
        falls = np.append(per_row, 0)[self._member[flipping]] * self._weights[flipping]
        total_fall = (falls * np.sign(speeds[flipping]))[order].cumsum()
        (enough,) = np.nonzero(total_fall >= fall)
        if not len(enough):
            return None
        # Stop halfway between the last row that must flip and the next.
        return float(distances[order[enough[0] : enough[0] + 2]].mean())

    def _narrow(self, multipliers: np.ndarray, gap: float, tolerance: float) -> tuple[np.ndarray, float]:
        """Take a few Newton steps towards `gap`, and return the best multipliers seen with the gap that they leave."""
        margins = self._compute_margins(multipliers)
        rates = self._compute_rates(margins)
        best_multipliers, best_gap = multipliers, self._compute_gap(rates)
        for _ in range(_STEPS_PER_LEVEL):
            if best_gap <= gap + tolerance:
                break
            excess = self._compute_excess(rates, gap)
            direction = self._find_direction(excess, moving=(excess != 0) | (multipliers != 0))
            distance = self._search_line(margins, direction, (direction * excess).sum())
            if distance is None:
                break
            multipliers = multipliers + distance * direction
            margins = self._compute_margins(multipliers)
            rates = self._compute_rates(margins)
            new_gap = self._compute_gap(rates)
            if new_gap < best_gap:
                best_multipliers, best_gap = multipliers, new_gap
        return best_multipliers, best_gap

    def solve(self, levels: int, errors_past: float, most_past: float) -> Knots:
        """Solve for multipliers that leave ever smaller gaps, and for one set that reverses the gap.

        The path goes on past the closing, since these rows' gap may close where the population's does not.

        Args:
            levels: How many gaps to aim at, at even steps from the unshifted one down to 0.
            errors_past: How many standard errors the path goes past the closing.
            most_past: The largest reversed gap at its end.
        """
        first_rates = self._compute_rates(self._benefit)
        widest = self._compute_gap(first_rates)
        path, gaps = [np.zeros(self._shape)], [widest]
        for goal in np.linspace(widest, 0, levels + 1)[1:]:
            multipliers, gap = self._narrow(path[-1], goal, widest / levels / 4)
            if gap < gaps[-1]:
                path.append(multipliers)
                gaps.append(gap)

        closing, gap_left = path[-1], gaps[-1]
        margins = self._compute_margins(closing)
        rates = self._compute_rates(margins)
        # Both are of the rates' dot product with the closing multipliers.
        progress = (closing * (first_rates - rates)).sum()
        standard_error = np.sqrt((closing**2 * rates * (1 - rates) / self._effective_rows).sum())
        overshoot = 0.0
        if progress > 0:
            overshoot = min(errors_past * standard_error / progress, most_past / (widest - gap_left), _MOST_OVERSHOOT)
        distance = self._search_line(margins, closing, overshoot * progress) or 0
        path.append(closing * (1 + min(distance, _MOST_OVERSHOOT)))
        gaps.append(gap_left - overshoot * (widest - gap_left))
        return Knots(np.stack(path) / self._divisors, np.array(gaps), _compute_gap_weights(np.stack(path)))


def _compute_gap_weights(multipliers: np.ndarray) -> np.ndarray:
    """Return the gap's weight at each knot of a path.

    With both objectives scaled to their ranges, the ratio of their weights is proportional to the path's length so far.
    If the cost grows as that length's square, the gap closes at a ratio of 2, which is a weight of 2/3. The stretch
    past the closing takes the weights from there to 1.
    """
    lengths = np.abs(np.diff(multipliers[:-1], axis=0, prepend=0)).sum(axis=(1, 2)).cumsum()
    ratios = 2 * lengths / (lengths[-1] or 1)
    return np.append(ratios / (1 + ratios), 1)
