"""The low-rank update of one matrix, which every low-rank conditioner is made of."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MAX_WEIGHTS = 250_000_000


class LoraLayer(nn.Module):
    """Several LoRA updates of one matrix (Hu et al., 2022), mixed as `W + scaling * sum_i c_i B_i A_i`.

    The `B_i` lie side by side in `lora_B` and start at 0. The `A_i` are stacked in `lora_A`. The layer does not hold W.

    Args:
        weight: W, of which only the shape and dtype are read. Axes after the first count as its inputs.
        adapters: How many updates there are, and so how many coefficients `c_i`.
        rank: The rank of each update. It is capped at the matrix's smaller side.
        gain: Sets `scaling`, which is `gain / sqrt(rank)`.
    """

    def __init__(self, weight: Tensor, adapters: int, rank: int, gain: float) -> None:
        super().__init__()
        outputs, inputs = len(weight), weight[0].numel()
        dtype = torch.promote_types(weight.dtype, torch.float32)
        self.rank = min(rank, outputs, inputs)
        self.scaling = gain / self.rank**0.5
        self.lora_B = nn.Parameter(torch.zeros(outputs, adapters * self.rank, dtype=dtype))
        self.lora_A = nn.Parameter(torch.randn(adapters * self.rank, inputs, dtype=dtype) / inputs**0.5)

    def _repeat_for_ranks(self, coefficients: Tensor) -> Tensor:
        return coefficients[..., None].expand(*coefficients.shape, self.rank).flatten(-2).to(self.lora_B.dtype)

    def merge(self, weight: Tensor, coefficients: Tensor) -> Tensor:
        """Compute `weight` plus the updates, mixed by `coefficients` of shape (adapters,)."""
        mixed_b = self.lora_B * self._repeat_for_ranks(coefficients)
        if weight.ndim == 2 and weight.dtype == mixed_b.dtype:
            return torch.addmm(weight, mixed_b, self.lora_A, alpha=self.scaling)
        return torch.add(weight, (mixed_b @ self.lora_A).view(weight.shape), alpha=self.scaling).to(weight.dtype)

    def forward(self, inputs: Tensor, coefficients: Tensor) -> Tensor:
        """Compute what the updates add to a linear layer's output, without merging them.

        Args:
            inputs: The layer's inputs, shape (..., inputs).
            coefficients: Shape (..., adapters), which broadcasts against `inputs`, so each row may have its own.
        """
        hidden = inputs.to(self.lora_A.dtype) @ self.lora_A.T
        return self.scaling * (hidden * self._repeat_for_ranks(coefficients)) @ self.lora_B.T

    def extract_factors(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Return the B and A of one ordinary adapter, with a scaling of 1, that equals a mix of the updates.

        Args:
            coefficients: The mix, shape (adapters,). Updates whose coefficient is 0 are left out. If all are 0, the
                first is kept, with B at 0.
        """
        first = torch.arange(len(coefficients), device=coefficients.device) == 0
        kept = (coefficients > 0 if coefficients.any() else first).repeat_interleave(self.rank)
        mixed_b = self.lora_B * self.scaling * coefficients.repeat_interleave(self.rank)
        return mixed_b[:, kept], self.lora_A[kept]


def build_lora_layers(shapes: Iterable[tuple[int, int]], objectives: int, rank: int, gain: float) -> list[LoraLayer]:
    """Build layers for frozen matrices that are held elsewhere: an update for each objective, then a shared one.

    Args:
        shapes: Each matrix's shape, as (outputs, inputs).
        objectives: The number of objectives.
        rank: The rank of each update.
        gain: Sets the layers' `scaling`, which is `gain / sqrt(rank)`.
    """
    return [LoraLayer(torch.empty(shape, device="meta"), objectives + 1, rank, gain) for shape in shapes]


def require_few_weights(shapes: Iterable[tuple[int, int]], rank: int, objectives: int) -> None:
    """Check the size of what `build_lora_layers` would build, since a stored config can ask for any size.

    Args:
        shapes: Each matrix's shape.
        rank: The rank of each update.
        objectives: The number of objectives.

    Raises:
        ValueError: If the layers would have too many weights.
    """
    if sum(abs(side) for shape in shapes for side in shape) * rank * (objectives + 1) > _MAX_WEIGHTS:
        raise ValueError(f"the low-rank updates would have over {_MAX_WEIGHTS:,} weights: lower the rank")
