"""The frozen embeddings of a table's rows, as a run starts."""

import io
import zipfile
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from gmooar.errors import TrainingError
from gmooar.io.images.decoding import thumbnail
from gmooar.runtime.downloads import Report
from gmooar.schema.pretrained import UsedEncoder, encoded_kind
from gmooar.tabular.encoders.column_encoder import Cells, ColumnEncoder
from gmooar.tabular.encoders.embedding_cache import embedding_cache, key_of
from gmooar.tabular.encoders.networks import TextEncoder
from gmooar.tabular.preprocessing.design import Design


class EncodedColumn(NamedTuple):
    """Its embeddings are in the cache."""

    used: UsedEncoder
    cells: Cells
    keys: list[bytes]
    notes: list[str]

    def read_into(self, rows: Tensor) -> None:
        with embedding_cache(self.used) as cache:
            cache.read_into(rows.numpy(), self.keys)


def encoded_column(
    design: Design, name: str, rows: pd.DataFrame, before: UsedEncoder | None, device: torch.device, report: Report
) -> EncodedColumn:
    """`rows` are those of all splits, in their order. `before` is what a resumed run began with."""
    kind, model = encoded_kind(design.table.columns[name].kind), design.spec.encoders[name]
    cells = Cells.of(rows[name], kind, design.table.images)
    assert model is not None
    if before:
        encoder = ColumnEncoder.as_before(before, report)
    else:
        encoder = ColumnEncoder.chosen(model, kind, cells, design.spec.image_size, report)
    encoder.network.to(device)
    keys = [key_of(cells.content(cell)) for cell in cells.values]
    with embedding_cache(encoder.used) as cache:
        new = sorted({key: row for row, key in enumerate(keys) if key not in cache}.values())
        done = 0
        for places in encoder.batches(cells.take(new)):
            batch = [new[place] for place in places]
            if not (embeddings := encoder.embedded(cells.take(batch))[:, 0]).isfinite().all():
                raise TrainingError(f"{model} gives numbers that are not finite for {name!r}. Choose another encoder.")
            cache.add([keys[row] for row in batch], embeddings.numpy())
            report(f"Encoding {len(new):,} {kind}s of {name}", (done := done + len(batch)) / len(new))
    return EncodedColumn(encoder.used, cells, keys, _notes(design, name, encoder, cells, keys))


def _notes(design: Design, name: str, encoder: ColumnEncoder, cells: Cells, keys: list[bytes]) -> list[str]:
    if isinstance(encoder.network, TextEncoder):
        return cut_texts(name, encoder.network, cells)
    learned, tested = set(keys[: len(design.splits["train"])]), keys[-len(design.splits["test"]) :]
    copies = sum(key in learned for key in tested)
    return [
        f"{copies:,} of the {len(tested):,} test images of {name!r} are in training too, so the test figures may "
        "flatter the model. Take the copies out, or keep them together with `split.group`."
    ] * bool(copies)


def cut_texts(name: str, network: TextEncoder, cells: Cells) -> list[str]:
    count = network.count_cut(cells.values)
    said = f"In {count:,} row{'s' * (count > 1)}, only the first {network.most_tokens} tokens of {name!r} are read."
    return [said] * bool(count)


def packed_thumbnails(paths: list[str], images: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path in dict.fromkeys(paths):
            archive.writestr(zipfile.ZipInfo(path), thumbnail(images[path]))
    return buffer.getvalue()
