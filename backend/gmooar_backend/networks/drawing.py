"""Turns a tensor's values into what a page draws: an image, the likeliest classes, lines, or a few numbers."""

import base64
import colorsys
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gmooar.schema.preview import Drawing
from gmooar_backend.networks.views import Style, arrange

_MOST_SIDE = 1_024
_MOST_POINTS = 512
_MOST_NUMBERS = 12
_MOST_CLASSES = 4
_GOLDEN_RATIO = 0.618
_PALETTE = np.array(
    [(0.12, 0.13, 0.16), *(colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1, 0.65, 0.95) for index in range(1, 256))]
)
"""A dark background for class 0, and hues that stay far apart for the others."""


def to_numbers(values: NDArray[Any]) -> list[float | None]:
    """List flat `values` for JSON, with None for a NaN or an infinity."""
    numbers: list[float | None] = values.astype(np.float64).tolist()
    for index in np.flatnonzero(~np.isfinite(values)):
        numbers[index] = None
    return numbers


def _encode_image(pixels: NDArray[np.uint8]) -> str:
    """Encode pixels of the shape (1 or 3, height, width) as a data URL.

    It is a BMP, since even an uncompressed PNG takes six times as long, which is more than all the rest of a slide.
    """
    file = io.BytesIO()
    Image.merge("RGB" if len(pixels) == 3 else "L", [Image.fromarray(plane) for plane in pixels]).save(file, "BMP")
    return "data:image/bmp;base64," + base64.b64encode(file.getvalue()).decode()


def _shrink(images: NDArray[Any]) -> NDArray[Any]:
    step = math.ceil(max(images.shape[2:]) / _MOST_SIDE)
    return images[:, :, ::step, ::step]


def _draw_images(values: NDArray[Any], style: Style) -> list[Drawing]:
    shades = np.subtract(_shrink(arrange(values, style)), style.black, dtype=np.float32)
    shades *= 255 / (style.white - style.black)
    pixels = np.fmin(np.fmax(shades, 0, out=shades), 255, out=shades).round(out=shades).astype(np.uint8)  # NaN is black
    return [Drawing(view="image", image=_encode_image(image)) for image in pixels]


def _draw_segments(values: NDArray[Any], style: Style) -> list[Drawing]:
    winners = _shrink(arrange(values, style)).argmax(axis=1) % len(_PALETTE)
    colours = (255 * _PALETTE.T).astype(np.uint8)
    return [Drawing(view="segments", image=_encode_image(colours[:, image])) for image in winners]


def _draw_classes(values: NDArray[Any], style: Style, names: Sequence[str]) -> list[Drawing]:
    scores = values.reshape(len(values), -1).astype(np.float64)
    if style.scores == "logits":
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))
        scores /= scores.sum(axis=1, keepdims=True)
    drawings = []
    for row in scores:
        # A few classes keep their order, so that their bars do not change places as the slider moves.
        shown = np.arange(len(row)) if len(row) <= _MOST_CLASSES else np.argsort(-row, kind="stable")[:_MOST_CLASSES]
        labels = [names[index] if len(names) == len(row) else f"Class {index}" for index in shown]
        drawings.append(Drawing(view="classes", classes=list(zip(labels, to_numbers(row[shown]), strict=True))))
    return drawings


def _thin_out(line: NDArray[Any]) -> NDArray[Any]:
    """Shorten a long line to the least and the greatest value of each stretch, so that no peak is lost."""
    if len(line) <= _MOST_POINTS:
        return line
    starts = np.linspace(0, len(line), _MOST_POINTS // 2, endpoint=False).astype(int)
    return np.stack([np.minimum.reduceat(line, starts), np.maximum.reduceat(line, starts)], axis=1).ravel()


def _draw_numbers(values: NDArray[Any]) -> Drawing:
    flat = values.ravel()
    drawing = Drawing(view="numbers", numbers=to_numbers(flat[:_MOST_NUMBERS]))
    if len(flat) > _MOST_NUMBERS:
        drawing.spread = to_numbers(np.array([flat.min(), flat.mean(dtype=np.float64), flat.max()]))
    return drawing


def draw(values: NDArray[Any], style: Style, class_names: Sequence[str] = ()) -> list[Drawing]:
    """Draw one tensor for each of some samples.

    Args:
        values: The tensor, with the samples on its first axis.
        style: One of the styles that `list_styles` gave for a tensor of this shape.
        class_names: The names of the classes. They are used if there are as many as the tensor scores.
    """
    with np.errstate(all="ignore"):
        if style.view == "image":
            return _draw_images(values, style)
        if style.view == "segments":
            return _draw_segments(values, style)
        if style.view == "classes":
            return _draw_classes(values, style, class_names)
        if style.view == "curve":
            samples = arrange(values, style)
            return [Drawing(view="curve", series=[to_numbers(_thin_out(line)) for line in each]) for each in samples]
        return [_draw_numbers(np.asarray(sample)) for sample in values]
