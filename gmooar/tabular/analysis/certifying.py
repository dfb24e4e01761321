"""Which models meet some limits in the population, with one risk for the whole search (Learn then Test).

Along a curve, each claim is tested from the end where it is safest, up to the first model that fails. A wrong model
passes only if the first wrong one on the way does, so the number of models costs nothing, and nor does that of claims.
The two directions share the risk. Where models have no order, each gets an equal share.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gmooar.tabular.analysis.bounds import Tally

_BACKWARD_WEIGHT = 1 / 9  # such claims, as that a gap has not reversed, seldom bind
_MOST_FACTOR = 1e4


class Claims(NamedTuple):
    """One limit. Its tally is of rows that had no say in the models, their order or `safest_last`."""

    tally: Tally
    limit: float
    upper: bool
    favoured_last: bool
    """Whether its objective has the most weight at the last model."""
    safest_last: np.ndarray
    """For each part."""


class Certificate(NamedTuple):
    passed: np.ndarray
    """For each model."""
    bounds: list[np.ndarray]
    """For each limit, each model's."""


def certified(limits: Sequence[Claims], risk: float, ordered: bool) -> Certificate:
    models = len(limits[0].tally.hits)
    weights = {
        last: max((1 if c.favoured_last == last else _BACKWARD_WEIGHT) * (c.safest_last == last).any() for c in limits)
        for last in (False, True)
    }
    passed, bounds = np.ones(models, bool), []
    for claims in limits:
        sign, worst = 1 if claims.upper else -1, np.full(models, -np.inf)
        for last in map(bool, np.unique(claims.safest_last)):
            share = weights[last] / sum(weights.values()) if ordered else 1 / models
            parts = claims.tally.bounds(risk * share, claims.upper)
            assert parts is not None
            own = (sign * parts[:, claims.safest_last == last]).max(axis=1)
            holds, way = own <= sign * claims.limit, -1 if last else 1
            passed &= np.logical_and.accumulate(holds[::way])[::way] if ordered else holds
            worst = np.maximum(worst, own)
        bounds.append(sign * worst)
    return Certificate(passed, bounds)


def factor_needed(limits: Sequence[Claims], risk: float, ordered: bool, eligible: np.ndarray) -> float | None:
    """How many times the rows an eligible model would need to pass, were its rates to stay as they are."""

    def enough(factor: float) -> bool:
        more = [claims._replace(tally=claims.tally.scaled(factor)) for claims in limits]
        return bool((certified(more, risk, ordered).passed & eligible).any())

    low, high = 1.0, _MOST_FACTOR
    if not enough(high):
        return None
    while high > 1.05 * low:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
