"""Interpolation between knots that are scattered in any number of dimensions."""

import copy
import functools
import itertools
import math

import torch
from torch import Tensor

_FEWEST_LEVELS = 3
_DIAGONAL_KNOTS = 9
_SOBOL_STRETCH = 1.3  # which puts some of the points on the cube's faces, where many preferences lie
_CANDIDATE_STRETCH = 1.15
_REFITS = 8
_KNOT_REACH = 0.2  # how far a new knot is taken to lessen the error, until the spline is fitted again
_LEAST_KNOT_DISTANCE = 0.01


class Knots:
    """A polyharmonic spline: its basis is a power of the distance to each knot, and a linear term.

    It computes in float64: on the values' device, or on the CPU if that is Apple's GPU, which has no float64.

    Args:
        points: Distinct places, shape (knots, dimensions).

    Attributes:
        power: 1 on a line, which makes the spline piecewise linear. Elsewhere knots lie further apart, and it is 3.
    """

    def __init__(self, points: Tensor) -> None:
        self.points, self.power = points.double(), 1 if points.shape[1] == 1 else 3
        basis = self.compute_basis(self.points)
        count, terms = basis.shape
        system = basis.new_zeros(terms, terms)
        system[:count], system[count:, :count] = basis, basis[:, count:].T
        # With too few knots to fix the linear term, this picks the flattest one.
        system[count:, count:] = -1e-12 * torch.eye(terms - count, dtype=torch.float64)
        self._inverse = torch.linalg.inv(system)[:, :count]
        self._copies: dict[torch.device, Knots] = {self.points.device: self}

    def __deepcopy__(self, memo: object) -> "Knots":
        return self  # it never changes

    def _copy_to(self, device: torch.device) -> "Knots":
        """Return the spline on `device`. The copy is kept, since making it waits for a GPU."""
        if device not in self._copies:
            moved = copy.copy(self)
            with torch.inference_mode(False):  # training may use the copy later
                moved.points, moved._inverse = self.points.to(device), self._inverse.to(device)
            self._copies[device] = moved
        return self._copies[device]

    def compute_basis(self, places: Tensor) -> Tensor:
        """Return the powers of the distances from `places` to each knot, their coordinates and 1: (places, terms)."""
        distances = torch.cdist(places, self.points, compute_mode="donot_use_mm_for_euclid_dist")
        return torch.cat([distances**self.power, places, places.new_ones(len(places), 1)], dim=1)

    def compute_coefficients(self, values: Tensor) -> Tensor:
        """Return the basis's coefficients, shape (terms, columns), for `values` of shape (knots, ...)."""
        return self._inverse @ values.reshape(len(values), -1).to(self.points.device).double()

    def interpolate(self, values: Tensor, places: Tensor) -> Tensor:
        """Interpolate between the knots. At the first knot, the result is exactly its value.

        Args:
            values: The value at each knot, shape (knots, ...).
            places: Shape (places, dimensions). The result is differentiable in them.

        Returns:
            Shape (places, ...), with the device and dtype of `values`.
        """
        device = torch.device("cpu") if values.is_mps else values.device
        spline = self._copy_to(device)
        basis = spline.compute_basis(places.to(device).double()) - spline.compute_basis(spline.points[:1])
        changes = basis @ spline.compute_coefficients(values)
        return values[0] + changes.view(len(places), *values.shape[1:]).to(values.dtype).to(values.device)


@functools.lru_cache(maxsize=8)
def place_knots(dimensions: int, most: int) -> Knots:
    """Spread knots over the unit cube, with the first at the origin. Saved models depend on where they lie.

    Args:
        dimensions: The cube's dimensions.
        most: About how many knots there may be. They form a grid if that has three levels, and else a Sobol sample
            together with the diagonal and the end of each axis.
    """
    levels = int(most ** (1 / dimensions) + 1e-9)
    if levels >= _FEWEST_LEVELS:
        axis = torch.linspace(0, 1, levels, dtype=torch.float64).tolist()
        return Knots(torch.tensor(list(itertools.product(axis, repeat=dimensions)), dtype=torch.float64))
    diagonal = torch.linspace(0, 1, _DIAGONAL_KNOTS, dtype=torch.float64)[:, None].expand(-1, dimensions)
    stretched = _sample_cube(dimensions, max(most - _DIAGONAL_KNOTS, 1), _SOBOL_STRETCH)
    return Knots(torch.cat([diagonal, torch.eye(dimensions, dtype=torch.float64), stretched]).unique(dim=0))


def _sample_cube(dimensions: int, count: int, stretch: float) -> Tensor:
    sobol = torch.quasirandom.SobolEngine(dimensions).draw(count, dtype=torch.float64)
    return (0.5 + stretch * (sobol - 0.5)).clamp(0, 1)


def list_candidates(knots: Knots, count: int) -> Tensor:
    """Return the points of some `knots`, followed by `count` more that are spread over the unit cube."""
    return torch.cat([knots.points, _sample_cube(knots.points.shape[1], count, _CANDIDATE_STRETCH)])


def choose_knots(candidates: Tensor, values: Tensor, tolerances: Tensor, kept: int, count: int) -> Tensor:
    """Choose knots for some functions, by adding them where the spline is furthest off.

    Args:
        candidates: Shape (candidates, dimensions).
        values: The functions' values there, shape (candidates, functions).
        tolerances: The unit of each value's error, in the same shape.
        kept: How many of the first candidates are knots in any case.
        count: How many knots to choose in all.

    Returns:
        Shape (count, dimensions), starting with those that are kept.
    """
    chosen = list(range(kept))
    is_near_knot = torch.cdist(candidates, candidates[:kept]).amin(dim=1) < _LEAST_KNOT_DISTANCE
    at_once = math.ceil((count - kept) / _REFITS)
    while len(chosen) < count:
        fitted = Knots(candidates[chosen]).interpolate(values[chosen], candidates)
        errors = ((fitted - values) / tolerances).abs().amax(dim=1)
        for _ in range(min(at_once, count - len(chosen))):
            chosen.append(int(errors.masked_fill(is_near_knot, -1).argmax()))
            distances = (candidates - candidates[chosen[-1]]).norm(dim=1)
            errors = errors * (distances / _KNOT_REACH).clamp(max=1)
            is_near_knot |= distances < _LEAST_KNOT_DISTANCE
    return candidates[chosen]
