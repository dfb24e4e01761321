"""How rows respond to their margins: what the solver needs to know of a kind of decision.

A row's *margin* for an option is the option's benefit less its expected cost. Margins have the shape
(solutions, options, rows). A yes-or-no decision and a regression have one option, and otherwise each class is one.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

_WINDOW_SHARE = 0.2
_FEWEST_ROWS_IN_WINDOW = 30
_NARROWEST_WINDOW = 0.02  # as a share of the margins' spread, since tied rows would give a width of 0
_NUDGE = 1e-3


class Response(Protocol):
    """A kind of decision."""

    def respond(self, margins: np.ndarray) -> np.ndarray:
        """Return what each row adds to a rate, in the shape of its `margins`."""

    def compute_sensitivity(self, margins: np.ndarray) -> np.ndarray:
        """Return `s`, in the shape of `margins`, such that `s[a] * s[b]` estimates the response's Jacobian in a row."""


class Threshold:
    """A row is selected if its margin is positive."""

    def respond(self, margins: np.ndarray) -> np.ndarray:
        """Return 1 for each row that is selected, and else 0."""
        return (margins > 0).astype(margins.dtype)

    def compute_sensitivity(self, margins: np.ndarray) -> np.ndarray:
        """Return the root of a kernel around the decision boundary."""
        selected = (margins > 0).mean(axis=(1, 2))
        return _compute_root_of_kernel(np.abs(margins[:, 0]), np.minimum(selected, 1 - selected).mean())[:, None]


class Argmax:
    """A row gets the class with the largest margin."""

    def respond(self, margins: np.ndarray) -> np.ndarray:
        """Return 1 for each row's class, and else 0."""
        return (margins == margins.max(axis=1, keepdims=True)).astype(margins.dtype)

    def compute_sensitivity(self, margins: np.ndarray) -> np.ndarray:
        """Return the root of a kernel around the boundary: positive for the best class, negated for the next."""
        best = margins.max(axis=1, keepdims=True)
        is_best = margins == best
        second = np.where(is_best, margins.min(axis=1, keepdims=True), margins).max(axis=1, keepdims=True)
        signs = is_best.astype(margins.dtype) - (margins == second)
        return signs * _compute_root_of_kernel((best - second)[:, 0], _WINDOW_SHARE)[:, None]


class Prediction:
    """A row gets a number.

    Args:
        link: An increasing function from margins to those numbers.
    """

    def __init__(self, link: Callable[[np.ndarray], np.ndarray]) -> None:
        self._link = link

    def respond(self, margins: np.ndarray) -> np.ndarray:
        """Return each row's number."""
        return self._link(margins)

    def compute_sensitivity(self, margins: np.ndarray) -> np.ndarray:
        """Return the root of the link's slope."""
        return np.sqrt((self._link(margins + _NUDGE) - self._link(margins)).clip(min=0) / _NUDGE)


def _compute_root_of_kernel(distances: np.ndarray, share: float) -> np.ndarray:
    """Return the root of a box kernel that holds about a `share` of the rows, given their distances to the boundary."""
    rows = distances.shape[1]
    inside = min(max(int(min(share, _WINDOW_SHARE) * rows), _FEWEST_ROWS_IN_WINDOW), rows - 1)
    widths = np.partition(distances, inside, axis=1)[:, inside, None]
    widths = np.maximum(widths, _NARROWEST_WINDOW * distances.mean(axis=1, keepdims=True) + 1e-9)
    return (distances <= widths) / np.sqrt(2 * widths)
