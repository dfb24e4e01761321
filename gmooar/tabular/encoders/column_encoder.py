"""Run one column's pretrained encoder, from a cell's image or text to its embedding."""

import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.io.cells import MISSING_CATEGORY, as_text
from gmooar.io.images.decoding import UnreadableImageError, decode_pixels, read_size
from gmooar.runtime.caching import SharedCache
from gmooar.runtime.cancellation import stop_if_caller_left
from gmooar.runtime.downloads import ProgressCallback, ignore_progress
from gmooar.runtime.hub import fetch_model_files, make_problem_error, require_libraries
from gmooar.schema.pretrained import EncodedKind, UsedEncoder
from gmooar.storage.pretrained import find_stored_files
from gmooar.tabular.encoders.networks import Encoder, ImageEncoder, TextEncoder, copy_with_weights, load_encoder

_BLANKS = "|".join(map(re.escape, sorted(MISSING_CATEGORY - {""})))
_TEXTS_AT_ONCE, _PIXELS_AT_ONCE = 16, 16 * 128 * 128
_SIDE_STEP, _LEAST_SIDE = 32, 64
_MEASURED_IMAGES = 64


class Cells(NamedTuple):
    """The cells of a column that an encoder reads.

    Attributes:
        values: The texts, or the names of the images.
        images: Each image by name, as bytes, base64 or a data URL. None for a column of text.
    """

    values: Sequence[str]
    images: Mapping[str, bytes | str] | None = None

    @classmethod
    def from_series(cls, cells: pd.Series, kind: EncodedKind, images: Mapping[str, bytes]) -> Self:
        """Build the cells from a table's column.

        Args:
            cells: The column.
            kind: Whether it holds images or text.
            images: The table's image files by path, which a column of text ignores.
        """
        return cls([as_text(cell) for cell in cells], images if kind == "image" else None)

    def take(self, rows: Sequence[int]) -> Self:
        """Return the cells at the positions `rows`."""
        return self._replace(values=[self.values[row] for row in rows])

    def content(self, cell: str) -> bytes | str:
        """Return the image that `cell` names or, in a column of text, `cell` itself."""
        return cell if self.images is None else self.images[cell]


