"""Computes all the metrics of one solution on one split, and reports those that fail."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from gmooar.errors import InputError
from gmooar.network.batches import copy_containers
from gmooar.network.measures import Measure
from gmooar.network.metrics.functions import HeldSplit
from gmooar.network.metrics.joining import CannotJoinError
from gmooar.network.metrics.objects import MetricObject, RunningMetric

Metric = Measure | MetricObject

_USE_AN_OBJECT = (
    "A function gets the whole split as one batch. To go batch by batch, pass a torchmetrics object, such as "
    "`(MeanMetric(), lambda output, batch: one_value_a_row)`"
)
_PICK_ARGUMENTS = "To choose what its `update` gets, pass `(metric, lambda output, batch: (predictions, target))`"


class SplitMetrics:
    """A collector of one solution's outputs, batch by batch, which gives each metric's value on them all.

    Args:
        metrics: The metrics by (objective, name).
        base_model: The base model, with the solution in place whenever a method here is called.
        split: The split's name, for messages.
        rows: How many rows will be added.
        device: Where the batches are.
        strict: Whether a metric that fails raises InputError, as it should before training. Afterwards, one that
            cannot be given the whole split is NaN with a warning, so that the trained model is not lost.
    """

    def __init__(
        self,
        metrics: Mapping[tuple[str, str], Metric],
        base_model: nn.Module,
        split: str,
        rows: int,
        device: torch.device,
        strict: bool,
    ) -> None:
        self._split, self._strict = split, strict
        self._names_by_key = {f"{objective}.{name}": (objective, name) for objective, name in metrics}
        by_key = dict(zip(self._names_by_key, metrics.values(), strict=True))
        self._functions = {key: metric for key, metric in by_key.items() if isinstance(metric, Measure)}
        self._held = HeldSplit(self._functions, base_model, rows, device)
        self._running = {
            key: RunningMetric(metric, base_model, device)
            for key, metric in by_key.items()
            if isinstance(metric, MetricObject)
        }

    @contextmanager
    def _explain_errors(self, key: str) -> Iterator[None]:
        """Turn an error of the metric `key` into an InputError or a warning, as `strict` says."""
        objective, name = self._names_by_key[key]
        try:
            yield
        except Exception as error:  # the user's code, so it may be anything
            cause = str(error) if isinstance(error, CannotJoinError) else f"{type(error).__name__}: {error}"
            remedy = _PICK_ARGUMENTS if key in self._running else _USE_AN_OBJECT
            message = f"it cannot be computed on {self._split}: {cause.rstrip('.')}. {remedy}"
            refusal = InputError(("objectives", objective, "metrics", name), message)
            if self._strict:
                raise refusal from error
            if not isinstance(error, CannotJoinError):
                raise
            warnings.warn(str(refusal), stacklevel=2)

    def add(self, output: Any, batch: Any) -> None:
        """Pass one `output` with its `batch` to every metric."""
        if self._functions:
            self._held.add(output, batch)
        if self._strict:
            for key in self._functions:
                with self._explain_errors(key):
                    self._held.require_room(key)
        for key, metric in self._running.items():
            with self._explain_errors(key):
                metric.add(output, copy_containers(batch))

    def compute(self) -> dict[str, float]:
        """Return the metrics' values by `<objective>.<name>`."""
        values = dict.fromkeys(self._names_by_key, math.nan)
        for key in values:
            with self._explain_errors(key):
                values[key] = self._running[key].compute() if key in self._running else self._held.compute(key)
        return values
