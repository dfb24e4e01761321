"""Image files, in and out."""

import base64
import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from gmooar.errors import InputError
from gmooar.spec import limits

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")


def opened(row: Any, loc: tuple[str | int, ...]) -> Image.Image:
    """The upright RGBA image of `{"image": ...}`, which holds a file's bytes, their base64 or a data URL."""
    content = row.get("image") if isinstance(row, Mapping) else None
    if not isinstance(content, str | bytes):
        raise InputError(loc, 'must be {"image": an image\'s file in base64}')
    too_large = InputError(loc, f"the image has over {limits.IMAGE_PIXELS:,} pixels, which is the limit")
    try:
        data = content if isinstance(content, bytes) else base64.b64decode(content.rpartition(",")[2])
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise too_large
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I;16"):  # Pillow would clip it to 8 bits, not scale it
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return image.convert("RGBA")
    except (InputError, Image.DecompressionBombError):
        raise too_large from None
    except (OSError, ValueError, SyntaxError):
        raise InputError(loc, f"it is not a whole image in one of the formats {', '.join(_FORMATS)}") from None


def on_background(image: Image.Image, colour: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def data_url(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
