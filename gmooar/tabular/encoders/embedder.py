"""Embed a caller's images and texts for a trained model."""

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
from gmooar.io.images.decoding import encode_image
from gmooar.io.images.zipped import is_image
from gmooar.io.inputs import match_columns
from gmooar.io.reading import name_key
from gmooar.schema.pretrained import HELD_OUT, EncodedKind
from gmooar.tabular.encoders.column_encoder import Cells, get_shared_encoder
from gmooar.tabular.encoders.embedding import list_truncation_warnings
from gmooar.tabular.encoders.embedding_cache import hash_content
from gmooar.tabular.encoders.networks import TextEncoder
from gmooar.tabular.preprocessing.encoding import EmbeddedInput, Encoding
from gmooar.tabular.preprocessing.unusual_inputs import CHANCE_OF_BLANKS

if TYPE_CHECKING:
    from gmooar.tabular.encoders.tuned import Tuned


def extract_cells(inputs: Any, name: str, kind: EncodedKind) -> Cells:
    """Extract one column of images or texts from a caller's rows.

    Args:
        inputs: A DataFrame, or a list with a dict for each row.
        name: The column, which is matched ignoring letter case and extra whitespace.
        kind: Whether it holds images or text.

    Raises:
        InputError: If the column is absent, a text holds a lone surrogate, or a cell is not an image's content.
    """
    if isinstance(inputs, pd.DataFrame):
        keys = {str(key): key for key in inputs.columns}
        source = match_columns(list(keys), {name: kind}, "inputs")[name]
        cells = inputs[keys[source]].tolist()
    else:
        all_keys = {key for row in inputs for key in row}
        match_columns([str(key) for key in all_keys], {name: kind}, "inputs")  # raises if no row has the column
        cells = [_find_cell(row, name) for row in inputs]
    if kind == "text":
        texts = [as_text(cell) for cell in cells]
        if any(map(SURROGATE.search, texts)):
            raise InputError("inputs", f"{name!r} holds half of a character (a lone surrogate): was a text cut short?")
        return Cells(texts)
    names = [cell if _is_held_out(cell) else f"{name} of row {number}" for number, cell in enumerate(cells, 1)]
    return Cells(
        names, {image_name: _read_image(cell, image_name) for image_name, cell in zip(names, cells, strict=True)}
    )


def _find_cell(row: Mapping[Any, Any], name: str) -> Any:
    return next((row[key] for key in row if name_key(str(key)) == name_key(name)), None)


def _is_held_out(cell: object) -> bool:
    return isinstance(cell, str) and cell.startswith(HELD_OUT)


def _is_blank(text: str) -> bool:
    """Tell whether a text marks a missing cell. The length comes first, since `category_key` reads every character."""
    return len(text.strip(SPACES)) <= max(map(len, MISSING_CATEGORY)) and not category_key(text)


def _read_image(cell: object, name: str) -> bytes | str:
    """Return a cell's image as bytes or base64. A string is never taken for a path, as it may come from a request."""
    if isinstance(cell, PathLike):
        return Path(cell).read_bytes()
    if isinstance(cell, Image.Image):
        image = ImageOps.exif_transpose(cell)
        # TIFF holds every depth, but not a transparent colour or palette entry. 16 bits would be clipped in RGBA.
        is_deep = image.mode.startswith(("I", "F"))
        return encode_image(image.convert("RGBA") if image.has_transparency_data and not is_deep else image, "TIFF")
    if isinstance(cell, bytes) and cell:
        return cell
    if isinstance(cell, str) and cell and (_is_held_out(cell) or not is_image(cell)):
        return cell
    forms = "a file in base64 or, from Python, its bytes, a `pathlib.Path` or a Pillow image"
    raise InputError("inputs", f"{name} needs an image: {forms}")


