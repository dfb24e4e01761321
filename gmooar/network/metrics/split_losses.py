"""Losses whose reported value is taken on the whole split, since their mean over batches depends on the batch size.

A gap between groups, a mean over tokens and a root of a mean are such. A sum or a contrastive loss is not: it grows
with the number of rows, so it has a value only for a batch size.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gmooar import limits
from gmooar.network.measures import Measure
from gmooar.network.metrics.functions import HeldSplit
from gmooar.network.metrics.joining import CannotJoinError, Joiner, count_rows

_LINEAR_GROWTH = 2.5  # in memory, for twice the rows. A loss on all pairs of rows takes four times as much


class _LargestTensor(TorchFunctionMode):
    """A mode that records the number of elements in the largest tensor that is computed."""

    def __init__(self) -> None:
        super().__init__()
        self.elements = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor):
            self.elements = max(self.elements, result.numel())
        return result


def needs_whole_split(
    loss: Measure, base_model: nn.Module, pairs: Sequence[Any], device: torch.device, tolerance: float
) -> bool:
    """Return whether a loss is no mean over rows, but stays the same if every row is repeated.

    A loss whose memory grows faster than the rows, or that fails in the trial, does not count.

    Args:
        loss: The user's loss.
        base_model: The base model that gave the outputs.
        pairs: Some (output, batch) pairs.
        device: Where they are.
        tolerance: The relative difference that rounding could explain.
    """

    def compute(some: Sequence[Any]) -> tuple[float, int]:
        """Return the loss on some pairs as one batch, and the size of the largest tensor that this took."""
        held = HeldSplit({"loss": loss}, base_model, 0, device)
        for pair in some:
            held.add(*pair)
        with _LargestTensor() as largest:
            return held.compute("loss"), largest.elements

    try:
        together, size = compute(pairs)
        joiner = Joiner([count_rows(batch) for _, batch in pairs])
        mean = joiner.join([compute([pair])[0] for pair in pairs])
        if math.isclose(together, mean, rel_tol=tolerance):
            return False
        doubled, doubled_size = compute([*pairs, *pairs])
    except Exception:  # the user's code, given what it was not written for
        return False
    return math.isclose(together, doubled, rel_tol=tolerance) and doubled_size <= _LINEAR_GROWTH * size


class SplitLosses:
    """A collector of one solution's outputs, batch by batch, for the losses that are taken on the whole split.

    Args:
        losses: Those losses, by objective.
        base_model: The base model, with the solution in place whenever a method here is called.
        rows: How many rows will be added.
        device: Where the batches are.
    """

    def __init__(self, losses: Mapping[str, Measure], base_model: nn.Module, rows: int, device: torch.device) -> None:
        self._names = list(losses)
        self._held = HeldSplit(losses, base_model, rows, device)

    def add(self, output: Any, batch: Any) -> None:
        """Hold one `output` with its `batch`, or give up on all the losses if the split will be too large."""
        if self._names:
            self._held.add(output, batch)
            if self._held.expected_bytes > limits.METRIC_BYTES_WITH_NETWORK:
                self._names = []

    def compute(self) -> dict[str, float]:
        """Return the values by objective, without those that are not finite or whose batches cannot be joined."""
        values = {}
        for name in self._names:
            with suppress(CannotJoinError):
                values[name] = self._held.compute(name)
        return {name: value for name, value in values.items() if not math.isnan(value)}
