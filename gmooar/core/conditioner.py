"""What all conditioners share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from gmooar import limits
from gmooar.core.weights import weights_lock
from gmooar.registry import CONDITIONERS
from gmooar.schema.base import Spec

NewNetwork = Callable[[], nn.Module]
Solution = Callable[[], AbstractContextManager[object]]
"""Gives a context in which the plain network is one member of the family. It may be entered many times."""


class ConditionerConfig(Spec):
    """All that decides a conditioner but its weights.

    The defaults give each field its value, except `objectives`, `solutions`, `layers`, `weights`, `rank`,
    `tunable`, `loss_scales` and `fairness_objective`: a field with one of those names is filled in from the run.
    """

    objectives: int = Field(ge=2, le=limits.OBJECTIVES)


class Conditioner(nn.Module, ABC):
    """Turns one plain network into a family of solutions, one for each reference vector.

    It is built from a function that makes a new plain network, and from its `Config`.
    """

    Config: ClassVar[type[ConditionerConfig]] = ConditionerConfig
    base_model: nn.Module

    @property
    def costliest(self) -> nn.Module:
        """The part that is worth compiling, or running in mixed precision."""
        return self.base_model

    @abstractmethod
    def solution(self, vector: Tensor) -> Solution: ...

    def at(self, vector: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the plain network as one solution, whatever it takes and gives."""
        with weights_lock, self.solution(vector)():
            return self.base_model(*args, **kwargs)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Every vector on every row: shape (vectors, rows, outputs)."""
        return torch.stack([self.at(vector, inputs) for vector in vectors])

    @abstractmethod
    def frozen(self, vector: Tensor) -> nn.Module:
        """One solution, as a network that needs no vector."""

    def frozen_forms(self, vector: Tensor) -> Iterator[nn.Module]:
        """`frozen`, and then what to fall back on where a network's own code makes that wrong."""
        yield self.frozen(vector)

    @abstractmethod
    def decaying(self) -> list[nn.Parameter]:
        """The weights that may decay. Decay on what reads the vector would pull all solutions towards one."""

    def row_by_row(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Each row under its own vector: shape (rows, 1, outputs)."""
        return torch.stack([self.at(vector, row[None]) for row, vector in zip(inputs, vectors, strict=True)])

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights of the plain network's linear and convolutional layers but the last, where it has its own."""
        layers = [layer for layer in self.base_model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return [
            layer.weight
            for layer in layers[:-1]
            if isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad
        ]


def build_conditioner(new_network: NewNetwork, stored: Mapping[str, Any]) -> Conditioner:
    """Builds the untrained conditioner that a recipe describes.

    Args:
        new_network: Makes a new base model.
        stored: The recipe's `conditioner`: its `kind` in the registry, and the fields of that kind's `Config`.

    Raises:
        KeyError: If no conditioner is of that kind.
        pydantic.ValidationError: If the fields do not fit its `Config`.
    """
    conditioner_class: type[Conditioner] = CONDITIONERS[stored["kind"]]
    config = conditioner_class.Config.model_validate({key: value for key, value in stored.items() if key != "kind"})
    return conditioner_class(new_network, config)
