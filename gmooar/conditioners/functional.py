"""Conditioners that give each solution a whole set of weights, as one flat vector."""

import copy
import threading
from abc import abstractmethod
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from gmooar.conditioners.base import Conditioner
from gmooar.errors import InputError

_MOST_PARAMETERS = 100_000_000
_swapping = threading.Lock()  # functional_call puts the weights into the shared module while it runs


def flat_weights(network: nn.Module) -> Tensor:
    return torch.cat([weight.detach().flatten() for weight in network.parameters() if weight.requires_grad])


class Functional(Conditioner):
    def __init__(self, plain: nn.Module, copies: int) -> None:
        """`copies` is how many times over the conditioner will hold the plain network's weights."""
        super().__init__()
        if any(getattr(layer, "track_running_stats", False) for layer in plain.modules()):
            raise InputError("method", "its solutions cannot share batch norm's statistics: choose GMOOAR or COSMOS")
        names: dict[nn.Parameter, list[str]] = defaultdict(list)  # tied weights have several
        for name, weight in plain.named_parameters(remove_duplicate=False):
            if weight.requires_grad:
                names[weight].append(name)
        self.size = sum(weight.numel() for weight in names)
        if copies * self.size > _MOST_PARAMETERS:
            cause = f"it would hold {copies} times the network's {self.size:,} weights, and the limit is"
            raise InputError("method", f"{cause} {_MOST_PARAMETERS:,} in all: choose GMOOAR or COSMOS")
        self._names, self._shapes = list(names.values()), [weight.shape for weight in names]
        for weight, aliases in names.items():
            for name in aliases:  # placeholders, which are neither counted, trained nor saved
                owner, _, attribute = name.rpartition(".")
                plain.get_submodule(owner)._parameters.pop(attribute, None)
                plain.get_submodule(owner).register_buffer(attribute, weight.detach(), persistent=False)
        self.plain = plain

    @abstractmethod
    def weights_of(self, vectors: Tensor) -> Tensor:
        """Shape (vectors, size)."""

    def _named(self, flat: Tensor) -> dict[str, Tensor]:
        parts = flat.split([shape.numel() for shape in self._shapes])
        layout = zip(self._names, self._shapes, parts, strict=True)
        return {name: part.view(shape) for aliases, shape, part in layout for name in aliases}

    def _call(self, flat: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        with _swapping:
            return functional_call(self.plain, self._named(flat), args, kwargs, tie_weights=False)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        weights = self.weights_of(vectors)
        # Batched convolutions become grouped ones, which a CPU runs more slowly than one network after another.
        if len(vectors) == 1 or (inputs.ndim > 2 and inputs.is_cpu):
            return torch.stack([self._call(flat, inputs) for flat in weights])
        return vmap(self._call, in_dims=(0, None))(weights, inputs)

    def at(self, vector: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(self.weights_of(vector[None])[0], *args, **kwargs)

    @torch.no_grad()
    def frozen(self, vector: Tensor) -> nn.Module:
        with _swapping:
            plain = copy.deepcopy(self.plain)
        for name, weight in self._named(self.weights_of(vector[None])[0]).items():
            owner, _, attribute = name.rpartition(".")
            setattr(plain.get_submodule(owner), attribute, nn.Parameter(weight.clone()))
        return plain
