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
        even = math.degrees(math.acos(objectives**-0.5))
        if not self.min_angle - 1e-9 <= even <= self.max_angle + 1e-9:
            below, above = math.floor(even * 10 + 1e-6) / 10, math.ceil(even * 10 - 1e-6) / 10
            raise InputError(
                ("method", "region"),
                f"it is empty. With {objectives} objectives, min_angle must be at most {below:g} and max_angle at "
                f"least {above:g}, such as {max(round(even) - 15, 0)} and {min(round(even) + 10, 90)}",
            )

    def contains(self, vector: Sequence[float]) -> bool:
        (low, high), length = self.box, math.hypot(*vector)
        return low - 1e-12 <= min(vector) / length and max(vector) / length <= high + 1e-12

    def boundary(self, objectives: int) -> Matrix:
        """Vectors that mark it out: along it for two objectives, around it for three, else to and from each corner."""
        if objectives == 2:
            least = self._edge([1.0, -1.0])[1]
            return [[1 - w, w] for w in (least + (1 - 2 * least) * step / 8 for step in range(9))]
        if objectives == 3:
            turns = [2 * math.pi * step / _BOUNDARY_POINTS for step in range(_BOUNDARY_POINTS + 1)]
            return [self._edge([math.cos(turn - 2 * math.pi * k / 3) for k in range(3)]) for turn in turns]
        towards = [[(k == corner) - 1 / objectives for k in range(objectives)] for corner in range(objectives)]
        return [self._edge([sign * value for value in direction]) for sign in (1, -1) for direction in towards]

    def _edge(self, direction: list[float]) -> list[float]:
        """The last vector inside, on the way from the even vector along `direction`, which sums to 0."""
        even = 1 / len(direction)
        inside, outside = 0.0, even / -min(direction)
        for _ in range(40):
            middle = (inside + outside) / 2
            if self.contains([even + middle * step for step in direction]):
                inside = middle
            else:
                outside = middle
        return [even + inside * step for step in direction]
