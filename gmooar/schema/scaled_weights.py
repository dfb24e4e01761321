"""Loss weights that follow the preference by a scale for each objective, and their estimate from a front."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field

_POWERS = (1.0, 0.7, 0.5, 0.35, 0.2, 0.1, 1.4, 2.0)
_SCALE_FACTORS = (4.0, 2.0, 1.4, 1.15)
_MOST_SCALES_TUNED = 6
_PROBES = 96


class ScaledWeights(BaseModel):
    """Loss weights in proportion to `scales * preference ** power`, which sum to 1.

    Those of the kind "exact" are the weights that training used. Those of the kind "estimated" were fitted to a front
    that was trained in another way. Where it is convex, a preference's solution has about the least weighted sum.
    """

    kind: Literal["exact", "estimated"] = Field(description="Whether training used these weights.")
    scales: list[Annotated[float, Field(ge=1e-100, le=1e100)]] = Field(description="One factor for each objective.")
    power: float = Field(1, ge=min(_POWERS), le=max(_POWERS), description="The exponent of the preference.")

    def to_weights(self, preference: Sequence[float]) -> list[float]:
        """Return the loss weights of a `preference`, in the objectives' order."""
        weights = [scale * max(share, 0) ** self.power for scale, share in zip(self.scales, preference, strict=True)]
        total = sum(weights) or 1
        return [weight / total for weight in weights]

    def to_preference(self, weights: Sequence[float]) -> list[float]:
        """Return the preference that has these loss `weights`, which may have any scale and are not all zero."""
        ratios = [weight / scale for weight, scale in zip(weights, self.scales, strict=True)]
        shares = [(ratio / max(ratios)) ** (1 / self.power) for ratio in ratios]
        return [share / sum(shares) for share in shares]


def estimate_weights(
    preferences: Sequence[Sequence[float]], objectives: Sequence[Sequence[float]], count: int
) -> ScaledWeights:
    """Fit the map under which loss weights lead to the stored point with the least weighted sum.

    Args:
        preferences: The stored points' preferences, shape (points, objectives).
        objectives: Their objective values, in the same shape. Points that are not finite are ignored.
        count: The number of objectives.
    """
    shares, values = (np.array(rows, dtype=float).reshape(-1, count) for rows in (preferences, objectives))
    finite = np.isfinite(shares).all(axis=1) & np.isfinite(values).all(axis=1)
    shares, values = shares[finite], values[finite]
    if len(values) < 2:
        return ScaledWeights(kind="estimated", scales=[1.0] * count)
    ranges = np.ptp(values, axis=0)
    ranges = np.where(ranges > 0, ranges, 1).clip(1e-50, 1e50)

    # Random weights on the objectives scaled to their ranges, and what each point loses to the best under each.
    probes = np.random.default_rng(0).dirichlet([2] * count, _PROBES)
    sums = probes @ (values / ranges).T
    regrets = sums - sums.min(axis=1, keepdims=True)

    def measure_regret(scales: np.ndarray, power: float) -> float:
        asked = (probes / scales) ** (1 / power)
        asked /= asked.sum(axis=1, keepdims=True)
        nearest = ((shares**2).sum(axis=1) - 2 * asked @ shares.T).argmin(axis=1)
        return round(float(regrets[np.arange(_PROBES), nearest].mean()), 9)

    scales, power = np.ones(count), 1.0
    for factor in _SCALE_FACTORS:
        power = _POWERS[int(np.argmin([measure_regret(scales, each) for each in _POWERS]))]
        for index in range(count if count <= _MOST_SCALES_TUNED else 0):
            candidates = [scales * np.where(np.arange(count) == index, step, 1) for step in (1, factor, 1 / factor)]
            scales = candidates[int(np.argmin([measure_regret(each, power) for each in candidates]))]
    in_own_units = scales / ranges
    shares_of_one = (in_own_units / math.fsum(in_own_units)).clip(1e-100)
    return ScaledWeights(kind="estimated", scales=shares_of_one.tolist(), power=power)
