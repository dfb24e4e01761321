"""Lets a checkpoint refer to frozen weights instead of storing them, since the problem's code rebuilds them."""

import zlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gmooar.storage.checkpoint import FrozenWeightReference

_MAX_STORED_BYTES = 2**20  # frozen weights of up to this total size are stored, so they need not be reproducible


def _compute_checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)


class FrozenWeights:
    """A network's frozen weights, with the checksums that they had before training.

    Args:
        untrained: The network as the problem's code built it.
    """

    def __init__(self, untrained: nn.Module) -> None:
        named = untrained.named_parameters(remove_duplicate=False)
        frozen = {name: weight for name, weight in named if not weight.requires_grad}
        self._weights = frozen if sum(weight.nbytes for weight in frozen.values()) > _MAX_STORED_BYTES else {}
        self._checksums = {name: _compute_checksum(weight) for name, weight in self._weights.items()}

    def find_references(self, tensors: Mapping[str, Tensor]) -> dict[str, FrozenWeightReference]:
        """Return a reference, by key, for each of a checkpoint's `tensors` that is an unchanged frozen weight."""
        references = {}
        for key, tensor in tensors.items():
            name = key.rpartition("/")[2]
            if name in self._weights:
                reference = FrozenWeightReference(name, _compute_checksum(tensor))
                if self.matches(reference):
                    references[key] = reference
        return references

    def matches(self, reference: FrozenWeightReference) -> bool:
        """Return whether `reference` has the name and the checksum of one of these weights."""
        return self._checksums.get(reference.weight) == reference.checksum

    def copy_weight(self, reference: FrozenWeightReference) -> Tensor:
        """Return a copy of the weight that `reference` names."""
        return self._weights[reference.weight].detach().clone()
