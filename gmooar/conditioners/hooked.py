"""Conditioners that leave the plain network's code alone, and change some layers' outputs through hooks."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner, Solution
from gmooar.core.weights import copied, matrices, swapped, without_nested_tensors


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
            return changed(output, None if scale is None else scale[0], shift[0])
        return changed(output.unflatten(0, (-1, current.rows)), scale, shift).flatten(0, 1)


def changed(output: Tensor, scale: Tensor | None, shift: Tensor) -> Tensor:
    shift = shift.to(output.dtype)
    return output + shift if scale is None else torch.addcmul(shift, output, scale.to(output.dtype))


class Hooked(Conditioner):
    """Layers before the first hooked one do not depend on the vector, and run once for all vectors."""

    def __init__(self, base_model: nn.Module, layers: Iterable[str | None]) -> None:
        """None stands for a layer that `weights` changes, and that needs no hook."""
        super().__init__()
        self.base_model, self._only_hooks = base_model, True
        for index, name in enumerate(layers):
            if name is None:
                self._only_hooks = False
            else:
                base_model.get_submodule(name).register_forward_hook(_Hook(index))
                without_nested_tensors(base_model)

    @abstractmethod
    def conditions(self, vectors: Tensor) -> Any:
        """What `terms` needs of the vectors, computed once a pass."""

    @abstractmethod
    def terms(
        self, index: int, conditions: Any, inputs: tuple[Tensor, ...], output: Tensor
    ) -> tuple[Tensor | None, Tensor]:
        """A hooked layer's scale and shift, each of which broadcasts to (vectors, *output.shape)."""

    def weights(self, conditions: Any) -> dict[str, Tensor]:
        """Those of one vector that stand in for the plain network's."""
        return {}

    @contextmanager
    def _during(self, current: _Pass, weights: dict[str, Tensor]) -> Iterator[None]:
        token = _current.set(current)
        try:
            with swapped(self.base_model, weights):
                yield
        finally:
            _current.reset(token)

    def _run(self, inputs: Tensor, vectors: Tensor, rows: int) -> Tensor:
        with self._during(_Pass(self, self.conditions(vectors), rows), {}):
            return self.base_model(inputs)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        if not self._only_hooks:
            return super().forward(inputs, vectors)
        return self._run(inputs, vectors, len(inputs)).unflatten(0, (len(vectors), -1))

    def row_by_row(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """With hooks alone, at the cost of one plain pass."""
        return self._run(inputs, vectors, 1)[:, None] if self._only_hooks else super().row_by_row(inputs, vectors)

    def solution(self, vector: Tensor) -> Solution:
        conditions = self.conditions(vector[None])
        return self._solution(conditions, self.weights(conditions))

    def _solution(self, conditions: Any, weights: dict[str, Tensor]) -> Solution:
        return partial(self._during, _Pass(self, conditions, None), weights)

    def decaying(self) -> list[nn.Parameter]:
        return matrices(self.base_model)

    def unhooked(self) -> nn.Module:
        """A copy of the plain network as it would be with no conditioner."""
        base_model = copied(self.base_model)
        for layer in base_model.modules():
            for key in [key for key, hook in layer._forward_hooks.items() if isinstance(hook, _Hook)]:
                del layer._forward_hooks[key]
        return base_model


def along(values: Tensor, axis: int, dimensions: int) -> Tensor:
    """Values of shape (vectors, channels), shaped to broadcast over an output whose channels lie on `axis`."""
    shape = [1] * dimensions
    shape[axis] = values.shape[1]
    return values.view(len(values), *shape)
