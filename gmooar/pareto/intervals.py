"""95% intervals. They cover the luck of which rows were held out, not that of training."""

import math

import numpy as np
import torch
from torch import Tensor

from gmooar.spec.evidence import Estimate

_RESAMPLES = 1_000
_ROWS_RESAMPLED = 2_000
_Z = 1.959964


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


def accuracy_interval(accuracy: float, rows: int) -> Estimate:
    """Resampling rows that are each right or wrong is drawing from a binomial."""
    low, high = np.quantile(_random().binomial(rows, accuracy, _RESAMPLES) / rows, [0.025, 0.975])
    return Estimate(value=accuracy, low=low, high=high)


def rmse_interval(squared_errors: Tensor) -> Estimate:
    """A large split is resampled in part, and the scatter scaled down to that of the whole."""
    errors = squared_errors.numpy()
    drawn = min(len(errors), _ROWS_RESAMPLED)
    scatter = _random().choice(errors, (_RESAMPLES, drawn)).mean(axis=1) - errors.mean()
    ends = errors.mean() + np.quantile(scatter, [0.025, 0.975]) * math.sqrt(drawn / len(errors))
    low, high = np.sqrt(ends.clip(min=0))
    return Estimate(value=math.sqrt(errors.mean()), low=low, high=high)


def widest_gap(rates: Tensor, known: Tensor) -> Tensor:
    """The largest difference between two groups' known rates. Both have shape (..., groups, rates)."""
    highest, lowest = rates.where(known, -2).amax(dim=-2), rates.where(known, 2).amin(dim=-2)
    return (highest - lowest).amax(dim=-1).clamp(min=0)


def gap_interval(selected: Tensor, sizes: Tensor) -> Estimate:
    """Resamples within each group, and bounds how far any two groups' difference strays.

    Percentiles of the resampled gap itself would never reach 0, even between groups that are treated alike.
    `selected` and `sizes` are counts of shape (groups, rates).
    """
    known, divisors = sizes > 0, sizes.clamp(min=1)
    gap = float(widest_gap(selected / divisors, known))
    smoothed = (selected + 0.5) / (sizes + 1)  # so that a rate of 0 or 1 can stray too
    drawn = _random().binomial(sizes.long().numpy(), smoothed.numpy(), (_RESAMPLES, *sizes.shape))
    reach = float(widest_gap(torch.from_numpy(drawn) / divisors - smoothed, known).quantile(0.95))
    return Estimate(value=gap, low=max(gap - reach, 0), high=min(gap + reach, 1))
