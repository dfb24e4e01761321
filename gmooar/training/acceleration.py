"""Mixed precision and `torch.compile`, which apply to the base model and only while it trains."""

import functools
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from gmooar.schema.base import Training


def accelerate(module: nn.Module, training: Training, device: torch.device) -> None:
    """Replace a module's `forward` with one that uses mixed precision or is compiled, if the run asks for either.

    Scoring still uses the original `forward`, so a run's figures are those of the model that it saves.

    Args:
        module: The module to change in place.
        training: The spec's `training`, with `mixed_precision` and `compile`.
        device: The device to train on.
    """
    if not (training.mixed_precision or training.compile):
        return
    original_forward = type(module).forward
    # "reduce-overhead" replays CUDA graphs, which is what a small network needs.
    fast_forward = torch.compile(original_forward, mode="reduce-overhead") if training.compile else original_forward

    @functools.wraps(original_forward)
    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not (self.training and torch.is_grad_enabled()):
            return original_forward(self, *args, **kwargs)
        # bfloat16 has float32's range, so losses need no scaling.
        with torch.autocast(device.type, torch.bfloat16, enabled=bool(training.mixed_precision)):
            outputs = fast_forward(self, *args, **kwargs)
        return tree_map_only(Tensor, lambda part: part.float() if part.dtype == torch.bfloat16 else part, outputs)

    module.forward = MethodType(forward, module)  # so that a copy of the network runs its own weights
