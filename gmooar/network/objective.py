"""One objective of a user's network."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from torch import Tensor

from gmooar.schema.loss_weights import Weight

Loss = Callable[..., Tensor | Mapping[str, Tensor]]


@dataclass(frozen=True)
class Objective:
    """A loss with options. Where it needs none, pass the function alone.

    Args:
        loss: `loss(output, batch)` gives one differentiable number: the mean over the batch, at any scale.
            `loss(output, batch, network)` also gets the network at the present preference, to call or to read weights
            from. If the loss is an `nn.Module` or a method of one, a copy of its parameters trains too.
        weight: The loss's weight in your units: a fixed number, or a range (low, high) that is covered in log space.
            Without one, training finds the useful range.
        maximize: Whether higher is better.
        metrics: By name, figures for people to read and for `select`. A function like `loss` needs no gradient, and
            gets the whole split as one batch. A torchmetrics object is updated with `(output, target)`, or with what
            `pick(output, batch)` returns if you pass `(metric, pick)`.
        train: A training loader for this objective alone, in place of the problem's. It needs `validation` too.
        validation: The validation loader that goes with `train`.
        test: The test loader that goes with `train`, if there is one.
    """

    loss: Loss
    _: KW_ONLY
    weight: Weight = None
    maximize: bool = False
    metrics: Mapping[str, Any] = field(default_factory=dict)
    train: Iterable[Any] | None = None
    validation: Iterable[Any] | None = None
    test: Iterable[Any] | None = None
