"""Compares the outputs of a frozen or exported network with the expected ones."""

from collections.abc import Mapping

import torch
from torch import Tensor

_TOLERANCE = 1e-4  # of an output's largest number


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    largest = expected.double().nan_to_num(0, 0, 0).abs().max().item() if expected.numel() else 0
    allowed = _TOLERANCE * largest + 1e-7 if expected.is_floating_point() else 0
    return torch.allclose(actual.double(), expected.double(), rtol=0, atol=allowed, equal_nan=True)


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
        if not _is_close(found[name], expected):
            error = (found[name].double() - expected.double()).abs().nan_to_num(0).max().item()
            return f"its {name!r} is off by {error:.2g}"
    return None
