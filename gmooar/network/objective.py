"""One objective of a user's network."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from torch import Tensor

from gmooar.schema.loss_weights import Weight

Loss = Callable[..., Tensor | Mapping[str, Tensor]]


@dataclass(frozen=True)
class Objective:
    """A loss with options, for a `Problem`. A loss that needs no options can be passed as a plain function.

    To give options to losses that one function returns in a dict, use that function in each objective, as in
    `{"rate": Objective(f, weight=1), "mse": Objective(f, weight=(10, 1000))}`. It is called once for each batch.

    Args:
        loss: `loss(output, batch)` gives one differentiable number: the mean over the batch, at any scale.
            `loss(output, batch, network)` also gets the network at the present preference, to call or to read weights
            from. If the loss is an `nn.Module` or a method of one, a copy of its parameters trains too, unless it is
            in eval mode.
        weight: The loss's weight in your units: a fixed number, or a range (low, high) that is covered in log space.
            Without one, training finds the useful range.
        maximize: Whether higher is better. A point's `objectives` then hold the negated value, while its `metrics` and
            `select` use its own sign.
        metrics: By name, figures for people to read and for `select`. A function like `loss` needs no gradient, and
            gets the whole split as one batch. A torchmetrics object is updated with `(output, target)`, or with what
            `pick(output, batch)` returns if you pass `(metric, pick)`. Either function may take the network as a third
            argument. For a mean over rows of any size, pass `(MeanMetric(), pick)`.
        train: A training loader for this objective alone, in place of the problem's. It needs `validation` too. An
            epoch is still one pass over the problem's own loader.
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
