"""CelebA (Liu et al., 2015), from the user's own copy. Images stay on disk, and a split holds only their indices."""

import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor

from gmooar.core.capabilities import ChoosesDevice
from gmooar.core.tensor_problem import Batch, iterate_shuffled_rows
from gmooar.errors import InputError
from gmooar.io.images.decoding import add_background
from gmooar.paper.datasets.convolutional import EfficientNet
from gmooar.paper.datasets.image_problem import ImageProblem
from gmooar.paper.datasets.image_specs import CelebaSpec
from gmooar.runtime.downloads import get_data_folder
from gmooar.schema.results import Split

_SIDE = 64
_IMAGES = "img_align_celeba"
_ATTRIBUTES = "list_attr_celeba.txt"
_PARTITION = "list_eval_partition.txt"
_READERS = min(os.cpu_count() or 1, 8)


def _crop(image: Image.Image) -> Image.Image:
    return ImageOps.fit(image.convert("RGB"), (_SIDE, _SIDE), Image.Resampling.BILINEAR)


def _read_listing(folder: Path, tasks: list[str]) -> pd.DataFrame:
    """Read a frame that is indexed by file name, with `split` as 0, 1 or 2, and each task's label as a bool."""
    missing = [name for name in (_IMAGES, _ATTRIBUTES, _PARTITION) if not (folder / name).exists()]
    if missing:
        cause = f"CelebA cannot be downloaded for you, and {folder} lacks {', '.join(missing)}"
        raise InputError("problem", f"{cause}: put your copy there, or point GMOOAR_DATA at the folder that holds it")
    try:
        attributes = pd.read_csv(folder / _ATTRIBUTES, sep=r"\s+", skiprows=1)[tasks]
        splits = pd.read_csv(folder / _PARTITION, sep=r"\s+", names=["split"], index_col=0).astype(int)
        listing = splits.join(attributes.astype(int), how="inner", validate="one_to_one")
        if set(listing["split"]) != {0, 1, 2} or not listing[tasks].isin([1, -1]).all(axis=None):
            raise ValueError("splits must be 0, 1 and 2, all three, and labels 1 or -1")
    except (KeyError, ValueError) as error:
        cause = f"{_ATTRIBUTES} and {_PARTITION} in {folder} are not laid out as CelebA's are ({error})"
        raise InputError("problem", cause) from None
    return listing.assign(**{task: listing[task] == 1 for task in tasks})


class CelebaProblem(ImageProblem, ChoosesDevice):
    """The classification of several attributes of a face, with one objective for each.

    Args:
        spec: Names the attributes.
    """

    rows_at_once = 256
    gallery_candidates = 24

    def __init__(self, spec: CelebaSpec) -> None:
        self.description = spec.describe()
        self.classes = [["no", "yes"]] * len(spec.tasks)
        self._folder = get_data_folder() / "celeba"

    @classmethod
    def from_spec(cls, spec: CelebaSpec, table: object) -> Self:
        """Build the problem without reading data. A model stores no face, so it is scored only where the data is."""
        return cls(spec)

    @cached_property
    def _files(self) -> pd.DataFrame:
        return _read_listing(self._folder, self.description.objective_names).sample(frac=1, random_state=0)

    @cached_property
    def _splits(self) -> dict[str, Batch]:
        labels = torch.tensor(self._files.drop(columns="split").to_numpy(np.uint8))
        everything = Batch(torch.arange(len(labels)), labels)
        splits = torch.tensor(self._files["split"].to_numpy())
        return {name: everything.take(splits == code) for code, name in enumerate(("train", "validation", "test"))}

    def runs_well_on(self, gpu: torch.device) -> bool:
        """Return True, since the network is large enough to gain from any GPU."""
        return True

    @property
    def rows(self) -> dict[str, int]:
        """The number of images in each of CelebA's own splits."""
        return {name: len(split.inputs) for name, split in self._splits.items()}

    def build_network(self) -> EfficientNet:
        """Build an EfficientNet-B4 with one logit for each attribute."""
        return EfficientNet(self.objectives)

    def _read(self, indices: Tensor) -> Tensor:
        images = []
        for name in self._files.index[indices.numpy()]:
            path = self._folder / _IMAGES / name
            try:
                with Image.open(path) as image:
                    images.append(np.asarray(_crop(image)))
            except OSError as error:
                raise InputError("problem", f"{path} cannot be read ({error.strerror or error})") from None
        return torch.from_numpy(np.stack(images))

    def _stream(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield the pixels of batches of indices. Threads read ahead, since Pillow decodes without the GIL."""
        with ThreadPoolExecutor(_READERS) as pool:
            ahead: deque[Future[Tensor]] = deque()
            for indices in batches:
                ahead.append(pool.submit(self._read, indices))
                if len(ahead) > _READERS:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)

    def load_inputs(self, inputs: Tensor) -> Iterator[Tensor]:
        """Read the images whose indices are `inputs` from disk, in pieces."""
        return self._stream(inputs.split(self.rows_at_once))

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        """Yield shuffled training batches from disk. The rows of other processes are left as zeros."""
        assert batch_size
        rows = iterate_shuffled_rows(self.rows["train"], batch_size, seed, start, torch.device("cpu"))
        to_read, labelled = itertools.tee(map(self._splits["train"].take, rows))
        shares = (batch.inputs[self.processes.get_shard(len(batch.inputs))] for batch in to_read)
        for pixels, batch in zip(self._stream(shares), labelled, strict=True):
            # The other processes' images are never looked at, and so are not read.
            whole = torch.zeros(len(batch.inputs), *pixels.shape[1:], device=device)
            whole[self.processes.get_shard(len(whole))] = pixels.to(device)
            yield Batch(whole, batch.targets.to(device))

    def held_out(self, split: Split) -> Batch:
        """Return the indices of a split's images, and their labels."""
        return self._splits[split]

    def preprocess(self, image: Image.Image) -> Image.Image:
        """Put the image on white, and crop and scale it to 64 x 64."""
        return _crop(add_background(image, "white"))
