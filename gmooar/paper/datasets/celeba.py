"""CelebA (Liu et al., 2015), from the user's own copy. Images stay on disk, and a batch holds their numbers."""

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
from gmooar.core.tensor_problem import Batch, shuffled_rows
from gmooar.errors import InputError
from gmooar.io.images.decoding import on_background
from gmooar.paper.datasets.convolutional import EfficientNet
from gmooar.paper.datasets.image_problem import ImageProblem
from gmooar.paper.datasets.image_specs import CelebaSpec
from gmooar.runtime.downloads import data_folder
from gmooar.schema.results import Split

_SIDE = 64
_IMAGES, _ATTRIBUTES, _PARTITION = "img_align_celeba", "list_attr_celeba.txt", "list_eval_partition.txt"
_READERS = min(os.cpu_count() or 1, 8)


def _cropped(image: Image.Image) -> Image.Image:
    return ImageOps.fit(image.convert("RGB"), (_SIDE, _SIDE), Image.Resampling.BILINEAR)


def _listing(folder: Path, tasks: list[str]) -> pd.DataFrame:
    """By file name: `split` as 0, 1 or 2, and each task's label as a bool."""
    if missing := [name for name in (_IMAGES, _ATTRIBUTES, _PARTITION) if not (folder / name).exists()]:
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
    rows_at_once = 256
    gallery_candidates = 24

    def __init__(self, spec: CelebaSpec) -> None:
        self.description = spec.describe()
        self.classes = [["no", "yes"]] * len(spec.tasks)
        self._folder = data_folder() / "celeba"

    @classmethod
    def from_spec(cls, spec: CelebaSpec, table: object) -> Self:
        """No face is stored with a model. It predicts anywhere, but is scored only where the data is."""
        return cls(spec)

    @cached_property
    def _files(self) -> pd.DataFrame:
        return _listing(self._folder, self.description.objective_names).sample(frac=1, random_state=0)

    @cached_property
    def _splits(self) -> dict[str, Batch]:
        labels = torch.tensor(self._files.drop(columns="split").to_numpy(np.uint8))
        everything, splits = Batch(torch.arange(len(labels)), labels), torch.tensor(self._files["split"].to_numpy())
        return {name: everything.take(splits == code) for code, name in enumerate(("train", "validation", "test"))}

    def runs_well_on(self, gpu: torch.device) -> bool:
        return True

    @property
    def rows(self) -> dict[str, int]:
        return {name: len(split.inputs) for name, split in self._splits.items()}

    def build_network(self) -> EfficientNet:
        return EfficientNet(self.objectives)

    def _read(self, numbers: Tensor) -> Tensor:
        images = []
        for name in self._files.index[numbers.numpy()]:
            path = self._folder / _IMAGES / name
            try:
                with Image.open(path) as image:
                    images.append(np.asarray(_cropped(image)))
            except OSError as error:
                raise InputError("problem", f"{path} cannot be read ({error.strerror or error})") from None
        return torch.from_numpy(np.stack(images))

    def _streamed(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """Reads a few batches ahead, in threads: Pillow decodes without the interpreter's lock."""
        with ThreadPoolExecutor(_READERS) as pool:
            ahead: deque[Future[Tensor]] = deque()
            for numbers in batches:
                ahead.append(pool.submit(self._read, numbers))
                if len(ahead) > _READERS:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)

    def loaded(self, inputs: Tensor) -> Iterator[Tensor]:
        return self._streamed(inputs.split(self.rows_at_once))

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        assert batch_size
        rows = shuffled_rows(self.rows["train"], batch_size, seed, start, torch.device("cpu"))
        to_read, labelled = itertools.tee(map(self._splits["train"].take, rows))
        shares = (batch.inputs[self.processes.share(len(batch.inputs))] for batch in to_read)
        for pixels, batch in zip(self._streamed(shares), labelled, strict=True):
            # The other processes' images are never looked at, and so are not read.
            whole = torch.zeros(len(batch.inputs), *pixels.shape[1:], device=device)
            whole[self.processes.share(len(whole))] = pixels.to(device)
            yield Batch(whole, batch.targets.to(device))

    def held_out(self, split: Split) -> Batch:
        return self._splits[split]

    def fitted(self, image: Image.Image) -> Image.Image:
        return _cropped(on_background(image, "white"))
