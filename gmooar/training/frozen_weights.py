"""Frozen weights come from the problem's own code each time, so a checkpoint refers to them and does not hold them."""

import zlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gmooar.storage.checkpoint import Reference

_WORTH_A_REFERENCE = 2**20  # bytes in all. Fewer are stored, and then need not come out the same


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)


class FrozenWeights:
    def __init__(self, untrained: nn.Module) -> None:
        named = untrained.named_parameters(remove_duplicate=False)
        frozen = {name: weight for name, weight in named if not weight.requires_grad}
        self._weights = frozen if sum(weight.nbytes for weight in frozen.values()) > _WORTH_A_REFERENCE else {}
        self._checksums = {name: _checksum(weight) for name, weight in self._weights.items()}

    def references(self, tensors: Mapping[str, Tensor]) -> dict[str, Reference]:
        """For those of a checkpoint's tensors that are still what the problem made."""
        weights = {key: name for key in tensors if (name := key.rpartition("/")[2]) in self._weights}
        found = {key: Reference(name, _checksum(tensors[key])) for key, name in weights.items()}
        return {key: reference for key, reference in found.items() if self.has(reference)}

    def has(self, reference: Reference) -> bool:
        return self._checksums.get(reference.weight) == reference.checksum

    def tensor(self, reference: Reference) -> Tensor:
        return self._weights[reference.weight].detach().clone()
