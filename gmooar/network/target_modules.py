"""Which layers or weights of a caller's network the preference may change."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
from torch import nn

from gmooar.core.layers import Layer, find_layers
from gmooar.core.weights import self_updated, steerable, without_nested_tensors
from gmooar.errors import InputError
from gmooar.network.measures import WithLosses, network_in


class Steering:
    def __init__(
        self, copy: Callable[[], nn.Module], run: Callable[[nn.Module], None], names: Sequence[str] | None
    ) -> None:
        """`copy` gives a network to experiment on, and `run` passes a batch through it. `names` are the caller's."""
        self._copy, self._run, self._names = copy, run, names or []

    def _named(self, plain: nn.Module) -> list[str] | None:
        known = dict(network_in(plain).named_modules())
        if unknown := [name for name in self._names if name not in known]:
            raise InputError("layers", f"the network has no {unknown[0]!r}; see its `named_modules()`")
        prefix = "network." if isinstance(plain, WithLosses) else ""
        return [f"{prefix}{name}".rstrip(".") for name in self._names] or None

    def _self_updated(self, plain: nn.Module) -> set[str]:
        with torch.random.fork_rng([]):
            return self_updated(plain, partial(self._run, plain))

    def layers(self, in_weights: bool) -> list[Layer]:
        plain = self._copy().eval()
        without_nested_tensors(plain)
        found = find_layers(plain, partial(self._run, plain), self._named(plain), in_weights)
        busy = {name.rpartition(".")[0] for name in self._self_updated(plain)} if in_weights else set()
        return [layer for layer in found if not (layer.in_weights and layer.name in busy)] or found

    @cached_property
    def weights(self) -> list[str]:
        plain = self._copy()
        names = steerable(plain, self._named(plain))
        busy = self._self_updated(plain)
        if names := [name for name in names if name not in busy]:
            return names
        if self._names:
            raise InputError("layers", 'they have no weights to update: name others, or use `conditioning="film"`')
        raise InputError("model", "it has no weights that may change")
