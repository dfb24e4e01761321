"""Applies a recipe's scalarizer, whose formula is in `pareto.scalarization`, and draws where it puts a solution."""

import torch
from torch import Tensor

from gmooar.pareto.normalizer import Normalizer
from gmooar.pareto.scalarization import smooth_tchebycheff, weighted_sum
from gmooar.schema.results import Rays
from gmooar.schema.strategies import Scalarizer, WeightedSum


def scalarize(scalarizer: Scalarizer, points: Tensor, weights: Tensor, progress: float) -> Tensor:
    """Makes one loss for each vector.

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
    """Computes, in the objectives' own units, the rays on which Tchebycheff's solutions lie, or a sum's arrows."""
    scale = normalizer.range
    if isinstance(scalarizer, WeightedSum):
        return Rays(origin=None, directions=(-weights * scale).tolist())
    directions = 1 / weights.clamp(min=1e-3)
    directions = scale * directions / directions.norm(dim=1, keepdim=True)
    return Rays(origin=(normalizer.ideal - scalarizer.utopia * scale).tolist(), directions=directions.tolist())


def compute_rays_in_units(weights: Tensor, ranges: Tensor, units: Tensor) -> Rays:
    """Computes the arrows of a weighted sum that divides each objective by its entry of `units`, not of `ranges`."""
    pulls = weights * torch.where(units > 0, ranges / units, 1)
    return Rays(origin=None, directions=(-pulls / pulls.sum(dim=1, keepdim=True) * ranges).tolist())
