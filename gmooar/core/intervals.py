"""Means over held-out rows, with 95% intervals. They cover the luck of which rows were held out, not of training."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gmooar.schema.results import IntervalBasis

_MAX_LOG = 80  # its exponential still fits in float32
_UPPER_QUANTILE = 0.975


class Mean(NamedTuple):
    """Each solution's mean of one measure.

    Attributes:
        value: The means, shape (solutions,).
        interval: The low and the high end of each, shape (solutions, 2). They are NaN with fewer than two groups.
        basis: How the intervals were computed.
    """

    value: Tensor
    interval: Tensor
    basis: IntervalBasis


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
    mean, variance, size, quantile = _measure_spread(values, counts, groups)
    margin = quantile * variance.sqrt()
    interval = torch.stack([(mean - margin).clamp(min=lowest).minimum(mean), mean + margin], dim=1)
    return Mean(mean, interval, IntervalBasis(method="student", groups=size))


def exponentiate(mean: Mean) -> Mean:
    """Turn a `mean` of logarithms, such as a token's loss, into a geometric mean, such as the perplexity."""
    value, interval = (part.clamp(max=_MAX_LOG).exp() for part in (mean.value, mean.interval))
    return Mean(value, interval, IntervalBasis(method="student-of-log", groups=mean.basis.groups))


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
    return Mean(rate, _compute_wilson_interval(rate, shrinkage), IntervalBasis(method="wilson", groups=size))


def _compute_wilson_interval(rate: Tensor, shrinkage: Tensor) -> Tensor:
    """Return the two ends, along a last axis, at which `(rate - end)^2 = shrinkage * end * (1 - end)`."""
    centre = (rate + shrinkage / 2) / (1 + shrinkage)
    margin = (shrinkage * rate * (1 - rate) + shrinkage.square() / 4).sqrt() / (1 + shrinkage)
    return torch.stack([centre - margin, centre + margin], dim=-1).clamp(0, 1)


def compute_bound(value: float, interval: tuple[float, float], basis: IntervalBasis, risk: float, upper: bool) -> float:
    """Compute a one-sided confidence bound from a stored 95% interval, as the rows themselves would give it.

    Args:
        value: The measured value.
        interval: The low and the high end of its 95% interval.
        basis: How that interval was computed.
        risk: The probability that the true value lies beyond the bound, above 0 and at most 0.5.
        upper: Whether the bound is an upper one.
    """
    from scipy.special import stdtrit

    stretch = float(stdtrit(basis.groups - 1, 1 - risk) / stdtrit(basis.groups - 1, _UPPER_QUANTILE))
    if basis.method == "wilson":
        end = max(interval, key=lambda each: each * (1 - each))  # an end at 0 or 1 says nothing of the shrinkage
        shrinkage = (value - end) ** 2 / (end * (1 - end))
        rate, stretched = torch.tensor([value, shrinkage * stretch**2], dtype=torch.float64)
        low, high = _compute_wilson_interval(rate, stretched).tolist()
        return float(high if upper else low)
    # Student's interval is symmetric, but its low end may have been cut off at the least possible value.
    margins = stretch if upper else -stretch
    if basis.method == "student-of-log":
        return math.exp(min(math.log(value) + margins * math.log(interval[1] / value), _MAX_LOG))
    return value + margins * (interval[1] - value)
