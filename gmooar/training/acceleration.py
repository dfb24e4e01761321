"""What a run may switch on for a GPU. Both act on the plain network, and only while it learns."""

import functools
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from gmooar.schema.base import Training


def accelerate(plain: nn.Module, training: Training, device: torch.device) -> None:
    """Scoring stays as it is, so a run's figures are those of the model that it saves."""
    if not (training.mixed_precision or training.compile):
        return
    usual = type(plain).forward
    # "reduce-overhead" replays CUDA graphs, which is what a small network needs.
    fast = torch.compile(usual, mode="reduce-overhead") if training.compile else usual

    @functools.wraps(usual)
    def forward(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not (self.training and torch.is_grad_enabled()):
            return usual(self, *args, **kwargs)
        # bfloat16 has float32's range, so losses need no scaling.
        with torch.autocast(device.type, torch.bfloat16, enabled=bool(training.mixed_precision)):
            outputs = fast(self, *args, **kwargs)
        return tree_map_only(Tensor, lambda part: part.float() if part.dtype == torch.bfloat16 else part, outputs)

    plain.forward = MethodType(forward, plain)  # so that a copy of the network runs its own weights
