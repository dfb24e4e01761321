"""Conditioners that give each solution a whole set of weights, as one flat vector."""

from abc import abstractmethod
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import vmap

from gmooar.core.conditioner import Conditioner, Solution
from gmooar.core.weights import (
    copy_modules,
    disable_nested_tensors,
    find_frozen_norms,
    find_owner,
    get_weight_names,
    swap_weights,
    weights_lock,
)
from gmooar.errors import InputError

_MOST_PARAMETERS = 100_000_000


def flatten_weights(network: nn.Module) -> Tensor:
    """Concatenate the trainable weights of a `network` into one detached vector.

    Raises:
        InputError: If no weight is trainable.
    """
    weights = [weight.detach().flatten() for weight in network.parameters() if weight.requires_grad]
    if not weights:
        raise InputError("method", "nothing can train: every parameter is frozen, and only GMOOAR can use `layers`")
    return torch.cat(weights)


class Functional(Conditioner):
    """A conditioner that runs the base model with other weights for each vector.

    Args:
        base_model: The network. Its trainable parameters are replaced by placeholders.
        copies: How many times over the conditioner will hold the base model's weights.

    Attributes:
        size: The number of the base model's trainable weights.

    Raises:
        InputError: If the base model updates running statistics, or the copies would have too many weights.
    """

    def __init__(self, base_model: nn.Module, copies: int) -> None:
        super().__init__()
        unfrozen = set(base_model.modules()) - set(find_frozen_norms(base_model))
        if any(getattr(layer, "track_running_stats", False) for layer in unfrozen):
            raise InputError("method", "its solutions cannot share batch norm's statistics: choose GMOOAR or COSMOS")
        disable_nested_tensors(base_model)  # as its stored models were trained
        names = {weight: aliases for weight, aliases in get_weight_names(base_model).items() if weight.requires_grad}
        self.size = sum(weight.numel() for weight in names)
        if copies * self.size > _MOST_PARAMETERS:
            cause = f"it would hold {copies} times the network's {self.size:,} weights, and the limit is"
            raise InputError("method", f"{cause} {_MOST_PARAMETERS:,} in all: choose GMOOAR or COSMOS")
        self._names, self._shapes = list(names.values()), [weight.shape for weight in names]
        for weight, aliases in names.items():
            for name in aliases:  # placeholders, which are neither counted, trained nor saved
                layer, attribute = find_owner(base_model, name)
                layer._parameters.pop(attribute, None)
                layer.register_buffer(attribute, weight.detach(), persistent=False)
        self.base_model = base_model

    @abstractmethod
    def compute_flat_weights(self, vectors: Tensor) -> Tensor:
        """Compute the flat weights, shape (vectors, size), for `vectors` of shape (vectors, objectives)."""

    def _unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        """Split flat weights into the base model's tensors, by name. A tied weight appears under each of its names."""
        parts = flat.split([shape.numel() for shape in self._shapes])
        shaped = (part.view(shape) for part, shape in zip(parts, self._shapes, strict=True))
        return {name: part for aliases, part in zip(self._names, shaped, strict=True) for name in aliases}

    def _call(self, flat: Tensor, inputs: Tensor) -> Tensor:
        with weights_lock, swap_weights(self.base_model, self._unflatten(flat)):
            return self.base_model(inputs)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run every vector's weights on every row, with `vmap` where that is faster than a loop."""
        weights = self.compute_flat_weights(vectors)
        # Batched convolutions become grouped ones, which a CPU runs more slowly than one network after another.
        if len(vectors) == 1 or (inputs.ndim > 2 and inputs.is_cpu):
            return torch.stack([self._call(flat, inputs) for flat in weights])
        return vmap(self._call, in_dims=(0, None))(weights, inputs)

    def solution(self, vector: Tensor) -> Solution:
        """Return a function whose context swaps the vector's weights into the base model."""
        return partial(swap_weights, self.base_model, self._unflatten(self.compute_flat_weights(vector[None])[0]))

    @torch.no_grad()
    def frozen(self, vector: Tensor) -> nn.Module:
        """Copy the base model, with the vector's weights as its parameters. Tied weights stay tied."""
        base_model = copy_modules(self.base_model)
        weights = self._unflatten(self.compute_flat_weights(vector[None])[0])
        for aliases in self._names:
            weight = nn.Parameter(weights[aliases[0]].clone())
            for name in aliases:
                layer, attribute = find_owner(base_model, name)
                setattr(layer, attribute, weight)
        return base_model
