"""Means over held-out rows, with 95% intervals. They cover the luck of which rows were held out, not of training."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_UPPER_QUANTILE = 0.975


class Mean(NamedTuple):
    """Each solution's mean of one measure.

    Attributes:
        value: The means, shape (solutions,).
        interval: The low and the high end of each, shape (solutions, 2). They are NaN with fewer than two groups.
    """

    value: Tensor
    interval: Tensor


class _Spread(NamedTuple):
    mean: Tensor
    variance: Tensor
    groups: int
    quantile: float


def _measure_spread(values: Tensor, counts: Tensor | None, groups: Tensor | None) -> _Spread:
    """Return the mean, its variance by the delta method over whole groups, and Student's quantile for so many."""
    from scipy.special import stdtrit

    values = values.detach().double().cpu()
    counts = torch.ones_like(values) if counts is None else counts.double().cpu().expand_as(values)
    if groups is not None:
        labels, numbers = groups.cpu().unique(return_inverse=True)
        empty = values.new_zeros(len(values), len(labels))
        values, counts = empty.index_add(1, numbers, values), empty.index_add(1, numbers, counts)
    total, size = counts.sum(dim=1), int((counts > 0).any(dim=0).sum())
    mean = values.sum(dim=1) / total
    if size < 2:
        return _Spread(mean, torch.full_like(mean, math.nan), size, math.nan)
    residuals = values - mean[:, None] * counts
    variance = residuals.square().sum(dim=1) / total.square() * size / (size - 1)
    return _Spread(mean, variance, size, float(stdtrit(size - 1, _UPPER_QUANTILE)))


def estimate_mean(
    values: Tensor, counts: Tensor | None = None, groups: Tensor | None = None, lowest: float = -math.inf
) -> Mean:
    """Estimate a mean from each row's value, with Student's interval.

    Args:
        values: Each solution's value on each row, shape (solutions, rows). With `counts`, a sum over the row's items.
        counts: How many items each row has, such as tokens, shape (rows,) or as `values`. The mean is then over items.
            A row with the count 0 must have the value 0, and is left out.
        groups: A number for each row, which rows that are not independent share, such as one prompt's answers.
        lowest: The least that the interval may reach.

    Returns:
        The means and their intervals, in float64 on the CPU.
    """
    mean, variance, _, quantile = _measure_spread(values, counts, groups)
    margin = quantile * variance.sqrt()
    return Mean(mean, torch.stack([(mean - margin).clamp(min=lowest).minimum(mean), mean + margin], dim=1))


def estimate_rate(hits: Tensor, counts: Tensor | None = None, groups: Tensor | None = None) -> Mean:
    """Estimate a share between 0 and 1, with Wilson's interval at the effective number of rows.

    It stays wide for 12 hits of 12, where Student's interval would claim certainty.

    Args:
        hits: Each solution's hits on each row, shape (solutions, rows).
        counts: How many hits each row could have, shape (rows,) or as `hits`. The default is 1.
        groups: As for `estimate_mean`.

    Returns:
        The shares and their intervals, in float64 on the CPU.
    """
    rate, variance, size, quantile = _measure_spread(hits, counts, groups)
    binomial = rate * (1 - rate)
    shrinkage = quantile**2 * torch.where(binomial > 0, variance / binomial, 1 / max(size, 1))
    centre = (rate + shrinkage / 2) / (1 + shrinkage)
    margin = (shrinkage * binomial + shrinkage.square() / 4).sqrt() / (1 + shrinkage)
    return Mean(rate, torch.stack([centre - margin, centre + margin], dim=1).clamp(0, 1))
