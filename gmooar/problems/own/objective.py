"""One objective of a caller's network."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from torch import Tensor

Loss = Callable[[Any, Any], Tensor]


@dataclass(frozen=True)
class Objective:
    """A loss with options. Where it needs none, pass the function alone.

    Args:
        loss: `loss(output, batch)` gives one differentiable number: the mean over the batch, at any scale.
        maximize: Whether higher is better.
        metrics: Functions like `loss` that need no gradient, for people to read and for `select`.
    """

    loss: Loss
    _: KW_ONLY
    maximize: bool = False
    metrics: Mapping[str, Callable[[Any, Any], Tensor | float]] = field(default_factory=dict)