class ColumnEncoder(NamedTuple):
    """A loaded encoder for one column.

    Attributes:
        used: The record of the pretrained model, with its input size and embedding width.
        network: The frozen network.
    """

    used: UsedEncoder
    network: Encoder

    @classmethod
    def load_new(cls, model: str, kind: EncodedKind, cells: Cells, side: int | None, report: ProgressCallback) -> Self:
        """Load an encoder for a new run, choose its input size, and check that it gives stable embeddings.

        Args:
            model: The pretrained model's name or folder.
            kind: Whether the column holds images or text.
            cells: The column. The size of its images sets the default `side`.
            side: The side in pixels to scale images to, or None for the default.
            report: Is told the progress of downloading and loading.

        Raises:
            InputError: If the model cannot be loaded, does not take that size, or gives no embedding or a random one.
        """
        require_libraries("timm", "transformers")
        files = fetch_model_files(model, None, report)
        report(f"Loading {model}", 0)
        network = load_encoder(model, files, kind, _BLANKS)
        if isinstance(network, TextEncoder):
            size = network.most_tokens
            width = _measure_width(network, network.tokenize(["A text."]))
        else:
            sides = [side] if side else [min(_choose_side(cells), network.own_side), network.own_side]
            size, width = _find_working_side(network, sides)
            if side and not width:
                cause = f"{model} does not take images of {side} pixels: its own size is {network.own_side}"
                raise InputError(("problem", "image_size"), cause)
        if not width:
            raise make_problem_error(f"{model} gives no embedding for one {kind} alone: choose an encoder")
        if _is_random(network, size):
            raise make_problem_error(
                f"{model} gives another embedding each time that it reads the same {kind}: choose another"
            )
        facts = {"revision": files.revision, "checksum": files.checksum(), "size": size, "width": width}
        return cls(UsedEncoder.model_validate({"kind": kind, "model": model, **facts}), network)

    @classmethod
    def load_stored(cls, used: UsedEncoder, report: ProgressCallback = ignore_progress) -> Self:
        """Load the very encoder that an earlier run `used`, telling `report` the progress of any download."""
        require_libraries("timm", "transformers")
        files = find_stored_files(used.model, used.revision, used.checksum, report)
        return cls(used, load_encoder(used.model, files, used.kind, _BLANKS))

    @property
    def device(self) -> torch.device:
        """The device that the network is on."""
        return next(self.network.parameters()).device

    def prepare(self, cells: Cells) -> Tensor:
        """Turn `cells` into the network's input on its device: token ids, or pixels of shape (rows, side, side, 4).

        Raises:
            InputError: If an image cannot be read.
        """
        if isinstance(self.network, TextEncoder):
            return self.network.tokenize(cells.values).to(self.device)

        def decode(cell: str) -> np.ndarray:
            try:
                return decode_pixels(cells.content(cell), self.used.size)
            except UnreadableImageError as error:
                raise InputError("inputs", f"the image {cell[-80:]!r} {error}") from None

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            images = list(pool.map(decode, cells.values))
        return torch.from_numpy(np.stack(images)).to(self.device)

    def iterate_batches(self, cells: Cells) -> Iterator[list[int]]:
        """Yield batches of positions in `cells`. Texts are grouped by length, since the longest sets a batch's cost."""
        count = max(_PIXELS_AT_ONCE // self.used.size**2, 8) if self.used.kind == "image" else _TEXTS_AT_ONCE
        rows = sorted(range(len(cells.values)), key=lambda row: 0 if cells.images else -len(cells.values[row]))
        return (rows[start : start + count] for start in range(0, len(rows), count))

    @torch.no_grad()
    def embed(self, cells: Cells, tunings: Sequence[Mapping[str, Tensor]] = ({},)) -> Tensor:
        """Embed a column's cells, without gradients.

        Args:
            cells: The texts or the images.
            tunings: Sets of weights, by parameter name, that replace the pretrained ones. Each gives its own embedding,
                and an empty set gives the pretrained model's.

        Returns:
            A tensor of shape (rows, tunings, width), on the CPU.
        """
        embeddings = torch.empty(len(cells.values), len(tunings), self.used.width)
        networks = [copy_with_weights(self.network, weights) if weights else self.network for weights in tunings]
        for rows in self.iterate_batches(cells):
            prepared = self.prepare(cells.take(rows))
            for index, network in enumerate(networks):
                stop_if_caller_left()
                with _use_full_precision(self.device):
                    embeddings[rows, index] = network(prepared).cpu()
        return embeddings


_loaded = SharedCache[str, ColumnEncoder](4)


def get_shared_encoder(used: UsedEncoder) -> ColumnEncoder:
    """Return the encoder that a model `used`, on the CPU. It is cached, so models with the same encoder share it."""
    return _loaded.get(used.model_dump_json(), lambda: ColumnEncoder.load_stored(used))


@contextmanager
def _use_full_precision(device: torch.device) -> Iterator[None]:
    """Run convolutions in full float32. A GPU's round to 10 bits by default, so its embeddings would not be a CPU's."""
    if device.type == "cpu":  # a server's threads run encoders here, and must not race for the global setting
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = convolutions.fp32_precision
    convolutions.fp32_precision = "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def _find_working_side(network: ImageEncoder, sides: list[int]) -> tuple[int, int]:
    """Return the first of `sides` that the network takes and its embedding's width, or two zeros if it takes none."""
    for side in sides:
        width = _measure_width(network, torch.zeros(1, side, side, 4, dtype=torch.uint8))
        if width:
            return side, width
    return 0, 0


def _measure_width(network: ImageEncoder | TextEncoder, example: Tensor) -> int:
    """Return the width of the network's embedding of `example`, or 0 if it cannot take that."""
    try:
        return network(example).shape[1]
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
        return 0


def _is_random(network: Encoder, size: int) -> bool:
    """Tell whether two passes over one example differ, as when a model masks or samples in eval mode."""
    if isinstance(network, TextEncoder):
        example = network.tokenize(["A text that is read twice, and must give the same numbers."])
    else:
        example = torch.randint(256, (1, size, size, 4), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return not torch.allclose(network(example), network(example), rtol=1e-4, atol=1e-5, equal_nan=True)


def _choose_side(cells: Cells) -> int:
    """Return about twice a typical image's side. Scaling up further costs time and shows the encoder nothing more."""
    assert cells.images is not None
    typical = np.median([max(read_size(cells.images[cell])) for cell in cells.values[:_MEASURED_IMAGES]])  # type: ignore[arg-type]
    return max(_SIDE_STEP * round(2 * typical / _SIDE_STEP), _LEAST_SIDE)
