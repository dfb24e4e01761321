"""Conditioners that leave the plain network's code alone, and change some layers' outputs through hooks."""

import copy
from abc import abstractmethod
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.conditioners.base import Conditioner
from gmooar.networks.weights import matrices


@dataclass(frozen=True)
class _Pass:
    owner: "Hooked"
    conditions: Any
    rows: int | None
    """Rows to a vector, or None if there is only one vector."""


# Not an attribute, so that threads can query one network at different preferences.
_current: ContextVar[_Pass] = ContextVar("pass")


@dataclass(frozen=True)
class _Hook:
    index: int

    def __call__(self, _layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        current = _current.get()
        scale, shift = current.owner.terms(self.index, current.conditions, inputs, output)
        if current.rows is None:
            return _changed(output, None if scale is None else scale[0], shift[0])
        return _changed(output.unflatten(0, (-1, current.rows)), scale, shift).flatten(0, 1)


def _changed(output: Tensor, scale: Tensor | None, shift: Tensor) -> Tensor:
    shift = shift.to(output.dtype)
    return output + shift if scale is None else torch.addcmul(shift, output, scale.to(output.dtype))


class Hooked(Conditioner):
    """Layers before the first hooked one do not depend on the vector, and run once for all vectors."""

    def __init__(self, plain: nn.Module, layers: Iterable[str]) -> None:
        super().__init__()
        self.plain = plain
        for index, name in enumerate(layers):
            plain.get_submodule(name).register_forward_hook(_Hook(index))

    @abstractmethod
    def conditions(self, vectors: Tensor) -> Any:
        """What `terms` needs of the vectors, computed once a pass."""

    @abstractmethod
    def terms(
        self, index: int, conditions: Any, inputs: tuple[Tensor, ...], output: Tensor
    ) -> tuple[Tensor | None, Tensor]:
        """A hooked layer's scale and shift, each of which broadcasts to (vectors, *output.shape)."""

    def _run(self, vectors: Tensor, rows: int | None, /, *args: Any, **kwargs: Any) -> Any:
        token = _current.set(_Pass(self, self.conditions(vectors), rows))
        try:
            return self.plain(*args, **kwargs)
        finally:
            _current.reset(token)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        return self._run(vectors, len(inputs), inputs).unflatten(0, (len(vectors), -1))

    def row_by_row(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """At the cost of one plain pass."""
        return self._run(vectors, 1, inputs)[:, None]

    def at(self, vector: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(vector[None], None, *args, **kwargs)

    def decaying(self) -> list[nn.Parameter]:
        return matrices(self.plain)

    def unhooked(self) -> nn.Module:
        """A copy of the plain network as it would be with no conditioner."""
        plain = copy.deepcopy(self.plain)
        for layer in plain.modules():
            for key in [key for key, hook in layer._forward_hooks.items() if isinstance(hook, _Hook)]:
                del layer._forward_hooks[key]
        return plain


def along(values: Tensor, axis: int, dimensions: int) -> Tensor:
    """Values of shape (vectors, channels), shaped to broadcast over an output whose channels lie on `axis`."""
    shape = [1] * dimensions
    shape[axis] = values.shape[1]
    return values.view(len(values), *shape)
