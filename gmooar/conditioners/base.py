"""What all conditioners share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar.spec import limits
from gmooar.spec.base import Spec

NewNetwork = Callable[[], nn.Module]


class ConditionerConfig(Spec):
    """All that decides a conditioner but its weights.

    The rules give each field its value, except `objectives`, `solutions`, `layers`, `loss_scales` and
    `fairness_objective`: a field with one of those names is filled in from the run.
    """

    objectives: int = Field(ge=2, le=limits.OBJECTIVES)


class Conditioner(nn.Module, ABC):
    """Turns one plain network into a family of solutions, one for each reference vector.

    It is built from a function that makes a new plain network, and from its `Config`.
    """

    Config: ClassVar[type[ConditionerConfig]] = ConditionerConfig
    plain: nn.Module

    @abstractmethod
    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Every vector on every row: shape (vectors, rows, outputs)."""

    @abstractmethod
    def at(self, vector: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the plain network as one solution, whatever it takes and gives."""

    @abstractmethod
    def frozen(self, vector: Tensor) -> nn.Module:
        """One solution, as a network that needs no vector."""

    @abstractmethod
    def decaying(self) -> list[nn.Parameter]:
        """The weights that may decay. Decay on what reads the vector would pull all solutions towards one."""

    def row_by_row(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Each row under its own vector: shape (rows, 1, outputs)."""
        return torch.stack([self.at(vector, row[None]) for row, vector in zip(inputs, vectors, strict=True)])

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights of the plain network's linear and convolutional layers but the last, where it has its own."""
        layers = [layer for layer in self.plain.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return [
            layer.weight
            for layer in layers[:-1]
            if isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad
        ]
