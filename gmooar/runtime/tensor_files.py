"""Tensors as the bytes of a safetensors file."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor


def storable(tensors: Mapping[str, Tensor]) -> bytes:
    """Copied first, as safetensors refuses tensors that share memory or are not contiguous."""
    copies = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()
    }
    return safetensors.torch.save(copies)
