"""Preferences: a list is a position on the slider, and a dict by name is loss weights in the user's units."""

import json
import math
import reprlib
from collections.abc import Mapping, Sequence
from typing import Protocol

from gmooar.errors import InputError
from gmooar.formatting import format_list

Preference = Sequence[float] | Mapping[str, float]
"""One non-negative number for each objective, at any scale, or else loss weights by the objectives' names."""

_SAME_WEIGHT = 0.01  # as a relative difference, which covers a weight that was shown to three digits


class WeightMap(Protocol):
    """The loss weights, in the user's units, at each position of a model's slider."""

    def to_weights(self, preference: list[float]) -> list[float]:
        """Return the loss weights of a `preference` that sums to 1, in the objectives' order."""

    def to_preference(self, weights: list[float]) -> list[float]:
        """Return the preference whose loss weights are nearest to `weights`, which may have any scale."""


def normalize_preference(weights: Sequence[float], objective_names: Sequence[str]) -> list[float]:
    """Validate a preference, and scale it to sum to 1.

    Args:
        weights: One weight for each objective. Weights that already sum to 1 are returned bit for bit.
        objective_names: The problem's objectives.

    Raises:
        InputError: If they are not as many numbers as objectives, one is negative or not finite, or all are zero.
    """
    numbers = f"{len(objective_names)} numbers ({', '.join(objective_names)})"
    try:
        count, is_finite = len(weights), all(map(math.isfinite, weights))
    except (TypeError, ValueError):
        cause = f"it must be a list of {numbers}, or a dict of loss weights by name, but is {reprlib.repr(weights)}"
        raise InputError("preference", cause) from None
    if count != len(objective_names):
        raise InputError("preference", f"needs {numbers}, but has {count}")
    if not is_finite:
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


def _list_corner_weights(weight_map: WeightMap, count: int) -> list[tuple[float, ...]]:
    """List, for each objective, its weights at the slider's corners."""
    corners = [[float(row == column) for column in range(count)] for row in range(count)]
    return list(zip(*map(weight_map.to_weights, corners), strict=True))


def list_weights(weights: Mapping[str, float], objective_names: Sequence[str], weight_map: WeightMap) -> list[float]:
    """Validate loss weights by name, and return them in the objectives' order.

    Args:
        weights: The weights. One that is the same all along the slider may be left out.
        objective_names: The problem's objectives.
        weight_map: The model's weights along the slider.

    Raises:
        InputError: If a name is unknown or missing, a weight is negative or no finite number, or all are zero.
    """
    unknown = [str(name) for name in weights if name not in objective_names]
    if unknown:
        cause = f"there is no objective {format_list(unknown[:1])}; there are {format_list(objective_names)}"
        raise InputError("preference", cause)
    listed = []
    for name, at_corners in zip(objective_names, _list_corner_weights(weight_map, len(objective_names)), strict=True):
        if name not in weights and not (weights and math.isclose(min(at_corners), max(at_corners))):
            raise InputError("preference", f"it has no weight for {name!r}")
        try:
            listed.append(float(weights.get(name, at_corners[0])))
        except (TypeError, ValueError):
            raise InputError("preference", f"the weight of {name!r} must be one number") from None
    normalize_preference(listed, objective_names)
    return listed


def find_preference(
    weights: list[float], objective_names: Sequence[str], weight_map: WeightMap
) -> tuple[list[float], str | None]:
    """Find the position on the slider that has some loss weights, or else the nearest.

    Args:
        weights: What `list_weights` returned. Only their ratios count.
        objective_names: The problem's objectives.
        weight_map: The model's weights along the slider.

    Returns:
        The position and, if it is only the nearest, a message that says so.
    """
    asked = normalize_preference(weights, objective_names)
    preference = normalize_preference(weight_map.to_preference(asked), objective_names)
    nearest = weight_map.to_weights(preference)
    pairs = zip(asked, normalize_preference(nearest, objective_names), strict=True)
    if not all(math.isclose(one, other, rel_tol=_SAME_WEIGHT, abs_tol=1e-30) for one, other in pairs):
        given, used = (format_weights(dict(zip(objective_names, each, strict=True))) for each in (weights, nearest))
        return preference, f"The model was not trained for {given}. Its nearest solution is at {used}."
    return preference, None


def describe_preference(preference: Sequence[float]) -> str:
    """Format a `preference` for people, as in "0.257, 0.743". `format_preference` keeps every digit."""
    return ", ".join(f"{round(share, 3):g}" for share in preference)


def format_weights(weights: Mapping[str, float]) -> str:
    """Format loss `weights` for people, as in "rate 1, mse 316"."""
    return ", ".join(f"{name} {format_weight(weight)}" for name, weight in weights.items())


def format_weight(weight: float) -> str:
    """Format a loss `weight` to three significant digits, with no trailing zeros."""
    return f"{float(f'{weight:.3g}'):g}"


def parse_preference(text: str) -> list[float] | dict[str, float]:
    """Parse a `text` such as "0.7,0.3", or loss weights by name: "rate=1,mse=100", or the same as a JSON object.

    Raises:
        InputError: If the text is none of these.
    """
    try:
        if text.lstrip().startswith("{"):
            return {name: float(weight) for name, weight in json.loads(text).items()}
        if "=" in text:
            pairs = [part.rsplit("=", 1) for part in text.split(",")]
            return {name.strip(): float(weight) for name, weight in pairs}
        return [float(weight) for weight in text.split(",")]
    except (ValueError, TypeError, OverflowError, RecursionError):
        cause = "must be numbers with commas between them, such as 0.7,0.3, or weights such as rate=1,mse=100"
        raise InputError("preference", cause) from None


def format_preference(preference: Preference) -> str:
    """Format a `preference` as the text that `parse_preference` reads, with no digit lost."""
    if isinstance(preference, Mapping):
        return json.dumps({name: float(weight) for name, weight in preference.items()})
    return ",".join(repr(float(weight)) for weight in preference)
