"""Compares what a frozen or exported network gives with what it should give."""

from collections.abc import Mapping

import torch
from torch import Tensor

_TOLERANCE = 1e-4  # of an output's largest number


def describe_difference(found: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> str | None:
    """Says in words how the first of the named outputs differs from the wanted one, or None if it is only rounding."""
    for name, right in wanted.items():
        if name not in found or found[name].shape != right.shape:
            return f"its {name!r} is missing, or has another shape"
        given, right = found[name].double(), right.double()
        largest = right.nan_to_num(0, 0, 0).abs().max().item() if right.numel() else 0
        allowed = _TOLERANCE * largest + 1e-7 if wanted[name].is_floating_point() else 0
        if not torch.allclose(given, right, rtol=0, atol=allowed, equal_nan=True):
            return f"its {name!r} is off by {(given - right).abs().nan_to_num(0).max().item():.2g}"
    return None
