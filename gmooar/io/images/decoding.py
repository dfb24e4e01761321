"""One image file as pixels, however a camera or a program saved it."""

import base64
import hashlib
import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps

from gmooar import limits

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
_THUMBNAIL = (112, 112)
_FINGERPRINTED = (64, 64)  # a large JPEG is decoded at a fraction of its size, which still tells photos apart


class UnfitImageError(Exception):
    """Its text follows the image's name."""


class TooManyPixelsError(UnfitImageError):
    def __init__(self) -> None:
        super().__init__(f"has over {limits.IMAGE_PIXELS:,} pixels, which is the limit")


@contextmanager
def _opened(content: bytes | str) -> Iterator[Image.Image]:
    """Only its header is read so far. Text is base64 or a data URL."""
    try:
        data = content if isinstance(content, bytes) else base64.b64decode(content.rpartition(",")[2])
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise TooManyPixelsError
        yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise TooManyPixelsError from None
    except (OSError, ValueError, SyntaxError, TypeError, EOFError):
        raise UnfitImageError(f"is not a whole image in one of the formats {', '.join(_FORMATS)}") from None


def size_of(content: bytes) -> tuple[int, int]:
    with _opened(content) as image:
        return image.size


def _upright(image: Image.Image) -> Image.Image:
    """In RGBA."""
    if image.mode in ("I", "F"):  # nothing says which numbers are black and white
        raise UnfitImageError("has 32 bits a pixel: save it with 8 or 16")
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # Pillow would clip it to 8 bits, not scale it
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGBA")


def decoded(content: bytes | str, at_least: tuple[int, int] | None = None) -> Image.Image:
    """With `at_least`, a JPEG may come out smaller than it is, and many times as fast."""
    with _opened(content) as image:
        image.draft(None, at_least)
        return _upright(image)


def fingerprint(content: bytes) -> str:
    """Hashes an image's pixels, so that copies match whatever their names, metadata and lossless formats."""
    image = decoded(content, _FINGERPRINTED)
    digest = hashlib.sha256(repr(image.size).encode())
    digest.update(image.tobytes())
    return digest.hexdigest()[:24]


def pixels(content: bytes | str, side: int) -> np.ndarray:
    """The whole image stretched to a square, so that nothing at its edge is lost. An export's example does the same."""
    return np.asarray(decoded(content).resize((side, side), Image.Resampling.BICUBIC))


def on_background(image: Image.Image, colour: str) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def saved(image: Image.Image, kind: str) -> bytes:
    image.save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def thumbnail(content: bytes) -> bytes:
    """As JPEG."""
    (image := decoded(content, _THUMBNAIL)).thumbnail(_THUMBNAIL)
    return saved(on_background(image, "white").convert("RGB"), "JPEG")


def data_url(content: bytes, kind: str = "jpeg") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
