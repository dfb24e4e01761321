"""Estimates each objective's range during training, so that losses of any scale come to about [0, 1]."""

import torch
from torch import Tensor

from gmooar.pareto.normalizer import Normalizer
from gmooar.schema.strategies import PerObjective, RunningRanges


def build_normalizer(per_objective: PerObjective, device: torch.device) -> Normalizer:
    """Build a normalizer on `device` that has seen no losses yet, from the `per_objective` settings."""
    return Normalizer(per_objective.smallest_range, per_objective.ideal_is_zero).to(device)


def update_running_ranges(
    normalizer: Normalizer, settings: RunningRanges, losses: Tensor, step: int, steps: int
) -> None:
    """Update a normalizer's estimates with one step's losses, unless the time to freeze them has come.

    Args:
        normalizer: The normalizer to change in place.
        settings: When the estimates freeze, and the least weight of a new observation.
        losses: The step's training losses, shape (vectors, objectives).
        step: The step's index.
        steps: The number of steps in the run.
    """
    if step / steps < settings.until:
        normalizer.observe(losses, weight=max(settings.least_weight, 1 / (step + 1)))