class Embedder:
    """The embedder of a trained model's image and text columns.

    Args:
        encoding: Names the columns and their encoders.
        held_rows: The validation and test rows. A model that was loaded without them has none.
        held: The same rows, encoded.
        tuned: The conditioner with the encoders' updates, if they were fine-tuned.
        scorer_preference: The solution that gives the probabilities at every preference, if one does.
    """

    def __init__(
        self,
        encoding: Encoding,
        held_rows: pd.DataFrame,
        held: Tensor,
        tuned: "Tuned | None",
        scorer_preference: list[float] | None = None,
    ) -> None:
        self._blank_shares = held_rows.isna().mean()
        self._encoding = encoding
        self._held_rows = held_rows
        self._held = held
        self._tuned = tuned
        self._scorer_preference = scorer_preference
        self._last_embedded: dict[str, tuple[bytes, Tensor]] = {}

    def embed(self, columns: Mapping[str, Cells], vector: Tensor | None) -> Tensor:
        """Compute the embeddings that follow the cells in encoded rows.

        Args:
            columns: The cells of each image or text column.
            vector: A reference vector, shape (objectives,), if the rows will be used with that one alone.

        Returns:
            A tensor of shape (rows, knots * the sum of the columns' widths). Without fine-tuning there is one knot.

        Raises:
            InputError: If there are too many cells, or an image is absent or cannot be read.
        """
        if sum(len(cells.values) for cells in columns.values()) > limits.ENCODED_CELLS:
            raise InputError("inputs", f"encoders read at most {limits.ENCODED_CELLS:,} cells: send the rows in parts")
        parts = [self._embed_column(column, columns[column.name], vector) for column in self._encoding.embedded]
        return torch.cat(parts, dim=2).flatten(1)

    def _embed_column(self, column: EmbeddedInput, cells: Cells, vector: Tensor | None) -> Tensor:
        """Embed one column, reusing the stored embeddings of held-out images: shape (rows, knots, width)."""
        knots = self._knot_count
        embeddings = torch.empty(len(cells.values), knots, column.encoder.width)
        new_rows = []
        for row, cell in enumerate(cells.values):
            if cells.images is not None and cell == "":
                raise InputError("inputs", f"{column.name!r} is blank in row {row + 1} of the data: name its image")
            if cells.images is not None and _is_held_out(cell) and cells.images[cell] == cell:
                embeddings[row] = self._get_held_out_embedding(column, cell.removeprefix(HELD_OUT)).view(knots, -1)
            else:
                new_rows.append(row)
        if len(new_rows) == 1:
            embeddings[new_rows] = self._embed_with_cache(column, cells.take(new_rows))
        elif new_rows:
            embeddings[new_rows] = self._run_encoder(column, cells.take(new_rows), vector)
        return embeddings

    def _get_held_out_embedding(self, column: EmbeddedInput, path: str) -> Tensor:
        if not len(self._held):
            cause = f"{HELD_OUT!r} names a held-out image, and this model was loaded without its rows"
            raise InputError("inputs", f"{cause}: give the image itself, or load the model with `data`")
        rows = (self._held_rows[column.name] == path).to_numpy().nonzero()[0]
        if not len(rows):
            raise InputError("inputs", f"no held-out row of {column.name!r} has the image {path[-80:]!r}")
        in_column = self._encoding.find_source_columns(self._held) == list(self._encoding.kinds).index(column.name)
        return self._held[int(rows[0]), in_column]

    def _embed_with_cache(self, column: EmbeddedInput, cell: Cells) -> Tensor:
        """Embed one cell at all knots, and cache the result, since a slider asks about one row again and again."""
        key = hash_content(cell.content(cell.values[0]))
        last = self._last_embedded.get(column.name)
        if last is None or last[0] != key:
            last = key, self._run_encoder(column, cell, None)
            self._last_embedded[column.name] = last
        return last[1]

    def _run_encoder(self, column: EmbeddedInput, cells: Cells, vector: Tensor | None) -> Tensor:
        codes, distinct = pd.factorize(pd.Series(cells.values, dtype=object))
        knots = self._list_needed_knots(vector)
        tunings = [self.compute_tuned_weights(column.name, knot) for knot in knots]
        embeddings = get_shared_encoder(column.encoder).embed(cells._replace(values=list(distinct)), tunings)
        places = [knots.index(knot) if knot in knots else 0 for knot in range(self._knot_count)]
        return embeddings[:, places][codes]

    @property
    def _knot_count(self) -> int:
        return 1 if self._tuned is None else len(self._tuned.knots)

    def _list_needed_knots(self, vector: Tensor | None) -> list[int]:
        """List the knot of `vector` and then the scorer's, if that is another. Without a vector, list all."""
        if vector is None:
            return list(range(self._knot_count))
        scorer = vector if self._scorer_preference is None else vector.new_tensor(self._scorer_preference)
        return list(dict.fromkeys(map(self.find_knot, (vector, scorer))))

    def find_knot(self, vector: Tensor) -> int:
        """Return the index of the knot whose embeddings a reference `vector` uses. Without fine-tuning it is 0."""
        return 0 if self._tuned is None else int(self._tuned.find_nearest_knots(vector[None]))

    @torch.no_grad()
    def compute_tuned_weights(self, name: str, knot: int) -> dict[str, Tensor]:
        """Return the fine-tuned weights that replace an encoder's pretrained ones.

        Args:
            name: The column that the encoder reads.
            knot: The knot's index.

        Returns:
            The weights by parameter name, which are none without fine-tuning.
        """
        if self._tuned is None:
            return {}
        used = next(column.encoder for column in self._encoding.embedded if column.name == name)
        return self._tuned.merge_weights(name, get_shared_encoder(used).network, knot)

    def list_warnings(self, columns: Mapping[str, Cells]) -> list[str]:
        """Warn about the text `columns` that have texts which are cut off, or are blank in every row."""
        warnings = []
        for column in self._encoding.embedded:
            if column.encoder.kind != "text":
                continue
            network, cells = get_shared_encoder(column.encoder).network, columns[column.name]
            assert isinstance(network, TextEncoder)
            warnings += list_truncation_warnings(column.name, network, cells)
            chance_of_blanks = self._blank_shares[column.name] ** len(cells.values)
            if chance_of_blanks < CHANCE_OF_BLANKS and all(map(_is_blank, cells.values)):
                warnings.append(f"{column.name!r} is blank in every row, so the predictions do without it.")
        return warnings
