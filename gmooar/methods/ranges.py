"""Estimates each objective's range during training, so that losses of any scale come to about [0, 1]."""

import torch
from torch import Tensor

from gmooar.pareto.normalizer import Normalizer
from gmooar.schema.strategies import PerObjective, RunningRanges


def build_normalizer(per_objective: PerObjective, device: torch.device) -> Normalizer:
    """Builds a normalizer that has seen no losses yet."""
    return Normalizer(per_objective.smallest_range, per_objective.ideal_is_zero).to(device)


def update_running_ranges(
    normalizer: Normalizer, settings: RunningRanges, losses: Tensor, step: int, steps: int
) -> None:
    """Shows the normalizer a step's training losses, shape (vectors, objectives), until its estimates freeze."""
    if step / steps < settings.until:
        normalizer.observe(losses, weight=max(settings.least_weight, 1 / (step + 1)))
