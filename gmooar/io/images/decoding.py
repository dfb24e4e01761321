"""Decode an image file to pixels, however a camera or a program saved it."""

import base64
import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from gmooar import limits

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_THUMBNAIL_SIZE = (112, 112)
_FINGERPRINT_SIZE = (64, 64)  # a large JPEG is decoded at a fraction of its size, which still tells photos apart


class UnreadableImageError(Exception):
    """An image that cannot be read. The message is worded to follow the image's name."""


class TooManyPixelsError(UnreadableImageError):
    """An image with more pixels than the limit."""

    def __init__(self) -> None:
        super().__init__(f"has over {limits.IMAGE_PIXELS:,} pixels, which is the limit")


@contextmanager
def _open_image(content: bytes | str) -> Iterator[Image.Image]:
    """Open an image, reading only its header. `content` is bytes, base64 or a data URL."""
    try:
        data = content if isinstance(content, bytes) else base64.b64decode(content.rpartition(",")[2])
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise TooManyPixelsError
        yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooManyPixelsError from None
    except (OSError, ValueError, SyntaxError, TypeError, EOFError):
        raise UnreadableImageError(f"is not a whole image in one of the formats {', '.join(_FORMATS)}") from None


def read_size(content: bytes) -> tuple[int, int]:
    """Return the width and the height of the image file `content`, from its header."""
    with _open_image(content) as image:
        return image.size


def _to_upright_rgba(image: Image.Image) -> Image.Image:
    """Apply an image's EXIF orientation, and convert it to 8-bit RGBA."""
    if image.mode in ("I", "F"):  # nothing says which numbers are black and white
        raise UnreadableImageError("has 32 bits a pixel: save it with 8 or 16")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow would clip it to 8 bits, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGBA")


def decode_image(content: bytes | str, at_least: tuple[int, int] | None = None) -> Image.Image:
    """Decode an image, upright and in RGBA.

    Args:
        content: The file as bytes, base64 or a data URL.
        at_least: The width and height that suffice. A JPEG may then be decoded at a smaller size, many times as fast.

    Raises:
        UnfitImageError: If the image is broken, in an unsupported format or too large.
    """
    with _open_image(content) as image:
        image.draft(None, at_least)
        return _to_upright_rgba(image)


def fingerprint(content: bytes) -> str:
    """Hash the pixels of the file `content`, so that copies match whatever their metadata and lossless format."""
    image = decode_image(content, _FINGERPRINT_SIZE)
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:24]


def decode_pixels(content: bytes | str, side: int) -> np.ndarray:
    """Decode an image and stretch it to a square, so that nothing is cropped. An export's example does the same.

    Args:
        content: The file as bytes, base64 or a data URL.
        side: The square's side in pixels.

    Returns:
        RGBA bytes of shape (side, side, 4).
    """
    return np.asarray(decode_image(content).resize((side, side), Image.Resampling.BICUBIC))


def add_background(image: Image.Image, colour: str) -> Image.Image:
    """Lay an RGBA `image` on a background of one `colour`."""
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def encode_image(image: Image.Image, kind: str) -> bytes:
    """Return `image` as a file in the Pillow format `kind`, such as "PNG"."""
    buffer = io.BytesIO()
    image.save(buffer, kind)
    return buffer.getvalue()


def make_thumbnail(content: bytes) -> bytes:
    """Return a small JPEG of the image file `content`, on white."""
    image = decode_image(content, _THUMBNAIL_SIZE)
    image.thumbnail(_THUMBNAIL_SIZE)
    return encode_image(add_background(image, "white").convert("RGB"), "JPEG")


def to_data_url(content: bytes, kind: str = "jpeg") -> str:
    """Return the image file `content` as a data URL of the media type image/`kind`."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
