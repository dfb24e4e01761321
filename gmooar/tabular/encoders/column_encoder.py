"""One column's pretrained encoder at work: from a cell's image or text to its embedding."""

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
from gmooar.io.images.decoding import UnfitImageError, pixels, size_of
from gmooar.runtime.caching import SharedCache
from gmooar.runtime.cancellation import stop_if_caller_left
from gmooar.runtime.downloads import Report, unreported
from gmooar.runtime.hub import model_files, refusal, require_libraries
from gmooar.schema.pretrained import EncodedKind, UsedEncoder
from gmooar.storage.pretrained import find_stored_files
from gmooar.tabular.encoders.networks import Encoder, ImageEncoder, TextEncoder, load_encoder, with_weights

_BLANKS = "|".join(map(re.escape, sorted(MISSING_CATEGORY - {""})))
_TEXTS_AT_ONCE, _PIXELS_AT_ONCE = 16, 16 * 128 * 128
_SIDE_STEP, _LEAST_SIDE, _MEASURED = 32, 64, 64


class Cells(NamedTuple):
    """A column's texts, or the names of its images."""

    values: Sequence[str]
    images: Mapping[str, bytes | str] | None = None

    @classmethod
    def of(cls, cells: pd.Series, kind: EncodedKind, images: Mapping[str, bytes]) -> Self:
        return cls([as_text(cell) for cell in cells], images if kind == "image" else None)

    def take(self, rows: Sequence[int]) -> Self:
        return self._replace(values=[self.values[row] for row in rows])

    def content(self, cell: str) -> bytes | str:
        return cell if self.images is None else self.images[cell]


class ColumnEncoder(NamedTuple):
    used: UsedEncoder
    network: Encoder

    @classmethod
    def chosen(cls, model: str, kind: EncodedKind, cells: Cells, side: int | None, report: Report) -> Self:
        """For a new run."""
        require_libraries("timm", "transformers")
        files = model_files(model, None, report)
        report(f"Loading {model}", 0)
        network = load_encoder(model, files, kind, _BLANKS)
        if isinstance(network, TextEncoder):
            size, width = network.most_tokens, _width(network, network.tokens(["A text."]))
        else:
            sides = [side] if side else [min(_suiting(cells), network.own_side), network.own_side]
            found = ((each, _width(network, torch.zeros(1, each, each, 4, dtype=torch.uint8))) for each in sides)
            size, width = next(((each, width) for each, width in found if width), (0, 0))
            if side and not width:
                cause = f"{model} does not take images of {side} pixels: its own size is {network.own_side}"
                raise InputError(("problem", "image_size"), cause)
        if not width:
            raise refusal(f"{model} gives no embedding for one {kind} alone: choose an encoder")
        if _is_random(network, size):
            raise refusal(f"{model} gives another embedding each time that it reads the same {kind}: choose another")
        facts = {"revision": files.revision, "checksum": files.checksum(), "size": size, "width": width}
        return cls(UsedEncoder.model_validate({"kind": kind, "model": model, **facts}), network)

    @classmethod
    def as_before(cls, used: UsedEncoder, report: Report = unreported) -> Self:
        require_libraries("timm", "transformers")
        files = find_stored_files(used.model, used.revision, used.checksum, report)
        return cls(used, load_encoder(used.model, files, used.kind, _BLANKS))

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    def prepared(self, cells: Cells) -> Tensor:
        if isinstance(self.network, TextEncoder):
            return self.network.tokens(cells.values).to(self.device)

        def prepare(cell: str) -> np.ndarray:
            try:
                return pixels(cells.content(cell), self.used.size)
            except UnfitImageError as error:
                raise InputError("inputs", f"the image {cell[-80:]!r} {error}") from None

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.from_numpy(np.stack(list(pool.map(prepare, cells.values)))).to(self.device)

    def batches(self, cells: Cells) -> Iterator[list[int]]:
        """Of rows. Texts of one length go together, since the longest sets a batch's cost."""
        count = max(_PIXELS_AT_ONCE // self.used.size**2, 8) if self.used.kind == "image" else _TEXTS_AT_ONCE
        rows = sorted(range(len(cells.values)), key=lambda row: 0 if cells.images else -len(cells.values[row]))
        return (rows[start : start + count] for start in range(0, len(rows), count))

    @torch.no_grad()
    def embedded(self, cells: Cells, tunings: Sequence[Mapping[str, Tensor]] = ({},)) -> Tensor:
        """Shape (rows, tunings, width), on the CPU. A tuning is the weights that stand in for the pretrained ones."""
        found = torch.empty(len(cells.values), len(tunings), self.used.width)
        networks = [with_weights(self.network, weights) if weights else self.network for weights in tunings]
        for rows in self.batches(cells):
            prepared = self.prepared(cells.take(rows))
            for place, network in enumerate(networks):
                stop_if_caller_left()
                with _in_full_precision(self.device):
                    found[rows, place] = network(prepared).cpu()
        return found


_loaded = SharedCache[str, ColumnEncoder](4)


def shared_encoder(used: UsedEncoder) -> ColumnEncoder:
    """On the CPU. Models that learned from one encoder share it."""
    return _loaded.get(used.model_dump_json(), lambda: ColumnEncoder.as_before(used))


@contextmanager
def _in_full_precision(device: torch.device) -> Iterator[None]:
    """A GPU's convolutions round to 10 bits by default, and its embeddings would not be those of a CPU."""
    if device.type == "cpu":  # where a server's threads run encoders, and must not race for the process's setting
        yield
        return
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before


def _width(network: ImageEncoder | TextEncoder, example: Tensor) -> int:
    """0 if it cannot take the example."""
    try:
        return network(example).shape[1]
    except (AssertionError, AttributeError, RuntimeError, TypeError, ValueError):
        return 0


def _is_random(network: Encoder, size: int) -> bool:
    """Tell whether two passes over one example differ, as when a model masks or samples in eval mode."""
    if isinstance(network, TextEncoder):
        example = network.tokens(["A text that is read twice, and must give the same numbers."])
    else:
        example = torch.randint(256, (1, size, size, 4), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)
    return not torch.allclose(network(example), network(example), rtol=1e-4, atol=1e-5, equal_nan=True)


def _suiting(cells: Cells) -> int:
    """Twice a typical image's side. Scaling up further costs time and shows the encoder nothing more."""
    assert cells.images is not None
    typical = np.median([max(size_of(cells.images[cell])) for cell in cells.values[:_MEASURED]])  # type: ignore[arg-type]
    return max(_SIDE_STEP * round(2 * typical / _SIDE_STEP), _LEAST_SIDE)
