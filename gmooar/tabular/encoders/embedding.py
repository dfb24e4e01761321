"""Embed a table's rows with a frozen encoder, at the start of a run."""

import io
import zipfile
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from gmooar.errors import TrainingError
from gmooar.io.images.decoding import make_thumbnail
from gmooar.runtime.downloads import ProgressCallback
from gmooar.schema.pretrained import UsedEncoder, get_encoded_kind
from gmooar.tabular.encoders.column_encoder import Cells, ColumnEncoder
from gmooar.tabular.encoders.embedding_cache import hash_content, open_embedding_cache
from gmooar.tabular.encoders.networks import TextEncoder
from gmooar.tabular.preprocessing.design import Design


class EncodedColumn(NamedTuple):
    """A column of images or texts whose embeddings are in the cache.

    Attributes:
        used: The record of the encoder.
        cells: The column's cells.
        keys: Each row's key in the cache.
        notes: On texts that are cut off, or on test images that are in training too.
    """

    used: UsedEncoder
    cells: Cells
    keys: list[bytes]
    notes: list[str]

    def read_into(self, rows: Tensor) -> None:
        """Fill `rows`, a CPU tensor of shape (rows, width), with the embeddings from the cache."""
        with open_embedding_cache(self.used) as cache:
            cache.read_into(rows.numpy(), self.keys)


def encode_column(
    design: Design,
    name: str,
    rows: pd.DataFrame,
    before: UsedEncoder | None,
    device: torch.device,
    report: ProgressCallback,
) -> EncodedColumn:
    """Embed the cells of one column that the cache lacks, and add them to it.

    Args:
        design: The problem's design.
        name: The column.
        rows: The rows of all splits, with training first and test last.
        before: The encoder that a resumed run began with, or None for a new run.
        device: Where to run the encoder.
        report: Is told the progress.

    Raises:
        TrainingError: If an embedding is not finite, or the cache cannot be used.
    """
    kind, model = get_encoded_kind(design.table.columns[name].kind), design.spec.encoders[name]
    cells = Cells.from_series(rows[name], kind, design.table.images)
    assert model is not None
    if before:
        encoder = ColumnEncoder.load_stored(before, report)
    else:
        encoder = ColumnEncoder.load_new(model, kind, cells, design.spec.image_size, report)
    encoder.network.to(device)
    keys = [hash_content(cells.content(cell)) for cell in cells.values]
    with open_embedding_cache(encoder.used) as cache:
        row_by_key = {key: row for row, key in enumerate(keys) if key not in cache}  # copies are encoded once
        new_rows = sorted(row_by_key.values())
        done = 0
        for positions in encoder.iterate_batches(cells.take(new_rows)):
            batch = [new_rows[position] for position in positions]
            embeddings = encoder.embed(cells.take(batch))[:, 0]
            if not embeddings.isfinite().all():
                raise TrainingError(f"{model} gives numbers that are not finite for {name!r}. Choose another encoder.")
            cache.add([keys[row] for row in batch], embeddings.numpy())
            done += len(batch)
            report(f"Encoding {len(new_rows):,} {kind}s of {name}", done / len(new_rows))
    return EncodedColumn(encoder.used, cells, keys, _list_notes(design, name, encoder, cells, keys))


def _list_notes(design: Design, name: str, encoder: ColumnEncoder, cells: Cells, keys: list[bytes]) -> list[str]:
    if isinstance(encoder.network, TextEncoder):
        return list_truncation_warnings(name, encoder.network, cells)
    train_keys = set(keys[: len(design.splits["train"])])
    test_keys = keys[-len(design.splits["test"]) :]
    copies = sum(key in train_keys for key in test_keys)
    if not copies:
        return []
    return [
        f"{copies:,} of the {len(test_keys):,} test images of {name!r} are in training too, so the test figures may "
        "flatter the model. Take the copies out, or keep them together with `split.group`."
    ]


def list_truncation_warnings(name: str, network: TextEncoder, cells: Cells) -> list[str]:
    """Return a warning if `network` cuts off any of the `cells` of the column `name`, and else none."""
    count = network.count_cut(cells.values)
    if not count:
        return []
    rows = "rows" if count > 1 else "row"
    return [f"In {count:,} {rows}, only the first {network.most_tokens} tokens of {name!r} are read."]


def pack_thumbnails(paths: list[str], images: Mapping[str, bytes]) -> bytes:
    """Return a zip file with a JPEG thumbnail of each of the `images` at `paths`, under the same path."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in dict.fromkeys(paths):
            archive.writestr(zipfile.ZipInfo(path), make_thumbnail(images[path]))
    return buffer.getvalue()
