"""The image in a caller's row."""

from collections.abc import Mapping
from typing import Any

from PIL import Image

from gmooar.errors import InputError
from gmooar.io.images.decoding import UnreadableImageError, decode_image


def decode_row_image(row: Any, loc: tuple[str | int, ...]) -> Image.Image:
    """Decode the image in a row, upright and in RGBA.

    Args:
        row: `{"image": ...}`, which holds a file's bytes, their base64 or a data URL.
        loc: The row's place in the request, for an error.

    Raises:
        InputError: If the row holds no image that can be decoded.
    """
    content = row.get("image") if isinstance(row, Mapping) else None
    if not isinstance(content, str | bytes):
        raise InputError(loc, 'must be {"image": an image\'s file in base64}')
    try:
        return decode_image(content)
    except UnreadableImageError as error:
        raise InputError(loc, f"the image {error}") from None
