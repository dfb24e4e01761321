"""Keeps a reward in tiny units from being lost when TRL standardises it."""

import torch
from torch import Tensor

_TRL_EPSILON = 1e-4
"""What TRL adds to a group's standard deviation before it divides by that."""
_SMALL_SPREAD = 0.01
_ROUNDING = 1e-6


class RewardScales:
    """The largest spread that each reward has shown within groups, and the weights that make up for a small one.

    It is the largest, and not the present one, since TRL's epsilon rightly silences a reward that has saturated.

    Args:
        rewards: The number of rewards.

    Attributes:
        spreads: The largest mean standard deviation within a batch's groups so far, shape (rewards,).
    """

    def __init__(self, rewards: int) -> None:
        self.spreads = torch.zeros(rewards, dtype=torch.float64)

    def observe(self, groups: Tensor) -> None:
        """Take in a batch's rewards, shape (`groups`, completions, rewards), which are NaN where there is none."""
        groups = groups.detach().cpu().double()
        deviations = groups - groups.nanmean(dim=1, keepdim=True)
        variances = deviations.square().nansum(dim=1) / ((~groups.isnan()).sum(dim=1) - 1)
        spreads = variances.where(variances > 0, torch.nan).sqrt().nanmean(dim=0)
        is_real = spreads > _ROUNDING * groups.nan_to_num(0).abs().amax(dim=(0, 1))
        self.spreads = self.spreads.maximum(spreads.where(is_real, 0))

    @property
    def factors(self) -> Tensor:
        """What each reward's weight is multiplied by, shape (rewards,). It is 1 for all but the tiny ones."""
        is_small = (self.spreads > 0) & (self.spreads < _SMALL_SPREAD)
        return torch.where(is_small, 1 + _TRL_EPSILON / self.spreads, 1).float()
