"""Normalizes objectives of any scale to a common range."""

import torch
from torch import Tensor, nn


class Normalizer(nn.Module):
    """A module that maps each objective's running best value to 0 and its running worst to 1.

    Args:
        smallest_range: For each objective, the least range to divide by.
        reaches_zero: For each objective, whether its best value is known to be 0 and need not be estimated.

    Attributes:
        ideal: The estimate of each objective's best value.
        nadir: The estimate of each objective's worst value.
    """

    ideal: Tensor
    nadir: Tensor
    smallest_range: Tensor
    reaches_zero: Tensor

    def __init__(self, smallest_range: list[float], reaches_zero: list[bool]) -> None:
        super().__init__()
        self.register_buffer("reaches_zero", torch.tensor(reaches_zero))
        self.register_buffer("smallest_range", torch.tensor(smallest_range))
        self.register_buffer("ideal", torch.zeros(len(smallest_range)))
        self.register_buffer("nadir", torch.ones(len(smallest_range)))

    @property
    def range(self) -> Tensor:
        """Each objective's nadir minus its ideal, or its smallest range if that is larger."""
        return torch.maximum(self.nadir - self.ideal, self.smallest_range)

    def observe(self, losses: Tensor, weight: float) -> None:
        """Move the estimates towards the best and the worst of some losses.

        Args:
            losses: The losses, shape (vectors, objectives).
            weight: The share of the way to move, from 0 to 1.
        """
        best, worst = losses.detach().aminmax(dim=0)
        self.ideal.lerp_(best * ~self.reaches_zero, weight)
        self.nadir.lerp_(worst, weight)

    def forward(self, losses: Tensor) -> Tensor:
        """Normalize `losses`, whose last axis holds the objectives."""
        return (losses - self.ideal) / self.range
