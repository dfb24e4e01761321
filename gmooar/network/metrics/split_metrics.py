"""All the metrics of one solution on one split, and what becomes of one that fails."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from gmooar.errors import InputError
from gmooar.network.batches import in_new_containers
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
    """Takes a solution's outputs batch by batch, and gives each metric's value on them all.

    Args:
        metrics: By objective and name.
        plain: The network, with the solution in place whenever a method here is called.
        split: Its name, for messages.
        rows: How many will be added.
        device: Where the batches are.
        strict: Whether a metric that fails raises InputError, as it should before training. Afterwards, one that
            cannot be given the whole split is NaN with a warning, so that the trained model is not lost.
    """

    def __init__(
        self,
        metrics: Mapping[tuple[str, str], Metric],
        plain: nn.Module,
        split: str,
        rows: int,
        device: torch.device,
        strict: bool,
    ) -> None:
        self._split, self._strict = split, strict
        self._places = {f"{objective}.{name}": (objective, name) for objective, name in metrics}
        by_key = dict(zip(self._places, metrics.values(), strict=True))
        self._functions = {key: metric for key, metric in by_key.items() if isinstance(metric, Measure)}
        self._held = HeldSplit(self._functions, plain, rows, device)
        self._running = {
            key: RunningMetric(metric, plain, device)
            for key, metric in by_key.items()
            if isinstance(metric, MetricObject)
        }

    @contextmanager
    def _explaining(self, key: str) -> Iterator[None]:
        objective, name = self._places[key]
        try:
            yield
        except Exception as error:  # the caller's code, so it may be anything
            cause = str(error) if isinstance(error, CannotJoinError) else f"{type(error).__name__}: {error}"
            advice = _PICK_ARGUMENTS if key in self._running else _USE_AN_OBJECT
            message = f"it cannot be computed on {self._split}: {cause.rstrip('.')}. {advice}"
            refusal = InputError(("objectives", objective, "metrics", name), message)
            if self._strict:
                raise refusal from error
            if not isinstance(error, CannotJoinError):
                raise
            warnings.warn(str(refusal), stacklevel=2)

    def add(self, output: Any, batch: Any) -> None:
        if self._functions:
            self._held.add(output, batch)
        for key in self._functions if self._strict else []:
            with self._explaining(key):
                self._held.require_room(key)
        for key, running in self._running.items():
            with self._explaining(key):
                running.add(output, in_new_containers(batch))

    def compute(self) -> dict[str, float]:
        """Gives the values by key, which is `<objective>.<name>`."""
        values = dict.fromkeys(self._places, math.nan)
        for key in values:
            with self._explaining(key):
                values[key] = self._running[key].compute() if key in self._running else self._held.compute(key)
        return values
