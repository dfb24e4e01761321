"""95% intervals. They cover the luck of which rows were held out, not that of training."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gmooar.tabular.analysis.bounds import LeastRate, RateRatio
from gmooar.tabular.results.evidence import Estimate

_RESAMPLES = 1_000
_ROWS_RESAMPLED = 2_000
_Z = 1.959964
FAR = 1e30
"""Beyond any group's figure."""


def _random() -> np.random.Generator:
    return np.random.default_rng(0)  # the same question gets the same answer


def rate_interval(hits: float, rows: float) -> Estimate | None:
    """Wilson's interval, which stays wide for 12 of 12, where a bootstrap would claim certainty."""
    if rows == 0:
        return None
    rate, shrinkage = hits / rows, _Z**2 / rows
    centre = (rate + shrinkage / 2) / (1 + shrinkage)
    reach = math.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4) / (1 + shrinkage)
    return Estimate(value=rate, low=max(centre - reach, 0), high=min(centre + reach, 1))


def least_rate_interval(tally: LeastRate) -> Estimate:
    """Of one model. The lowest of many rates is low by luck too, so the upper end allows for their number."""
    rates, rows = tally.rates, tally.rows
    hits, misses = (LeastRate(each * rows, rows[0]) for each in (rates, 1 - rates))
    low, missed = hits.bounds(0.025, upper=False), misses.bounds(0.025 / rates.size, upper=False)
    assert low is not None and missed is not None
    return Estimate(value=rates.min(), low=low.min(), high=1 - missed.max())


def accuracy_interval(accuracy: float, rows: float) -> Estimate:
    """Resampling rows that are each right or wrong is drawing from a binomial."""
    drawn = max(round(rows), 1)
    low, high = np.quantile(_random().binomial(drawn, accuracy, _RESAMPLES) / drawn, [0.025, 0.975])
    return Estimate(value=accuracy, low=low, high=high)


def mean_interval(mean: float, pulls: np.ndarray, lowest: float = -math.inf, highest: float = math.inf) -> Estimate:
    """`pulls` are how far each row draws the mean, were it the only row. The mean of many is as good as normal."""
    if len(pulls) > _ROWS_RESAMPLED:
        reach = np.array([-_Z, _Z]) * pulls.std() / math.sqrt(len(pulls))
    else:
        reach = (
            np.quantile(_random().choice(pulls, (_RESAMPLES, len(pulls))).mean(axis=1), [0.025, 0.975]) - pulls.mean()
        )
    low, high = (mean + reach).clip(lowest, highest)
    return Estimate(value=mean, low=low, high=high)


def root_of(mean: Estimate) -> Estimate:
    return Estimate(**{end: math.sqrt(max(value, 0)) for end, value in mean})


def ratio_interval(ratio: float, tally: RateRatio) -> Estimate:
    """The lowest of many ratios is low by chance, so at its upper end they share the risk."""
    low, high = tally.ends(0.025, upper=False).min(), tally.ends(0.025 / tally.parts.size, upper=True).min()
    return Estimate(value=ratio, low=min(low, ratio), high=max(high, ratio))


def widest_gap(rates: Tensor, known: Tensor) -> Tensor:
    """The largest difference between two groups' known rates. Both have shape (..., groups, rates)."""
    highest, lowest = rates.where(known, -FAR).amax(dim=-2), rates.where(known, FAR).amin(dim=-2)
    return (highest - lowest).amax(dim=-1).clamp(min=0)


def gap_interval(rates: Tensor, rows: Tensor) -> Estimate:
    """Resamples within each group, and bounds how far any two groups' difference strays.

    Percentiles of the resampled gap itself would never reach 0, even between groups that are treated alike.
    Both arguments have shape (groups, rates).
    """
    known, sizes = rows > 0, rows.round().clamp(min=1)
    gap = float(widest_gap(rates, known))
    smoothed = (rates * sizes + 0.5) / (sizes + 1)  # so that a rate of 0 or 1 can stray too
    drawn = _random().binomial((sizes * known).long().numpy(), smoothed.numpy(), (_RESAMPLES, *sizes.shape))
    reach = float(widest_gap(torch.from_numpy(drawn) / sizes - smoothed, known).quantile(0.95))
    return Estimate(value=gap, low=max(gap - reach, 0), high=min(gap + reach, 1))


def range_interval(estimates: Sequence[Estimate]) -> Estimate:
    """Likewise for the highest of some independent means less the lowest, each drawn from a normal distribution."""
    values, errors = np.array([(each.value, (each.high - each.low) / (2 * _Z)) for each in estimates]).T
    reach = np.quantile(np.ptp(_random().normal(0, errors, (_RESAMPLES, len(errors))), axis=1), 0.95)
    return Estimate(value=np.ptp(values), low=max(np.ptp(values) - reach, 0), high=np.ptp(values) + reach)
