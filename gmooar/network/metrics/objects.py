"""Metrics that are objects with `reset`, `update` and `compute`, as in torchmetrics. They suit a split of any size."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.network.batches import detach_tensors
from gmooar.network.measures import Measure
from gmooar.network.metrics.functions import to_number
from gmooar.network.metrics.joining import count_bytes

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_BYTES_PER_UPDATE = 16 * 2**20


def is_metric_object(metric: Any) -> bool:
    """Return whether `metric` is such an object, alone or in a pair with the function that picks its arguments."""
    candidate = metric[0] if isinstance(metric, tuple) and len(metric) == 2 else metric
    return all(callable(getattr(candidate, name, None)) for name in ("reset", "update", "compute"))


def _pick_output_and_batch(output: Any, batch: Any) -> tuple[Any, Any]:
    return output, batch


def _pick_predictions_and_target(output: Any, batch: Any) -> tuple[Any, Any]:
    predictions = output.get("logits") if isinstance(output, Mapping) else output
    if isinstance(batch, Mapping):
        targets = [batch[key] for key in _TARGET_KEYS if key in batch]
    else:
        targets = list(batch[1:]) if isinstance(batch, list | tuple) else []
    if not isinstance(predictions, Tensor) or len(targets) != 1 or not isinstance(targets[0], Tensor):
        raise ValueError("the output and the batch do not hold just one tensor of predictions and one target")
    if predictions.shape == (*targets[0].shape, 1):
        predictions = predictions.squeeze(-1)
    return predictions, targets[0]


class MetricObject:
    """A user's metric object, and the function that picks the arguments of its `update`.

    Args:
        given: The object, or a pair of it and that function. Alone, its `update` gets `(output, batch)` if it has a
            parameter `batch`, and otherwise `(predictions, target)`.
        trainable_losses: The user's loss modules whose parameters train, of which the function may be a method.

    Attributes:
        template: The user's object, which is only ever copied.
        pick: The function that returns the arguments.
    """

    def __init__(self, given: Any, trainable_losses: Sequence[nn.Module]) -> None:
        if isinstance(given, tuple):
            self.template, pick = given
        else:
            takes_batch = "batch" in inspect.signature(given.update).parameters
            self.template = given
            pick = _pick_output_and_batch if takes_batch else _pick_predictions_and_target
        self.pick = Measure(pick, trainable_losses)


class RunningMetric:
    """A fresh copy of a metric object, which accumulates one solution's value on a split.

    Args:
        metric: The user's object.
        base_model: The base model, with the solution in place whenever a method here is called.
        device: Where the batches are.
    """

    def __init__(self, metric: MetricObject, base_model: nn.Module, device: torch.device) -> None:
        self._pick, self._base_model = metric.pick, base_model
        self._metric = copy.deepcopy(metric.template)
        if isinstance(self._metric, nn.Module):
            for part in self._metric.to(device).modules():
                # Under torchrun each process scores other solutions, which torchmetrics would otherwise pool.
                if hasattr(part, "distributed_available_fn"):
                    vars(part)["distributed_available_fn"] = lambda: False
        self._metric.reset()
        self._pending: list[tuple[Tensor, ...]] = []
        self._pending_bytes = 0

    def add(self, output: Any, batch: Any) -> None:
        """Update the metric with an `output` and its `batch`.

        Small batches are collected into one update. Torchmetrics takes an update's scores for probabilities if all lie
        between 0 and 1, as a few logits may.
        """
        picked = detach_tensors(self._pick(self._base_model, output, batch))
        arguments = picked if isinstance(picked, tuple) else (picked,)
        layout = _get_row_shapes(arguments)
        if self._pending and (layout != _get_row_shapes(self._pending[0]) or self._pending_bytes > _BYTES_PER_UPDATE):
            self._flush()
        if layout is None:
            self._metric.update(*arguments)
        else:
            self._pending.append(arguments)
            self._pending_bytes += count_bytes(arguments)

    def _flush(self) -> None:
        if self._pending:
            arguments = [torch.cat(pieces) for pieces in zip(*self._pending, strict=True)]
            self._metric.update(*arguments)
        self._pending, self._pending_bytes = [], 0

    def compute(self) -> float:
        """Return the metric's value on all that was added."""
        self._flush()
        return to_number(self._metric.compute())


def _get_row_shapes(arguments: tuple[Any, ...]) -> list[torch.Size] | None:
    """Return the shape of one row in each argument, or None unless all are tensors with equally many rows."""
    if not all(isinstance(argument, Tensor) and argument.ndim for argument in arguments):
        return None
    return [argument.shape[1:] for argument in arguments] if len(set(map(len, arguments))) == 1 else None
