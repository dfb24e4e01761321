"""What all conditioners share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn


class Conditioner(nn.Module, ABC):
    """Turns one plain network into a family of solutions, one for each reference vector."""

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

    def hidden_matrices(self) -> list[nn.Parameter]:
        """The weights of the plain network's linear and convolutional layers but the last, where it has its own."""
        layers = [layer for layer in self.plain.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        return [
            layer.weight
            for layer in layers[:-1]
            if isinstance(layer.weight, nn.Parameter) and layer.weight.requires_grad
        ]


def matrices(network: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in network.parameters() if weight.requires_grad and weight.ndim > 1]


def parameter_groups(
    weights: Iterable[nn.Parameter], decaying: Iterable[nn.Parameter], weight_decay: float
) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = [{"params": [], "weight_decay": 0}, {"params": [], "weight_decay": weight_decay}]
    chosen = set(decaying)
    for weight in weights:
        groups[weight in chosen]["params"].append(weight)
    return groups
