"""Which models meet some limits in the population, when all of them shift one scorer.

Such models differ in few rows, so a rate's sampling error is nearly the same for all that come near a limit, and the
search among them costs little. But multipliers can bring every part of every limit to its edge at once. So a model
passes if the chances that each part is beyond its limit add up to no more than the risk. This is approximate.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from gmooar.tabular.analysis.bounds import RateCounts
from gmooar.tabular.analysis.certifying import Certificate

_SECOND_RISK_DIVISOR = 20
_BISECTIONS = 30


class CountedLimit(NamedTuple):
    """One limit on a metric.

    Attributes:
        counts: The metric's counts for each model.
        limit: The value that the metric must not pass.
        upper: Whether that is an upper limit.
    """

    counts: RateCounts
    limit: float
    upper: bool


class _Tails(NamedTuple):
    """A normal tail for each part of a metric, fitted through its bounds at two risks. Larger is worse.

    Attributes:
        centres: Each tail's mean, shape (models, parts).
        deviations: Its standard deviation.
    """

    centres: np.ndarray
    deviations: np.ndarray

    @classmethod
    def fit(cls, limit: CountedLimit, risk: float) -> Self:
        from scipy.special import ndtri

        risks = risk, risk / _SECOND_RISK_DIVISOR
        # Exact limits allow for the worst rounding of a count. Summed over parts, that would waste much of the risk.
        counts = replace(limit.counts, jeffreys=True)
        near, far = (counts.compute_bounds(each, limit.upper) for each in risks)
        assert near is not None and far is not None
        sign, (near_z, far_z) = 1 if limit.upper else -1, -ndtri(risks)
        deviations = (sign * (far - near) / (far_z - near_z)).clip(min=1e-12)
        return cls(sign * near - near_z * deviations, deviations)

    def sum_chances(self, values: np.ndarray) -> np.ndarray:
        """Add up the parts' chances of lying beyond each model's value, shape (models,)."""
        from scipy.special import ndtr

        return ndtr((self.centres - values[:, None]) / self.deviations).sum(axis=1)

    def find_bounds(self, risks: np.ndarray) -> np.ndarray:
        """Find, for each model, the value at which the chances add up to its risk."""
        from scipy.special import ndtri

        low = (self.centres - ndtri(risks)[:, None] * self.deviations).max(axis=1)
        high = (self.centres - ndtri(risks / self.centres.shape[1])[:, None] * self.deviations).max(axis=1)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            is_enough = self.sum_chances(middle) <= risks
            low, high = np.where(is_enough, low, middle), np.where(is_enough, middle, high)
        return high


def certify_jointly(limits: Sequence[CountedLimit], risk: float) -> Certificate:
    """Test which models meet all limits in the population.

    Args:
        limits: The limits, with their counts.
        risk: About the greatest chance that the model which is chosen has passed wrongly.

    Returns:
        The outcome. Where a model passes, each limit's bound has the risk that it needs and an even share of the rest.
    """
    models = len(limits[0].counts.hits)
    tails = [_Tails.fit(limit, risk) for limit in limits]
    signs = [1 if limit.upper else -1 for limit in limits]
    chances = [
        tail.sum_chances(np.full(models, sign * limit.limit))
        for tail, sign, limit in zip(tails, signs, limits, strict=True)
    ]
    spare = risk - np.sum(chances, axis=0)
    passed = spare >= 0
    bounds = []
    for tail, sign, chance, limit in zip(tails, signs, chances, limits, strict=True):
        shares = np.where(passed, chance + spare / len(limits), risk / len(limits)).clip(min=1e-300)
        bounds.append((sign * tail.find_bounds(shares)).clip(0, limit.counts.largest))
    return Certificate(passed, bounds)
