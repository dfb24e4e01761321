"""The codec's pictures, cut from the two photographs that come with scikit-learn.

They are by danielbuechele and vultilion on Flickr, under CC BY 2.0.
"""

from collections.abc import Iterator, Sequence

import torch
from sklearn.datasets import load_sample_images
from torch import Tensor

from gmooar.network.codec.spec import TRAINING_BATCHES
from gmooar.schema.results import Split

_PICTURE_SIDE = 128
_PATCH_SIDE = 32
_BATCH_SIZE = 24
_HELD_OUT: dict[Split, list[tuple[int, int, int]]] = {
    "validation": [(0, 96, 128), (1, 160, 256), (0, 224, 0), (1, 32, 256)],
    "test": [(0, 224, 128), (1, 160, 384), (0, 224, 384), (1, 288, 256)],
}
"""Each held-out picture's photograph, and its top and left edge there."""


def load_photographs() -> Tensor:
    """Return the photographs, shape (2, 3, height, width), with values from 0 to 1."""
    return torch.stack([torch.tensor(image) for image in load_sample_images().images]).permute(0, 3, 1, 2) / 255


def _cut(photographs: Tensor, places: Sequence[Sequence[int]], side: int) -> Tensor:
    return torch.stack([photographs[index, :, top : top + side, left : left + side] for index, top, left in places])


def cut_held_out(photographs: Tensor, split: Split) -> Tensor:
    """Cut the pictures of a `split` from the `photographs`."""
    return _cut(photographs, _HELD_OUT[split], _PICTURE_SIDE)


class TrainingPatches:
    """A loader of random patches, mirrored at random, that share no pixel with a held-out picture.

    Args:
        photographs: What `load_photographs` returned.
    """

    def __init__(self, photographs: Tensor) -> None:
        self._photographs = photographs
        count, _, height, width = photographs.shape
        is_free = torch.ones(count, height - _PATCH_SIDE + 1, width - _PATCH_SIDE + 1, dtype=torch.bool)
        for index, top, left in (place for places in _HELD_OUT.values() for place in places):
            rows = slice(max(top - _PATCH_SIDE + 1, 0), top + _PICTURE_SIDE)
            columns = slice(max(left - _PATCH_SIDE + 1, 0), left + _PICTURE_SIDE)
            is_free[index, rows, columns] = False
        # Much of what is left is sky or background, so a patch is drawn more often the more detail it has.
        edges = (photographs - photographs.roll((1, 1), dims=(2, 3))).abs().mean(dim=1, keepdim=True)
        detail = torch.nn.functional.avg_pool2d(edges, (_PATCH_SIDE, 1), stride=1)
        detail = torch.nn.functional.avg_pool2d(detail, (1, _PATCH_SIDE), stride=1)[:, 0]
        self.corners = is_free.nonzero()
        self._chances = detail[is_free]

    def __len__(self) -> int:
        return TRAINING_BATCHES

    def __iter__(self) -> Iterator[tuple[Tensor]]:
        drawn = torch.multinomial(self._chances, TRAINING_BATCHES * _BATCH_SIZE, replacement=True)
        for corners in self.corners[drawn].split(_BATCH_SIZE):
            patches = _cut(self._photographs, corners.tolist(), _PATCH_SIDE)
            yield (patches.flip([axis for axis in (2, 3) if torch.rand(()) < 0.5]),)
