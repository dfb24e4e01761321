"""Puts objectives of any scale on one footing."""

import torch
from torch import Tensor, nn


class Normalizer(nn.Module):
    """Maps each objective's running best value to 0 and its running worst to 1."""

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
        return torch.maximum(self.nadir - self.ideal, self.smallest_range)

    def observe(self, losses: Tensor, weight: float) -> None:
        """Moves the estimates by `weight` towards the ends of `losses`, of shape (vectors, objectives)."""
        best, worst = losses.detach().aminmax(dim=0)
        self.ideal.lerp_(best * ~self.reaches_zero, weight)
        self.nadir.lerp_(worst, weight)

    def forward(self, losses: Tensor) -> Tensor:
        return (losses - self.ideal) / self.range
