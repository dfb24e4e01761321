"""A region of interest (the paper's Eq. 5)."""

import math
from collections.abc import Sequence

from pydantic import Field

from gmooar.errors import InputError
from gmooar.schema.base import Spec
from gmooar.schema.results import Matrix

_BOUNDARY_POINTS = 36


class Region(Spec):
    """Keeps each reference vector's angle to every axis between two bounds, in degrees."""

    min_angle: float = Field(0, ge=0, le=90, description="No vector comes nearer to an axis than this, in degrees.")
    max_angle: float = Field(90, ge=0, le=90, description="No vector strays further from an axis than this.")

    @property
    def box(self) -> tuple[float, float]:
        """The bounds on each coordinate of a vector of length 1."""
        return math.sin(math.radians(90 - self.max_angle)), math.sin(math.radians(90 - self.min_angle))

    def check(self, objectives: int) -> None:
        """Raise InputError if the region is empty for this number of `objectives`."""
        even = math.degrees(math.acos(objectives**-0.5))  # the angle between the vector of equal weights and any axis
        if not self.min_angle - 1e-9 <= even <= self.max_angle + 1e-9:
            below, above = math.floor(even * 10 + 1e-6) / 10, math.ceil(even * 10 - 1e-6) / 10
            raise InputError(
                ("method", "region"),
                f"the region is empty. With {objectives} objectives, `min_angle` must be at most {below:g} and "
                f"`max_angle` at least {above:g}, such as {max(round(even) - 15, 0)} and {min(round(even) + 10, 90)}",
                code="empty_region",
                fields=["min_angle", "max_angle"],
            )

    def contains(self, vector: Sequence[float]) -> bool:
        """Say whether the direction of a non-zero `vector` lies in the region."""
        low, high = self.box
        length = math.hypot(*vector)
        return low - 1e-12 <= min(vector) / length and max(vector) / length <= high + 1e-12

    def compute_boundary(self, objectives: int) -> Matrix:
        """Compute vectors on the simplex that outline the region.

        Args:
            objectives: The number of objectives.

        Returns:
            For two objectives, points from one end of the region to the other. For three, a closed loop around it.
            For more, its furthest points towards and away from each corner of the simplex.
        """
        if objectives == 2:
            least = self._find_edge([1.0, -1.0])[1]
            weights = [least + (1 - 2 * least) * step / 8 for step in range(9)]
            return [[1 - weight, weight] for weight in weights]
        if objectives == 3:
            turns = [2 * math.pi * step / _BOUNDARY_POINTS for step in range(_BOUNDARY_POINTS + 1)]
            return [self._find_edge([math.cos(turn - 2 * math.pi * k / 3) for k in range(3)]) for turn in turns]
        towards = [[(k == corner) - 1 / objectives for k in range(objectives)] for corner in range(objectives)]
        return [self._find_edge([sign * value for value in direction]) for sign in (1, -1) for direction in towards]

    def _find_edge(self, direction: list[float]) -> list[float]:
        """Bisect for the last vector inside, going from the vector of equal weights in a `direction` that sums to 0."""
        even = 1 / len(direction)
        inside, outside = 0.0, even / -min(direction)
        for _ in range(40):
            middle = (inside + outside) / 2
            if self.contains([even + middle * step for step in direction]):
                inside = middle
            else:
                outside = middle
        return [even + inside * step for step in direction]
