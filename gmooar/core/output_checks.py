"""Compares the outputs of a frozen or exported network with the expected ones."""

from collections.abc import Mapping

import torch
from torch import Tensor

_TOLERANCE = 1e-4  # of an output's largest number


def describe_difference(found: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> str | None:
    """Describe the first output that differs from the expected one by more than rounding.

    Args:
        found: The actual outputs, by name.
        wanted: The expected outputs, by name. Those that are not floating point must match exactly.

    Returns:
        A phrase for a message, or None if all outputs match.
    """
    for name, expected in wanted.items():
        if name not in found or found[name].shape != expected.shape:
            return f"its {name!r} is missing, or has another shape"
        actual, expected = found[name].double(), expected.double()
        largest = expected.nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
        allowed = _TOLERANCE * largest + 1e-7 if wanted[name].is_floating_point() else 0
        if not torch.allclose(actual, expected, rtol=0, atol=allowed, equal_nan=True):
            return f"its {name!r} is off by {(actual - expected).abs().nan_to_num(0).max().item():.2g}"
    return None
