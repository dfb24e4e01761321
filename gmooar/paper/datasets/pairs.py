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

from gmooar.core.tensor_problem import Batch, iterate_shuffled_rows
from gmooar.errors import InputError
from gmooar.io.images.decoding import add_background
from gmooar.paper.datasets.convolutional import PAIR_SIDE, LeNet
from gmooar.paper.datasets.image_problem import ImageProblem
from gmooar.paper.datasets.image_specs import IDX_FILES, PairsSpec, Source
from gmooar.paper.datasets.settings import LeNetShape
from gmooar.runtime.downloads import Remote, fetch_file
from gmooar.schema.results import Split

_SIDE = 28
_LARGEST_INSET = 4
_HELD_OUT_FILE = "held-out.safetensors.zz"
_CLOTHES = ["T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]

Labelled = tuple[np.ndarray, np.ndarray]
"""Images of shape (count, 28, 28), and their labels."""


def _read_idx(remote: Remote) -> np.ndarray:
    path = fetch_file(remote)
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
        raise InputError("problem", f"{path} is not the file at {remote.url} ({error}): replace or remove it") from None


def load_single_images(source: Source) -> dict[str, Labelled]:
    """Load the single images of a `source` and their labels, by split. No image is in two splits.

    Raises:
        InputError: If a file cannot be downloaded or read.
    """
    if source == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        order = np.random.default_rng(0).permutation(len(digits.target))
        enlarged = functional.interpolate(torch.from_numpy(digits.images[order])[:, None], (20, 16), mode="bicubic")
        images = functional.pad((enlarged[:, 0] * 20 - 50).clamp(0, 255), (6, 6, 4, 4)).byte().numpy()
        train, test = np.split(images, [1440])
        train_labels, test_labels = np.split(digits.target[order], [1440])
    else:
        train, train_labels, test, test_labels = map(_read_idx, IDX_FILES[source])
    cut = len(train) * 9 // 10
    return {
        "train": (train[:cut], train_labels[:cut]),
        "validation": (train[cut:], train_labels[cut:]),
        "test": (test, test_labels),
    }


def make_pairs(first: Labelled, second: Labelled, count: int, random: np.random.Generator) -> Batch:
    """Draw pairs of images, and overlay each pair by the pixel-wise maximum.

    Each image lies 0 to 4 pixels in from its corner.

    Args:
        first: The images for the top left, and their labels.
        second: Those for the bottom right. If this is the same object as `first`, a pair's labels differ.
        count: The number of pairs.
        random: Draws the images and their places.

    Returns:
        Pixels of shape (count, 36, 36, 1), and labels of shape (count, 2).
    """
    first_images, first_labels = first
    second_images, second_labels = second
    left = random.integers(len(first_labels), size=count)
    right = random.integers(len(second_labels), size=count)
    if first is second:
        alike = first_labels[left] == second_labels[right]
        while alike.any():
            right[alike] = random.integers(len(second_labels), size=alike.sum())
            alike = first_labels[left] == second_labels[right]
    canvas = np.zeros((count, PAIR_SIDE, PAIR_SIDE), np.uint8)
    insets = range(_LARGEST_INSET + 1)
    for images, chosen, start in ((first_images, left, 0), (second_images, right, PAIR_SIDE - _SIDE - _LARGEST_INSET)):
        places = random.integers(len(insets) ** 2, size=count)
        for place, (top, side) in enumerate(itertools.product(insets, insets)):
            rows = np.flatnonzero(places == place)
            window = rows, slice(start + top, start + top + _SIDE), slice(start + side, start + side + _SIDE)
            canvas[window] = np.maximum(canvas[window], images[chosen[rows]])
    labels = np.stack([first_labels[left], second_labels[right]], axis=1).astype(np.uint8)
    return Batch(torch.from_numpy(canvas[..., None]), torch.from_numpy(labels))


class PairsProblem(ImageProblem):
    """The classification of both images of an overlapping pair, with one objective for each.

    Args:
        spec: Names the images' sources, and the number of pairs.
        held_out: The validation and test pairs of a saved model. By default, all splits are made from the sources.
    """

    Settings = LeNetShape
    rows_at_once = 512
    gallery_candidates = 256

    def __init__(self, spec: PairsSpec, held_out: dict[str, Batch] | None = None) -> None:
        self.description = spec.describe()
        self.classes = [_CLOTHES if source == "fashion" else list("0123456789") for source in spec.sources]
        self._spec, self._pairs, self._held_out = spec, spec.pairs, held_out

    @classmethod
    def from_spec(cls, spec: PairsSpec, table: object) -> Self:
        """Build the problem, and make its pairs at once."""
        problem = cls(spec)
        problem._splits  # noqa: B018 (made now, so that the problem's copies share them)
        return problem

    @classmethod
    def from_files(cls, spec: PairsSpec, files: Mapping[str, bytes]) -> Self:
        """Restore the problem. If the files lack the held-out images, those are made again when first needed."""
        if _HELD_OUT_FILE not in files:
            return cls(spec)
        held = safetensors.torch.load(zlib.decompress(files[_HELD_OUT_FILE]))
        held_out = {split: Batch(held[f"{split}.inputs"], held[f"{split}.targets"]) for split in ("validation", "test")}
        return cls(spec, held_out)

    @cached_property
    def _splits(self) -> dict[str, Batch]:
        """The pairs are the same for every seed, so that runs can be compared."""
        if self._held_out is not None:
            return self._held_out
        sources = {source: load_single_images(source) for source in set(self._spec.sources)}
        random = np.random.default_rng(0)
        first, second = (sources[source] for source in self._spec.sources)
        return {name: make_pairs(first[name], second[name], count, random) for name, count in self._pairs.items()}

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        """Pack the held-out images if `include_data`, so that the model can be scored without the data folder."""
        if not include_data:
            return {}
        held = {}
        for split in ("validation", "test"):
            held[f"{split}.inputs"] = self._splits[split].inputs
            held[f"{split}.targets"] = self._splits[split].targets
        return {_HELD_OUT_FILE: zlib.compress(safetensors.torch.save(held), level=1)}

    @property
    def rows(self) -> dict[str, int]:
        """The number of pairs in each split."""
        return self._pairs

    def build_network(self) -> LeNet:
        """Build a LeNet with the recipe's settings."""
        return LeNet(**dict(self.settings))

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        """Move the whole training split to the device, and yield shuffled batches of it."""
        assert batch_size
        train = self._splits["train"].to(device)
        chosen = map(train.take, iterate_shuffled_rows(self.rows["train"], batch_size, seed, start, device))
        return (Batch(pixels.float(), labels) for pixels, labels in chosen)

    def held_out(self, split: Split) -> Batch:
        """Return a split's pixels and labels."""
        return self._splits[split]

    def preprocess(self, image: Image.Image) -> Image.Image:
        """Convert the image to 36 x 36 and light on dark, like the training images, even if it is dark on light."""
        dark, light = (np.asarray(add_background(image, colour).convert("L")) for colour in ("black", "white"))
        grey = dark if dark.std() >= light.std() else light  # a clear background must not hide the ink
        border = np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]])
        if np.median(border) > 127:
            grey = 255 - grey
        padded = ImageOps.pad(Image.fromarray(grey), (PAIR_SIDE, PAIR_SIDE), color=int(grey.min()))
        return ImageOps.autocontrast(padded)
