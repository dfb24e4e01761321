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
"""A finite number that is larger than any group's figure, for masking."""


def _make_generator() -> np.random.Generator:
    return np.random.default_rng(0)  # the same question gets the same answer


def compute_rate_interval(hits: float, rows: float) -> Estimate | None:
    """Return the rate of `hits` in `rows` with Wilson's interval, or None if there are no rows.

    It stays wide for 12 of 12, where a bootstrap would claim certainty.
    """
    if rows == 0:
        return None
    rate, shrinkage = hits / rows, _Z**2 / rows
    centre = (rate + shrinkage / 2) / (1 + shrinkage)
    margin = math.sqrt(shrinkage * rate * (1 - rate) + shrinkage**2 / 4) / (1 + shrinkage)
    return Estimate(value=rate, low=max(centre - margin, 0), high=min(centre + margin, 1))


def compute_least_rate_interval(counts: LeastRate) -> Estimate:
    """Return the lowest rate in one model's `counts`, with its interval.

    The lowest of many rates is low by luck too, so the upper end allows for their number.
    """
    rates, rows = counts.rates, counts.rows
    lowest_hits = LeastRate(rates * rows, rows[0]).compute_bounds(0.025, upper=False)
    lowest_misses = LeastRate((1 - rates) * rows, rows[0]).compute_bounds(0.025 / rates.size, upper=False)
    assert lowest_hits is not None and lowest_misses is not None
    return Estimate(value=rates.min(), low=lowest_hits.min(), high=1 - lowest_misses.max())


def compute_accuracy_interval(accuracy: float, rows: float) -> Estimate:
    """Return an `accuracy` over so many `rows` with its bootstrap interval, which is drawn from a binomial."""
    drawn = max(round(rows), 1)
    low, high = np.quantile(_make_generator().binomial(drawn, accuracy, _RESAMPLES) / drawn, [0.025, 0.975])
    return Estimate(value=accuracy, low=low, high=high)


def compute_mean_interval(
    mean: float, influences: np.ndarray, lowest: float = -math.inf, highest: float = math.inf
) -> Estimate:
    """Return a mean with its bootstrap interval, or with the normal one if there are many rows.

    Args:
        mean: The observed mean.
        influences: How far each row would move the mean if it were the only row, shape (rows,).
        lowest: The least that the interval may reach.
        highest: The most that it may reach.
    """
    if len(influences) > _ROWS_RESAMPLED:
        offsets = np.array([-_Z, _Z]) * influences.std() / math.sqrt(len(influences))
    else:
        resampled_means = _make_generator().choice(influences, (_RESAMPLES, len(influences))).mean(axis=1)
        offsets = np.quantile(resampled_means, [0.025, 0.975]) - influences.mean()
    low, high = (mean + offsets).clip(lowest, highest)
    return Estimate(value=mean, low=low, high=high)


def take_square_root(mean: Estimate) -> Estimate:
    """Return the square root of a `mean` square, and of its interval's ends."""
    return Estimate(**{end: math.sqrt(max(value, 0)) for end, value in mean})


def compute_ratio_interval(ratio: float, counts: RateRatio) -> Estimate:
    """Return the lowest `ratio` in one model's `counts`, with its interval.

    The lowest of many ratios is low by chance, so at the upper end they share the risk.
    """
    low = counts.compute_limits(0.025, upper=False).min()
    high = counts.compute_limits(0.025 / counts.parts.size, upper=True).min()
    return Estimate(value=ratio, low=min(low, ratio), high=max(high, ratio))


def compute_widest_gap(rates: Tensor, known: Tensor) -> Tensor:
    """Return the largest difference between two groups' rates.

    Args:
        rates: Shape (..., groups, rates).
        known: Whether each rate has rows behind it, in a shape that broadcasts to the same. Others are ignored.
    """
    highest, lowest = rates.where(known, -FAR).amax(dim=-2), rates.where(known, FAR).amin(dim=-2)
    return (highest - lowest).amax(dim=-1).clamp(min=0)


def compute_gap_interval(rates: Tensor, rows: Tensor) -> Estimate:
    """Return the widest gap between groups, with its interval.

    It resamples within each group, and bounds the error in any two groups' difference. Percentiles of the resampled
    gap itself would never reach 0, even between groups that are treated alike.

    Args:
        rates: The observed rates, shape (groups, rates).
        rows: Each rate's effective sample size, in the same shape.
    """
    known, sizes = rows > 0, rows.round().clamp(min=1)
    gap = float(compute_widest_gap(rates, known))
    smoothed = (rates * sizes + 0.5) / (sizes + 1)  # so that a rate of 0 or 1 can vary too
    drawn = _make_generator().binomial((sizes * known).long().numpy(), smoothed.numpy(), (_RESAMPLES, *sizes.shape))
    margin = float(compute_widest_gap(torch.from_numpy(drawn) / sizes - smoothed, known).quantile(0.95))
    return Estimate(value=gap, low=max(gap - margin, 0), high=min(gap + margin, 1))


def compute_range_interval(estimates: Sequence[Estimate]) -> Estimate:
    """Return the highest of some independent `estimates` less the lowest, with its interval.

    The method is that of `compute_gap_interval`, with each estimate's error drawn from a normal distribution.
    """
    values, standard_errors = np.array([(each.value, (each.high - each.low) / (2 * _Z)) for each in estimates]).T
    errors = _make_generator().normal(0, standard_errors, (_RESAMPLES, len(standard_errors)))
    margin = np.quantile(np.ptp(errors, axis=1), 0.95)
    spread = np.ptp(values)
    return Estimate(value=spread, low=max(spread - margin, 0), high=spread + margin)
