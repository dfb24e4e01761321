"""Metrics that are objects with `reset`, `update` and `compute`, as in torchmetrics. They suit a split of any size."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.network.batches import detached
from gmooar.network.measures import Measure
from gmooar.network.metrics.functions import to_number
from gmooar.network.metrics.joining import count_bytes

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_BYTES_AN_UPDATE = 16 * 2**20


def is_metric_object(metric: Any) -> bool:
    """Checks for such an object, alone or in a pair with the function that picks its arguments."""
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
    """A caller's object, which is never changed, and how its `update` gets its arguments."""

    def __init__(self, given: Any, learning: Sequence[nn.Module]) -> None:
        if isinstance(given, tuple):
            self.template, pick = given
        else:
            takes_batch = "batch" in inspect.signature(given.update).parameters
            self.template, pick = given, _pick_output_and_batch if takes_batch else _pick_predictions_and_target
        self.pick = Measure(pick, learning)


class RunningMetric:
    """A fresh copy of a metric object, which gathers one solution's value on a split."""

    def __init__(self, metric: MetricObject, plain: nn.Module, device: torch.device) -> None:
        self._pick, self._plain = metric.pick, plain
        self._metric = copy.deepcopy(metric.template)
        if isinstance(self._metric, nn.Module):
            for part in self._metric.to(device).modules():
                # Under torchrun each process scores other solutions, which torchmetrics would otherwise pool.
                if hasattr(part, "distributed_available_fn"):
                    vars(part)["distributed_available_fn"] = lambda: False
        self._metric.reset()
        self._waiting: list[tuple[Tensor, ...]] = []
        self._waiting_bytes = 0

    def add(self, output: Any, batch: Any) -> None:
        """Small batches are passed on together.

        Torchmetrics takes an update's scores for probabilities if all lie between 0 and 1, as a few logits may.
        """
        picked = detached(self._pick(self._plain, output, batch))
        arguments = picked if isinstance(picked, tuple) else (picked,)
        layout = _layout_of_rows(arguments)
        if self._waiting and (layout != _layout_of_rows(self._waiting[0]) or self._waiting_bytes > _BYTES_AN_UPDATE):
            self._flush()
        if layout is None:
            self._metric.update(*arguments)
        else:
            self._waiting.append(arguments)
            self._waiting_bytes += count_bytes(arguments)

    def _flush(self) -> None:
        if self._waiting:
            self._metric.update(*map(torch.cat, zip(*self._waiting, strict=True)))
        self._waiting, self._waiting_bytes = [], 0

    def compute(self) -> float:
        self._flush()
        return to_number(self._metric.compute())


def _layout_of_rows(arguments: tuple[Any, ...]) -> list[torch.Size] | None:
    """The shape of one row in each argument. None unless all are tensors with equally many rows."""
    if not all(isinstance(argument, Tensor) and argument.ndim for argument in arguments):
        return None
    return [argument.shape[1:] for argument in arguments] if len(set(map(len, arguments))) == 1 else None
