"""Tensors as the bytes of a safetensors file."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor


def serialize_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    """Serialize `tensors` as a safetensors file. They are copied, since it refuses shared or non-contiguous ones."""
    copies = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    return safetensors.torch.save(copies)
