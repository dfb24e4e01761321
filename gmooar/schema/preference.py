"""Preferences, which have one non-negative weight for each objective and sum to 1."""

import math
from collections.abc import Sequence

from gmooar.errors import InputError


def normalize_preference(weights: Sequence[float], objective_names: Sequence[str]) -> list[float]:
    """Validate a preference, and scale it to sum to 1.

    Args:
        weights: One weight for each objective. Weights that already sum to 1 are returned bit for bit.
        objective_names: The problem's objectives.

    Raises:
        InputError: If the number of weights is wrong, one is negative or not finite, or all are zero.
    """
    if len(weights) != len(objective_names):
        names = ", ".join(objective_names)
        raise InputError("preference", f"needs {len(objective_names)} numbers ({names}), but has {len(weights)}")
    if not all(map(math.isfinite, weights)):
        raise InputError("preference", "every weight must be a finite number")
    if min(weights) < 0:
        raise InputError("preference", f"no weight may be negative, but one is {min(weights):g}")
    largest = max(weights)
    if largest == 0:
        raise InputError("preference", "the weights are all zero: make at least one positive")
    if abs(sum(weights) - 1) < 1e-12:
        return [float(weight) for weight in weights]
    scaled = [weight / largest for weight in weights]  # so that the sum cannot overflow
    return [weight / sum(scaled) for weight in scaled]


def parse_preference(text: str) -> list[float]:
    """Parse the weights in a `text` such as "0.7,0.3".

    Raises:
        InputError: If the text is not numbers with commas between them.
    """
    try:
        return [float(weight) for weight in text.split(",")]
    except ValueError:
        raise InputError("preference", "must be numbers with commas between them, such as 0.7,0.3") from None


def format_preference(preference: Sequence[float]) -> str:
    """Format a `preference` as the text that `parse_preference` reads, with no digit lost."""
    return ",".join(repr(float(weight)) for weight in preference)
