"""The slider on tensors: from positions to levels and loss weights. `schema.loss_weights` explains the map."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gmooar.schema.loss_weights import Range, WeightRanges

_FIRST_RANGE = (math.exp(-3), math.exp(3))


def take_columns(values: Tensor, columns: Sequence[int]) -> Tensor:
    """Return `values[..., columns]`. Indexing by a list would copy it to a GPU, and wait for that."""
    return torch.stack([values[..., column] for column in columns], dim=-1)


class Slider(nn.Module):
    """The ranges of the loss weights. They are part of the `state_dict`, since training may move them.

    They are no buffer, so they keep their precision and stay on the CPU when the network is cast or moved.

    Args:
        given: Each objective's range, or None for one that training finds. If none is given, the first objective's
            weight is fixed at 1.
        has_weights: False if training does not minimize a weighted sum. The levels then only steer the network.

    Attributes:
        ranges: Each objective's present range.
        fixed: The indices of the objectives whose weight is fixed.
        varying: The indices of the others, each of which has a level.
        searched: The indices of those whose range training finds.
    """

    def __init__(self, given: Sequence[Range | None], has_weights: bool = True) -> None:
        super().__init__()
        given = list(given) if any(given) else [(1.0, 1.0), *given[1:]]
        self.has_weights = has_weights
        self.ranges = [each or _FIRST_RANGE for each in given]
        self.searched = [index for index, each in enumerate(given) if each is None]
        described = self.describe()
        self.fixed, self.varying = described.fixed, described.varying

    def describe(self) -> WeightRanges:
        """Return the present ranges as a record."""
        return WeightRanges(ranges=self.ranges)

    def compute_levels(self, positions: Tensor) -> Tensor:
        """Map `positions` of shape (..., objectives) to levels from 0 to 1, of shape (..., varying objectives)."""
        if positions.shape[-1] == 2:
            return positions.narrow(-1, self.varying[0], len(self.varying))
        shares = take_columns(positions, self.varying)
        least = shares.amin(dim=-1, keepdim=True)
        if self.fixed:
            anchor = take_columns(positions, self.fixed).mean(dim=-1, keepdim=True)
        else:
            anchor = (least + shares.amax(dim=-1, keepdim=True)) / 2
        radius = 1 - len(self.ranges) * torch.minimum(anchor, least)
        longest = (shares - anchor).abs().amax(dim=-1, keepdim=True).clamp(min=1e-6)
        return ((1 + radius * (shares - anchor) / longest) / 2).clamp(0, 1)

    def compute_weights(self, positions: Tensor) -> Tensor:
        """Return the loss weights at `positions` of shape (..., objectives), in that shape, in float64 on the CPU."""
        return self.weigh_levels(self.compute_levels(positions.cpu().double()))

    def weigh_levels(self, levels: Tensor) -> Tensor:
        """Return the loss weights at float64 `levels` of shape (..., varying objectives), shape (..., objectives)."""
        low, high = torch.tensor(self.ranges, dtype=torch.float64).unbind(1)
        exponents = levels.new_zeros(*levels.shape[:-1], len(low))
        exponents[..., self.varying] = levels
        return low * (high / low) ** exponents

    def get_extra_state(self) -> Tensor:
        """Return the ranges for the `state_dict`, shape (objectives, 2)."""
        return torch.tensor(self.ranges, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        """Take the ranges from a `state_dict`'s `state`.

        Raises:
            RuntimeError: If other weights are fixed there, or a range that was given differs.
        """
        ranges = [(low, high) for low, high in state.tolist()]
        given = [index for index in range(len(self.ranges)) if index not in self.searched]
        matches = len(ranges) == len(self.ranges) and WeightRanges(ranges=ranges).fixed == self.fixed
        if not matches or any(ranges[index] != self.ranges[index] for index in given):
            raise RuntimeError(f"The state_dict was trained with other loss weights: {ranges}")
        self.ranges = ranges


def get_slider(conditioner: nn.Module) -> Slider | None:
    """Return the slider of `conditioner`, or None if its positions do not stand for loss weights."""
    slider = getattr(conditioner, "slider", None)
    return slider if isinstance(slider, Slider) and slider.has_weights else None


def list_loss_weights(conditioner: nn.Module, positions: list[list[float]]) -> list[list[float]] | None:
    """Return the present loss weights of `conditioner` at each of `positions`, or None if it has no such weights."""
    slider = get_slider(conditioner)
    if slider is None:
        return None
    ranges = slider.describe()
    return [ranges.to_weights(position) for position in positions]


def interpolate_knots(levels: Tensor, knots: int) -> Tensor:
    """Compute the coefficients that interpolate linearly between evenly spaced knots, for each level on its own.

    Args:
        levels: From 0 to 1, shape (..., levels).
        knots: The number of knots, of which the first is at 0 and the last at 1.

    Returns:
        Shape (..., levels * knots). Each level's coefficients sum to 1.
    """
    places = torch.arange(knots, device=levels.device, dtype=levels.dtype)
    return (1 - (levels[..., None] * (knots - 1) - places).abs()).clamp(min=0).flatten(-2)


def compute_spline_basis(levels: Tensor, knots: int) -> Tensor:
    """Compute the coefficients of a uniform quadratic B-spline, for each level on its own.

    Args:
        levels: From 0 to 1, shape (..., levels).
        knots: The number of control points, at least 3. Each end is the mean of the two outermost.

    Returns:
        Shape (..., levels * knots). Each level's coefficients sum to 1, and at most three are not 0.
    """
    places = torch.arange(knots, device=levels.device, dtype=levels.dtype)
    distances = (levels[..., None] * (knots - 2) + 0.5 - places).abs()
    wide, narrow = (1.5 - distances).clamp(min=0), (0.5 - distances).clamp(min=0)
    return ((wide * wide - 3 * narrow * narrow) / 2).flatten(-2)
