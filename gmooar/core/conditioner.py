"""The base class of conditioners, which make a base model depend on a reference vector."""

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

NetworkFactory = Callable[[], nn.Module]
Solution = Callable[[], AbstractContextManager[object]]
"""Returns a context in which the base model computes one solution. It may be called many times."""


class ConditionerConfig(Spec):
    """The stored configuration of a conditioner: everything but its weights.

    The defaults give each field its value, except `objectives`, `solutions`, `layers`, `weights`, `rank`,
    `tunable` and `loss_scales`: a field with one of those names is filled in from the run.
    """

    objectives: int = Field(ge=2, le=limits.OBJECTIVES)


class TargetWeightsConfig(ConditionerConfig):
    """The configuration of a conditioner that changes some weights, by updates of low rank where they are large."""

    weights: list[str] = Field(min_length=1)
    """As in the network's `named_parameters()`."""
    rank: int = Field(ge=1, le=limits.RANK)


class Conditioner(nn.Module, ABC):
    """A base model made to depend on a reference vector, so that each vector gives one solution.

    A subclass's constructor takes a function that builds a new base model, and an instance of its `Config`.

    Attributes:
        Config: The schema of the recipe's `conditioner` part.
        base_model: The network that is conditioned.
    """

    Config: ClassVar[type[ConditionerConfig]] = ConditionerConfig
    base_model: nn.Module

    @property
    def module_to_accelerate(self) -> nn.Module:
        """The part that is worth compiling, or running in mixed precision."""
        return self.base_model

    @abstractmethod
    def solution(self, vector: Tensor) -> Solution:
        """Return a function that gives a context in which the base model computes one solution.

        Args:
            vector: The solution's reference vector, shape (objectives,).
        """

    def at(self, vector: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        """Call the base model as the solution of `vector`, with any `args` and `kwargs`, and return its output."""
        with weights_lock, self.solution(vector)():
            return self.base_model(*args, **kwargs)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run every vector's solution on every row.

        Args:
            inputs: The rows, along the first axis.
            vectors: Reference vectors, shape (vectors, objectives).

        Returns:
            The outputs, shape (vectors, rows, outputs).
        """
        return torch.stack([self.at(vector, inputs) for vector in vectors])

    @abstractmethod
    def frozen(self, vector: Tensor) -> nn.Module:
        """Return the solution of `vector` as a standalone network, which takes no vector."""

    def iterate_frozen_forms(self, vector: Tensor) -> Iterator[nn.Module]:
        """Yield `frozen(vector)`, and then any fallbacks for a network whose own code makes that form wrong."""
        yield self.frozen(vector)

    @abstractmethod
    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return the weights that get weight decay.

        Those that read the vector are left out, since decay on them would pull all solutions towards one.
        """

    def list_decaying_offsets(self) -> list[nn.Parameter]:
        """Return the weights that read the vector and get the optimizer's `offset_decay`. By default there are none."""
        return []

    def forward_per_row(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run each row under its own vector.

        Args:
            inputs: The rows, along the first axis.
            vectors: One reference vector for each row, shape (rows, objectives).

        Returns:
            The outputs, shape (rows, 1, outputs).
        """
        return torch.stack([self.at(vector, row[None]) for row, vector in zip(inputs, vectors, strict=True)])

    def list_hidden_matrices(self) -> list[nn.Parameter]:
        """Return the trainable weights of the base model's linear and convolutional layers, except the last layer's."""
        layers = [layer for layer in self.base_model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return [
            layer.weight
            for layer in layers[:-1]
            if isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad
        ]


def build_conditioner(new_network: NetworkFactory, stored: Mapping[str, Any]) -> Conditioner:
    """Build the untrained conditioner that a recipe describes.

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
