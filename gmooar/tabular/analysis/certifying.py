"""Which models meet some limits in the population, with one risk for the whole search (Learn then Test).

Along a curve, each claim is tested from the end where it is safest, up to the first model that fails. A wrong model
passes only if the first wrong one on the way does, so the number of models costs nothing, and nor does that of claims.
The two directions share the risk. Where models have no order, each gets an equal share.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gmooar.tabular.analysis.bounds import RateCounts

# The risk's weight for claims that are safest at the end where their objective has the least weight. Such claims, as
# that a gap has not reversed, seldom bind.
_BACKWARD_WEIGHT = 1 / 9
_MOST_FACTOR = 1e4
_RISK_SHARE_FOR_ROWS = 1 / 4


class Claims(NamedTuple):
    """One limit on a metric, as a claim about each of the metric's parts.

    Attributes:
        counts: The metric's counts for each model, on rows that had no say in the models, their order or
            `safest_last`.
        limit: The value that the metric must not pass.
        upper: Whether that is an upper limit.
        favoured_last: Whether the metric's objective has the most weight at the last model.
        safest_last: Whether each part is safest at the last model, rather than the first.
    """

    counts: RateCounts
    limit: float
    upper: bool
    favoured_last: bool
    safest_last: np.ndarray


class Certificate(NamedTuple):
    """The outcome of testing some limits on some models.

    Attributes:
        passed: Whether each model is shown to meet all limits, shape (models,).
        limit_bounds: For each limit, each model's confidence bound on its metric, shape (models,).
    """

    passed: np.ndarray
    limit_bounds: list[np.ndarray]


def certify(limits: Sequence[Claims], risk: float, ordered: bool) -> Certificate:
    """Test which models meet all limits in the population.

    Args:
        limits: The limits, with their counts.
        risk: The greatest chance that any model passes wrongly.
        ordered: Whether the models lie in order along a curve.
    """
    models = len(limits[0].counts.hits)
    weights = {from_last: _weigh_direction(limits, from_last) for from_last in (False, True)}
    passed, bounds = np.ones(models, bool), []
    for claims in limits:
        sign = 1 if claims.upper else -1  # so that larger is always worse
        worst = np.full(models, -np.inf)
        for from_last in map(bool, np.unique(claims.safest_last)):
            share = weights[from_last] / sum(weights.values()) if ordered else 1 / models
            part_bounds = claims.counts.compute_bounds(risk * share, claims.upper)
            assert part_bounds is not None
            worst_part = (sign * part_bounds[:, claims.safest_last == from_last]).max(axis=1)
            holds = worst_part <= sign * claims.limit
            if ordered:  # every model after the first that fails is failed too
                step = -1 if from_last else 1
                holds = np.logical_and.accumulate(holds[::step])[::step]
            passed &= holds
            worst = np.maximum(worst, worst_part)
        bounds.append(sign * worst)
    return Certificate(passed, bounds)


def _weigh_direction(limits: Sequence[Claims], from_last: bool) -> float:
    """Return one direction's weight in sharing the risk, which is 0 if no claim is tested in it."""
    tested = [claims for claims in limits if (claims.safest_last == from_last).any()]
    if not tested:
        return 0
    return 1 if any(claims.favoured_last == from_last for claims in tested) else _BACKWARD_WEIGHT


def find_rows_factor(passes: Callable[[float, float], bool], risk: float) -> float | None:
    """Find how many times as many rows it would take for some model to pass.

    Rates that stayed as they are would pass with fewer. But the best of these rates is partly luck, and new rows bring
    new ones, so the test must pass at a quarter of the risk.

    Args:
        passes: Tells whether a model passes with some factor on the rows, and at some risk.
        risk: The greatest chance that any model passes wrongly.

    Returns:
        The factor to within 5%, or None if not even 10,000 times the rows would do.
    """
    low, high = 1.0, _MOST_FACTOR
    if not passes(high, risk * _RISK_SHARE_FOR_ROWS):
        return None
    while high > 1.05 * low:
        middle = (low * high) ** 0.5
        if passes(middle, risk * _RISK_SHARE_FOR_ROWS):
            high = middle
        else:
            low = middle
    return high
