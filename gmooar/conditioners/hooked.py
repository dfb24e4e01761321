"""Conditioners that leave the base model's code alone, and change some layers' outputs through forward hooks."""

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
from gmooar.core.weights import copy_modules, disable_nested_tensors, get_trainable_matrices, swap_weights


@dataclass(frozen=True)
class _Pass:
    """What the hooks need during one forward pass.

    Attributes:
        owner: The conditioner that runs the pass.
        condition_values: What the owner computed from the vectors.
        rows: The number of rows for each vector, or None if there is only one vector.
    """

    owner: "HookedConditioner"
    condition_values: Any
    rows: int | None


# Not an attribute, so that threads can query one network at different preferences.
_current_pass: ContextVar[_Pass] = ContextVar("pass")


@dataclass(frozen=True)
class _Hook:
    """A forward hook that applies the current pass's scale and shift to the layer with this index."""

    index: int

    def __call__(self, _layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        current = _current_pass.get()
        scale, shift = current.owner.compute_scale_and_shift(self.index, current.condition_values, inputs, output)
        if current.rows is None:
            return scale_and_shift(output, None if scale is None else scale[0], shift[0])
        return scale_and_shift(output.unflatten(0, (-1, current.rows)), scale, shift).flatten(0, 1)


def scale_and_shift(output: Tensor, scale: Tensor | None, shift: Tensor) -> Tensor:
    """Compute `output * scale + shift` in the dtype of `output`. A `scale` of None means 1."""
    shift = shift.to(output.dtype)
    return output + shift if scale is None else torch.addcmul(shift, output, scale.to(output.dtype))


class HookedConditioner(Conditioner):
    """A conditioner that scales and shifts some layers' outputs through forward hooks.

    Layers before the first hooked one do not depend on the vector, and run once for all vectors.

    Args:
        base_model: The network to add the hooks to, in place.
        layers: The names of the modulated layers. None stands for a layer that is changed through its weights, and that
            needs no hook.
    """

    def __init__(self, base_model: nn.Module, layers: Iterable[str | None]) -> None:
        super().__init__()
        self.base_model, self._only_hooks = base_model, True
        for index, name in enumerate(layers):
            if name is None:
                self._only_hooks = False
            else:
                base_model.get_submodule(name).register_forward_hook(_Hook(index))
                disable_nested_tensors(base_model)

    @abstractmethod
    def compute_conditions(self, vectors: Tensor) -> Any:
        """Compute, once for each pass, what the hooks need from `vectors` of shape (vectors, objectives)."""

    @abstractmethod
    def compute_scale_and_shift(
        self, index: int, conditions: Any, inputs: tuple[Tensor, ...], output: Tensor
    ) -> tuple[Tensor | None, Tensor]:
        """Compute a hooked layer's scale and shift.

        Args:
            index: The layer's index among the constructor's `layers`.
            conditions: What was computed from the pass's vectors.
            inputs: The layer's inputs.
            output: The layer's output.

        Returns:
            The scale, or None for no scaling, and the shift. Each broadcasts to (vectors, *output.shape).
        """

    def compute_replacement_weights(self, conditions: Any) -> dict[str, Tensor]:
        """Compute the tensors, by name, that replace base model parameters under the conditions of one vector."""
        return {}

    @contextmanager
    def _activate(self, current: _Pass, weights: dict[str, Tensor]) -> Iterator[None]:
        token = _current_pass.set(current)
        try:
            with swap_weights(self.base_model, weights):
                yield
        finally:
            _current_pass.reset(token)

    def _run(self, inputs: Tensor, vectors: Tensor, rows: int) -> Tensor:
        with self._activate(_Pass(self, self.compute_conditions(vectors), rows), {}):
            return self.base_model(inputs)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run every vector on every row, in one pass if all layers are modulated by hooks."""
        if not self._only_hooks:
            return super().forward(inputs, vectors)
        return self._run(inputs, vectors, len(inputs)).unflatten(0, (len(vectors), -1))

    def forward_per_row(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run each row under its own vector, in one pass if all layers are modulated by hooks."""
        return self._run(inputs, vectors, 1)[:, None] if self._only_hooks else super().forward_per_row(inputs, vectors)

    def solution(self, vector: Tensor) -> Solution:
        """Return a function that gives a context in which the hooks and the weights are those of `vector`."""
        conditions = self.compute_conditions(vector[None])
        return self._solution(conditions, self.compute_replacement_weights(conditions))

    def _solution(self, conditions: Any, weights: dict[str, Tensor]) -> Solution:
        return partial(self._activate, _Pass(self, conditions, None), weights)

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return the base model's trainable matrices."""
        return get_trainable_matrices(self.base_model)

    def copy_without_hooks(self) -> nn.Module:
        """Copy the base model without the conditioner's hooks."""
        base_model = copy_modules(self.base_model)
        for layer in base_model.modules():
            for key in [key for key, hook in layer._forward_hooks.items() if isinstance(hook, _Hook)]:
                del layer._forward_hooks[key]
        return base_model


def reshape_for_axis(values: Tensor, axis: int, dimensions: int) -> Tensor:
    """Reshape values for each channel so that they broadcast over a layer's output.

    Args:
        values: Shape (vectors, channels).
        axis: The output's channel axis.
        dimensions: The output's number of axes.

    Returns:
        A view with the vectors on a first axis, followed by `dimensions` axes that have size 1 except for `axis`.
    """
    shape = [1] * dimensions
    shape[axis] = values.shape[1]
    return values.view(len(values), *shape)
