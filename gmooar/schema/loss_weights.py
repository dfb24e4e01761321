"""Loss weights in a user's own units, and where they lie on the slider. This module imports no torch.

Each weight is fixed or has a range. A position on the slider, which is a point of the simplex, gives each range a
level from 0 to 1, and the weight is `low * (high / low) ** level`. The centre of the simplex is the middle of every
range, and its boundary is the boundary of the box of levels. So every combination of weights has a position.
"""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from gmooar import limits
from gmooar.errors import InputError
from gmooar.schema.base import Spec

Weight = float | tuple[float, float] | None
"""What a user may say of one loss: a fixed weight, a range, or nothing."""

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Range = tuple[_Positive, _Positive]
"""The lowest and the highest weight, which are equal for a fixed one."""

_ROUNDING = 1e-4  # of a range: a weight that was printed with few digits still counts as inside it


def read_weight(weight: Any, loc: tuple[str, ...]) -> Range | None:
    """Convert what a user gave as a `weight` to a range, or to None if they gave none.

    Raises:
        InputError: At `loc`, if it is not a positive number or an ascending pair of them.
    """
    if weight is None:
        return None
    ends = list(weight) if isinstance(weight, tuple | list) else [weight, weight]
    are_numbers = all(isinstance(end, numbers.Real) and not isinstance(end, bool) for end in ends)
    if len(ends) != 2 or not are_numbers or not 0 < ends[0] <= ends[1] < math.inf:
        rule = "a weight must be a number above 0, or a range (low, high) with 0 < low <= high"
        raise InputError(loc, f"{rule}, since ranges are covered in log space, but it is {weight!r}")
    return float(ends[0]), float(ends[1])


def read_weights(weights: Mapping[str, Any]) -> list[Range | None]:
    """Convert a user's `weights`, by objective name, to ranges. None stands for a range that training must find.

    Raises:
        InputError: If a weight is malformed, or all are fixed.
    """
    ranges = [read_weight(weight, ("objectives", name, "weight")) for name, weight in weights.items()]
    if ranges and all(each is not None and each[0] == each[1] for each in ranges):
        cause = "every weight is fixed, so there is no trade-off to cover"
        raise InputError("objectives", f"{cause}: give one a range such as (0.1, 10), or no weight")
    return ranges


class WeightRanges(Spec):
    """The range of each objective's weight, which turns a position on the slider into loss weights and back."""

    ranges: list[Range] = Field(min_length=2, max_length=limits.OBJECTIVES)
    """Each objective's lowest and highest weight."""

    @property
    def fixed(self) -> list[int]:
        """The indices of the objectives whose weight is fixed."""
        return [index for index, (low, high) in enumerate(self.ranges) if low == high]

    @property
    def varying(self) -> list[int]:
        """The indices of the objectives whose weight has a range."""
        return [index for index, (low, high) in enumerate(self.ranges) if low != high]

    def to_weights(self, preference: Sequence[float]) -> list[float]:
        """Return each objective's weight at `preference`, a position on the slider that sums to 1."""
        fixed, varying = self.fixed, self.varying
        shares = [preference[index] for index in varying]
        anchor = sum(preference[index] for index in fixed) / len(fixed) if fixed else (min(shares) + max(shares)) / 2
        radius = 1 - len(preference) * min(anchor, *shares)
        longest = max(abs(share - anchor) for share in shares) or 1
        weights = [low for low, _ in self.ranges]
        for index, share in zip(varying, shares, strict=True):
            level = min(max((1 + radius * (share - anchor) / longest) / 2, 0), 1)
            low, high = self.ranges[index]
            weights[index] = float(f"{low * (high / low) ** level:.12g}")
        return weights

    def to_preference(self, weights: Sequence[float]) -> list[float]:
        """Return the position of `weights`, of which only the ratios count, or the nearest if they are out of range."""
        levels = self._find_levels(weights)
        directions = [0.0] * len(self.ranges)
        for index, level in zip(self.varying, levels, strict=True):
            directions[index] = 2 * min(max(level, 0), 1) - 1
        count, radius = len(directions), max(map(abs, directions))
        mean = sum(directions) / count
        reach = (mean - min(directions)) or 1
        return [max((1 + radius * (direction - mean) / reach) / count, 0) for direction in directions]

    def covers(self, weights: Sequence[float]) -> bool:
        """Say whether some position on the slider has the ratios of `weights`."""
        scales = [weights[index] / self.ranges[index][0] for index in self.fixed]
        if min(weights) <= 0 or (scales and max(scales) > min(scales) * (1 + _ROUNDING)):
            return False
        return all(-_ROUNDING <= level <= 1 + _ROUNDING for level in self._find_levels(weights))

    def _find_levels(self, weights: Sequence[float]) -> list[float]:
        """Return the ranges' levels after rescaling `weights` as the slider does. They may lie beyond 0 and 1."""
        logs = [
            math.log(max(weight, 1e-300)) - math.log(low) for weight, (low, _) in zip(weights, self.ranges, strict=True)
        ]
        spans = {index: math.log(self.ranges[index][1] / self.ranges[index][0]) for index in self.varying}

        def compute_levels(shift: float) -> list[float]:
            return [(logs[index] - shift) / span for index, span in spans.items()]

        if self.fixed:
            return compute_levels(sum(logs[index] for index in self.fixed) / len(self.fixed))
        # With no fixed weight, the slider's levels lie evenly about 1/2. Bisection finds the scale at which these do.
        below, above = min(logs) - max(spans.values()), max(logs)
        for _ in range(70):
            middle = (below + above) / 2
            levels = compute_levels(middle)
            if min(levels) + max(levels) > 1:
                below = middle
            else:
                above = middle
        return levels
