"""Low-rank conditioning in weight space, `W + sum_i r_i B_i A_i`. It needs to know nothing about a layer."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gmooar.conditioners.lora_layer import LoraLayer
from gmooar.conditioners.settings import LowRankSettings
from gmooar.core.conditioner import Conditioner, NetworkFactory, Solution, TargetWeightsConfig
from gmooar.core.weights import (
    copy_modules,
    find_owner,
    get_trainable_matrices,
    get_weight_names,
    swap_weights,
    weights_lock,
)


class LowRankConfig(LowRankSettings, TargetWeightsConfig):
    """The updates' settings, with their rank and the weights that they change."""


class _Offsets(nn.Module):
    """A full update for each objective, for a weight that is small: a bias, a norm's scale or a scalar."""

    def __init__(self, weight: Tensor, config: LowRankConfig) -> None:
        super().__init__()
        dtype = torch.promote_types(weight.dtype, torch.float32)
        self.offsets = nn.Parameter(torch.zeros(weight.numel(), config.objectives, dtype=dtype))

    def merge(self, weight: Tensor, vector: Tensor) -> Tensor:
        """Compute `weight` plus the offsets, mixed by `vector`."""
        offsets = self.offsets
        is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined]
        if weight.ndim == 1 and weight.dtype == offsets.dtype and not is_traced:
            return torch.addmv(weight, offsets, vector.to(offsets.dtype))
        return (weight + (offsets @ vector.to(offsets.dtype)).view(weight.shape)).to(weight.dtype)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Compute what the offsets of a bias add to a linear layer's output."""
        return vectors.to(self.offsets.dtype) @ self.offsets.T


def _build_update(weight: Tensor, config: LowRankConfig) -> nn.Module:
    if weight.ndim > 1:
        return LoraLayer(weight, config.objectives, config.rank, config.gain)
    return _Offsets(weight, config)


class _NotLinearError(Exception):
    """A use of an updated weight other than in a linear layer whose inputs have the rows on their first axis."""


class _RowByRow(TorchFunctionMode):
    """A mode that adds each row's own update to a linear layer's output, and refuses other uses of updated weights."""

    def __init__(self, updates: dict[int, Any], vectors: Tensor) -> None:
        super().__init__()
        self._updates, self._vectors = updates, vectors

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **kwargs or {})
        used = [self._updates[id(leaf)] for leaf in tree_leaves((args, kwargs)) if id(leaf) in self._updates]
        if not used or not any(isinstance(leaf, Tensor) for leaf in tree_leaves(output)):
            return output
        if func is not functional.linear or not args or id(args[0]) in self._updates:
            raise _NotLinearError
        if args[0].ndim < 2 or len(args[0]) != len(self._vectors):
            raise _NotLinearError
        middle_axes = [1] * (args[0].ndim - 2)
        vectors = self._vectors.view(len(self._vectors), *middle_axes, -1)
        return sum((update(args[0], vectors).to(output.dtype) for update in used), output)


class LowRank(Conditioner):
    """A conditioner that gives each objective a low-rank update of each target weight, and mixes them by the vector.

    Tied weights share one update, so they stay tied.

    Args:
        network: Builds a new base model.
        config: The target weights, and the rank and gain of their updates.
    """

    Config = LowRankConfig

    def __init__(self, network: NetworkFactory, config: LowRankConfig) -> None:
        super().__init__()
        self.base_model = network()
        names, weights = (
            get_weight_names(self.base_model),
            [self.base_model.get_parameter(name) for name in config.weights],
        )
        self._names = [names[weight] for weight in weights]
        self.updates: Any = nn.ModuleList(_build_update(weight, config) for weight in weights)
        for layer in self.base_model.modules():
            if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                layer.sparse = False  # the update's gradient is dense

    @property
    def _weights(self) -> list[Tensor]:
        return [getattr(*find_owner(self.base_model, names[0])) for names in self._names]

    def _merge_updates(self, vector: Tensor) -> list[Tensor]:
        return [update.merge(weight, vector) for update, weight in zip(self.updates, self._weights, strict=True)]

    def solution(self, vector: Tensor) -> Solution:
        """Return a function that gives a context in which the weights have the updates of `vector` merged in."""
        merged = zip(self._names, self._merge_updates(vector), strict=True)
        by_name = {name: weight for names, weight in merged for name in names}
        return partial(swap_weights, self.base_model, by_name)

    def forward_per_row(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run each row under its own vector, in one pass if only linear layers have updates.

        Those layers' inputs must hold the rows on their first axis. Otherwise, each row gets a pass of its own.
        """
        with weights_lock, suppress(_NotLinearError):
            updates = {id(weight): update for weight, update in zip(self._weights, self.updates, strict=True)}
            with _RowByRow(updates, vectors):
                return self.base_model(inputs)[:, None]
        return super().forward_per_row(inputs, vectors)

    @torch.no_grad()
    def frozen(self, vector: Tensor) -> nn.Module:
        """Copy the base model, with the updates of `vector` merged into its weights."""
        base_model = copy_modules(self.base_model)
        for names, weight in zip(self._names, self._merge_updates(vector), strict=True):
            base_model.get_parameter(names[0]).copy_(weight)
        return base_model

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return the base model's trainable matrices."""
        return get_trainable_matrices(self.base_model)
