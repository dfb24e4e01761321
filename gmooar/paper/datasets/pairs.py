"""Two small images that overlap, one towards the top left and one towards the bottom right."""

import gzip
import itertools
import zlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Self

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageOps
from torch.nn import functional

from gmooar.core.tensor_problem import Batch, shuffled_rows
from gmooar.errors import InputError
from gmooar.io.images.decoding import on_background
from gmooar.paper.datasets.convolutional import PAIR_SIDE, LeNet
from gmooar.paper.datasets.image_problem import ImageProblem
from gmooar.paper.datasets.image_specs import IDX_FILES, PairsSpec, Source
from gmooar.paper.datasets.settings import LeNetShape
from gmooar.runtime.downloads import Remote, local_copy
from gmooar.schema.results import Split

_SIDE = 28
_LARGEST_INSET = 4
_HELD_OUT_FILE = "held-out.safetensors.zz"
_CLOTHES = ["T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]

Labelled = tuple[np.ndarray, np.ndarray]


def _idx(remote: Remote) -> np.ndarray:
    path = local_copy(remote)
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError("problem", f"{path} is not the file at {remote.url} ({error}): replace or remove it") from None


def singles(source: Source) -> dict[str, Labelled]:
    """Images of 28 x 28 and their labels. No image is in two splits."""
    if source == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        order = np.random.default_rng(0).permutation(len(digits.target))
        enlarged = functional.interpolate(torch.from_numpy(digits.images[order])[:, None], (20, 16), mode="bicubic")
        images = functional.pad((enlarged[:, 0] * 20 - 50).clamp(0, 255), (6, 6, 4, 4)).byte().numpy()
        (train, test), (train_labels, test_labels) = (np.split(a, [1440]) for a in (images, digits.target[order]))
    else:
        train, train_labels, test, test_labels = map(_idx, IDX_FILES[source])
    cut = len(train) * 9 // 10
    return {
        "train": (train[:cut], train_labels[:cut]),
        "validation": (train[cut:], train_labels[cut:]),
        "test": (test, test_labels),
    }


def paired(first: Labelled, second: Labelled, count: int, random: np.random.Generator) -> Batch:
    """Merged by maximum, each 0 to 4 pixels in from its corner. Two from one set get different labels."""
    left, right = (random.integers(len(labels), size=count) for _, labels in (first, second))
    while first is second and (alike := first[1][left] == second[1][right]).any():
        right[alike] = random.integers(len(second[1]), size=alike.sum())
    canvas = np.zeros((count, PAIR_SIDE, PAIR_SIDE), np.uint8)
    insets = range(_LARGEST_INSET + 1)
    for images, chosen, start in ((first[0], left, 0), (second[0], right, PAIR_SIDE - _SIDE - _LARGEST_INSET)):
        places = random.integers(len(insets) ** 2, size=count)
        for place, (top, side) in enumerate(itertools.product(insets, insets)):
            rows = np.flatnonzero(places == place)
            window = rows, slice(start + top, start + top + _SIDE), slice(start + side, start + side + _SIDE)
            canvas[window] = np.maximum(canvas[window], images[chosen[rows]])
    labels = np.stack([first[1][left], second[1][right]], axis=1).astype(np.uint8)
    return Batch(torch.from_numpy(canvas[..., None]), torch.from_numpy(labels))


class PairsProblem(ImageProblem):
    Settings = LeNetShape
    rows_at_once = 512
    gallery_candidates = 256

    def __init__(self, spec: PairsSpec, held_out: dict[str, Batch] | None = None) -> None:
        self.description = spec.describe()
        self.classes = [_CLOTHES if source == "fashion" else list("0123456789") for source in spec.sources]
        self._spec, self._pairs, self._held_out = spec, spec.pairs, held_out

    @classmethod
    def from_spec(cls, spec: PairsSpec, table: object) -> Self:
        problem = cls(spec)
        problem._splits  # noqa: B018 (made now, so that the problem's copies share them)
        return problem

    @classmethod
    def from_files(cls, spec: PairsSpec, files: Mapping[str, bytes]) -> Self:
        """Without its held-out images, a model makes them again when it is first scored."""
        if _HELD_OUT_FILE not in files:
            return cls(spec)
        held = safetensors.torch.load(zlib.decompress(files[_HELD_OUT_FILE]))
        return cls(spec, {s: Batch(held[f"{s}.inputs"], held[f"{s}.targets"]) for s in ("validation", "test")})

    @cached_property
    def _splits(self) -> dict[str, Batch]:
        """The pairs are the same for every seed, so that runs can be compared."""
        if self._held_out is not None:
            return self._held_out
        sources, random = {source: singles(source) for source in set(self._spec.sources)}, np.random.default_rng(0)
        first, second = (sources[source] for source in self._spec.sources)
        return {name: paired(first[name], second[name], count, random) for name, count in self._pairs.items()}

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        """With its held-out images, a model can be scored where the data folder is not."""
        if not include_data:
            return {}
        held = {f"{s}.{part}": t for s in ("validation", "test") for part, t in self._splits[s]._asdict().items()}
        return {_HELD_OUT_FILE: zlib.compress(safetensors.torch.save(held), level=1)}

    @property
    def rows(self) -> dict[str, int]:
        return self._pairs

    def build_network(self) -> LeNet:
        return LeNet(**dict(self.settings))

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        assert batch_size
        chosen = map(
            self._splits["train"].to(device).take, shuffled_rows(self.rows["train"], batch_size, seed, start, device)
        )
        return (Batch(pixels.float(), labels) for pixels, labels in chosen)

    def held_out(self, split: Split) -> Batch:
        return self._splits[split]

    def fitted(self, image: Image.Image) -> Image.Image:
        """Light on dark, as the training images are, whichever way round it was drawn."""
        dark, light = (np.asarray(on_background(image, colour).convert("L")) for colour in ("black", "white"))
        grey = dark if dark.std() >= light.std() else light  # a clear background must not hide the ink
        if np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])) > 127:
            grey = 255 - grey
        padded = ImageOps.pad(Image.fromarray(grey), (PAIR_SIDE, PAIR_SIDE), color=int(grey.min()))
        return ImageOps.autocontrast(padded)
