"""Applies a recipe's scalarizer, whose formula is in `pareto.scalarization`, and draws where it puts a solution."""

import torch
from torch import Tensor

from gmooar.pareto.normalizer import Normalizer
from gmooar.pareto.scalarization import smooth_tchebycheff, weighted_sum
from gmooar.schema.results import Rays
from gmooar.schema.strategies import Scalarizer, WeightedSum


def scalarize(scalarizer: Scalarizer, points: Tensor, weights: Tensor, progress: float) -> Tensor:
    """Combine each vector's losses into one, shape (vectors,).

    Args:
        scalarizer: The formula and its parameters.
        points: Normalized losses, shape (vectors, objectives).
        weights: The objectives' weights, of the same shape.
        progress: The share of the run that has passed.
    """
    if isinstance(scalarizer, WeightedSum):
        return weighted_sum(points, weights)
    weights = weights * max(points.shape[1] / scalarizer.objectives_at_full_weight, 1)
    smoothing = scalarizer.smoothing * scalarizer.smoothing_decay**progress
    return smooth_tchebycheff(points, weights, smoothing, scalarizer.utopia, scalarizer.augmentation)


def compute_rays(scalarizer: Scalarizer, weights: Tensor, normalizer: Normalizer) -> Rays:
    """Compute the rays on which Tchebycheff's solutions lie, or a weighted sum's arrows, in the objectives' units.

    Args:
        scalarizer: The formula and its parameters.
        weights: The objectives' weights, shape (vectors, objectives).
        normalizer: Holds the objectives' ideals and ranges.
    """
    scale = normalizer.range
    if isinstance(scalarizer, WeightedSum):
        return Rays(origin=None, directions=(-weights * scale).tolist())
    directions = 1 / weights.clamp(min=1e-3)
    directions = scale * directions / directions.norm(dim=1, keepdim=True)
    return Rays(origin=(normalizer.ideal - scalarizer.utopia * scale).tolist(), directions=directions.tolist())


def compute_rays_in_units(weights: Tensor, ranges: Tensor, units: Tensor) -> Rays:
    """Compute the arrows of a weighted sum that divides each objective by something other than its range.

    Args:
        weights: The objectives' weights, shape (vectors, objectives).
        ranges: Each objective's range, by which the arrows are scaled for drawing.
        units: What the sum divides each objective by. Where it is 0, the range is used.
    """
    pulls = weights * torch.where(units > 0, ranges / units, 1)
    return Rays(origin=None, directions=(-pulls / pulls.sum(dim=1, keepdim=True) * ranges).tolist())
