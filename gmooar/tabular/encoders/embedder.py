"""The embeddings of a caller's images and texts, as a trained model takes them."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import SURROGATE
from gmooar.io.cells import MISSING_CATEGORY, SPACES, as_text, category_key
from gmooar.io.images.decoding import saved
from gmooar.io.images.zipped import is_image
from gmooar.io.inputs import sources_of
from gmooar.io.reading import name_key
from gmooar.schema.pretrained import HELD_OUT, EncodedKind
from gmooar.tabular.encoders.column_encoder import Cells, shared_encoder
from gmooar.tabular.encoders.embedding import cut_texts
from gmooar.tabular.encoders.embedding_cache import key_of
from gmooar.tabular.encoders.networks import TextEncoder
from gmooar.tabular.preprocessing.encoding import EmbeddedInput, Encoding
from gmooar.tabular.preprocessing.unusual_inputs import CHANCE_OF_BLANKS

if TYPE_CHECKING:
    from gmooar.tabular.encoders.tuned import Tuned


def given_cells(inputs: Any, name: str, kind: EncodedKind) -> Cells:
    """One column of a DataFrame, or of dicts."""
    if isinstance(inputs, pd.DataFrame):
        keys = {str(key): key for key in inputs.columns}
        cells = inputs[keys[sources_of(list(keys), {name: kind}, "inputs")[name]]].tolist()
    else:
        sources_of([str(key) for key in {key for row in inputs for key in row}], {name: kind}, "inputs")
        cells = [next((row[key] for key in row if name_key(str(key)) == name_key(name)), None) for row in inputs]
    if kind == "text":
        if any(map(SURROGATE.search, texts := [as_text(cell) for cell in cells])):
            raise InputError("inputs", f"{name!r} holds half of a character (a lone surrogate): was a text cut short?")
        return Cells(texts)
    names = [cell if _is_held_out(cell) else f"{name} of row {number}" for number, cell in enumerate(cells, 1)]
    return Cells(names, {name: _image(cell, name) for name, cell in zip(names, cells, strict=True)})


def _is_held_out(cell: object) -> bool:
    return isinstance(cell, str) and cell.startswith(HELD_OUT)


def _is_blank(text: str) -> bool:
    """The length is looked at first, since `category_key` goes through every character."""
    return len(text.strip(SPACES)) <= max(map(len, MISSING_CATEGORY)) and not category_key(text)


def _image(cell: object, name: str) -> bytes | str:
    """Text is never taken for a path, since it may come from a request."""
    if isinstance(cell, PathLike):
        return Path(cell).read_bytes()
    if isinstance(cell, Image.Image):
        image = ImageOps.exif_transpose(cell)
        # TIFF holds every depth, but not a transparent colour or palette entry. 16 bits would be clipped in RGBA.
        is_deep = image.mode.startswith(("I", "F"))
        return saved(image.convert("RGBA") if image.has_transparency_data and not is_deep else image, "TIFF")
    if isinstance(cell, bytes | str) and cell and (isinstance(cell, bytes) or _is_held_out(cell) or not is_image(cell)):
        return cell
    forms = "a file in base64 or, from Python, its bytes, a `pathlib.Path` or a Pillow image"
    raise InputError("inputs", f"{name} needs an image: {forms}")


class Embedder:
    def __init__(
        self,
        encoding: Encoding,
        held_rows: pd.DataFrame,
        held: Tensor,
        tuned: "Tuned | None",
        blank_shares: Mapping[str, float] | None = None,
    ) -> None:
        """Prepare to embed a trained model's columns.

        Args:
            encoding: Names the columns and their encoders.
            held_rows: The validation and test rows. A model that was loaded without them has none.
            held: The same rows, encoded.
            tuned: Has the updates, if the encoders were fine-tuned.
            blank_shares: By column, the share of blank cells in the table that the model learned from.
        """
        self._blank_shares = held_rows.isna().mean() if blank_shares is None else blank_shares
        self._encoding, self._held_rows, self._held, self._tuned = encoding, held_rows, held, tuned
        self._last: dict[str, tuple[bytes, Tensor]] = {}

    def embedded(self, columns: Mapping[str, Cells], vector: Tensor | None) -> Tensor:
        """What follows the cells of encoded rows. With `vector`, they need serve only its solution."""
        if sum(len(cells.values) for cells in columns.values()) > limits.ENCODED_CELLS:
            raise InputError("inputs", f"encoders read at most {limits.ENCODED_CELLS:,} cells: send the rows in parts")
        return torch.cat([self._column(e, columns[e.name], vector) for e in self._encoding.embedded], dim=2).flatten(1)

    def _column(self, column: EmbeddedInput, cells: Cells, vector: Tensor | None) -> Tensor:
        """Shape (rows, knots, width)."""
        knots = 1 if self._tuned is None else len(self._tuned.knots)
        found, new = torch.empty(len(cells.values), knots, column.encoder.width), []
        for row, cell in enumerate(cells.values):
            if cells.images is not None and cell == "":
                raise InputError("inputs", f"{column.name!r} is blank in row {row + 1} of the data: name its image")
            if cells.images is not None and _is_held_out(cell) and cells.images[cell] == cell:
                found[row] = self._held_out(column, cell.removeprefix(HELD_OUT)).view(knots, -1)
            else:
                new.append(row)
        if len(new) == 1:
            found[new] = self._remembered(column, cells.take(new))
        elif new:
            found[new] = self._encoded(column, cells.take(new), vector)
        return found

    def _held_out(self, column: EmbeddedInput, path: str) -> Tensor:
        if not len(self._held):
            cause = f"{HELD_OUT!r} names a held-out image, and this model was loaded without its rows"
            raise InputError("inputs", f"{cause}: give the image itself, or load the model with `data`")
        if not len(rows := (self._held_rows[column.name] == path).to_numpy().nonzero()[0]):
            raise InputError("inputs", f"no held-out row of {column.name!r} has the image {path[-80:]!r}")
        own = self._encoding.columns_of(self._held) == list(self._encoding.kinds).index(column.name)
        return self._held[int(rows[0]), own]

    def _remembered(self, column: EmbeddedInput, cell: Cells) -> Tensor:
        """A slider asks about one row again and again."""
        key, last = key_of(cell.content(cell.values[0])), self._last.get(column.name)
        if last is None or last[0] != key:
            last = self._last[column.name] = key, self._encoded(column, cell, None)
        return last[1]

    def _encoded(self, column: EmbeddedInput, cells: Cells, vector: Tensor | None) -> Tensor:
        places, distinct = pd.factorize(pd.Series(cells.values, dtype=object))
        tunings = self.tunings(column.name, vector)
        return shared_encoder(column.encoder).embedded(cells._replace(values=list(distinct)), tunings)[places]

    @torch.no_grad()
    def tunings(self, name: str, vector: Tensor | None) -> list[dict[str, Tensor]]:
        """The weights that stand in for a column's pretrained ones: at `vector`, or else at each knot."""
        if (tuned := self._tuned) is None:
            return [{}]
        network = shared_encoder(next(each.encoder for each in self._encoding.embedded if each.name == name)).network
        return [tuned.updated(name, network, knot) for knot in tuned.knots_of(None if vector is None else vector[None])]

    def warnings(self, columns: Mapping[str, Cells]) -> list[str]:
        said = []
        for column in (each for each in self._encoding.embedded if each.encoder.kind == "text"):
            network, cells = shared_encoder(column.encoder).network, columns[column.name]
            assert isinstance(network, TextEncoder)
            said += cut_texts(column.name, network, cells)
            chance_of_blanks = self._blank_shares[column.name] ** len(cells.values)
            if chance_of_blanks < CHANCE_OF_BLANKS and all(map(_is_blank, cells.values)):
                said.append(f"{column.name!r} is blank in every row, so the predictions do without it.")
        return said
