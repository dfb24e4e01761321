"""Chooses how to draw each of a network's tensors, from its shape, its values and its name.

No rule can tell logits from other numbers for certain. So each tensor gets every view that fits it, with the likeliest
first, and the page lets people switch.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gmooar.schema.preview import View

Values = NDArray[np.float64]
"""A tensor's values, with the samples on the first axis."""

MOST_LINES = 8
_MOST_EXAMINED = 2_000_000  # numbers; of a larger tensor, only some samples are examined
_LEAST_SIDE = 4
_LEAST_FLAT_SIDE = 8
_LEAST_POINTS = 8
_LEAST_UNNAMED_CLASSES = 5
_USUAL_PIXEL_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
_NAMES_OF_SCORES = re.compile(r"logit|class|prob|score|label", re.IGNORECASE)
_NAMES_OF_OTHER_THINGS = re.compile(r"likelihood|latent|hidden|embed|feature|code|logvar|\b(z|mu)\b", re.IGNORECASE)
_FIGURES_OF_A_CLASSIFIER = re.compile(r"accura|(\b|_)(acc|ce|xent|f1|top.?[15])(\b|_)|cross.?entropy|class", re.I)


@dataclass(frozen=True)
class Style:
    """One way to draw a tensor.

    Attributes:
        view: The kind of drawing.
        caption: How to read it, if that is not plain.
        shape: What one sample is reshaped to: (channels, height, width), or (lines, points).
        channels_last: Whether the tensor has the first axis of `shape` last.
        black: The value of a black pixel.
        white: The value of a white pixel.
        scores: What the numbers of `classes` are.
    """

    view: View
    caption: str = ""
    shape: tuple[int, ...] = ()
    channels_last: bool = False
    black: float = 0
    white: float = 1
    scores: Literal["probabilities", "logits"] = "probabilities"


NUMBERS = Style("numbers")


@dataclass(frozen=True)
class Clues:
    """What is known of a network beside one output's values.

    Attributes:
        images: The styles of its inputs that are images.
        input_shapes: The shape of one sample of each input.
        outputs: How many outputs it has.
        classes: How many classes the user named.
        figures: The names of its losses and metrics.
    """

    images: Sequence[Style] = ()
    input_shapes: Sequence[tuple[int, ...]] = ()
    outputs: int = 0
    classes: int = 0
    figures: Sequence[str] = ()


def find_range(values: NDArray[Any]) -> tuple[float, float]:
    """Return the least and the greatest finite number among `values`, or 0 and 1 if there is none."""
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)


def _measure_step(values: Values, lag: int) -> float:
    """Return the mean difference between values that are `lag` apart on the last axis."""
    return float(np.abs(values[..., lag:] - values[..., :-lag]).mean())


def _is_smooth(values: Values) -> bool:
    """Return whether neighbours on the last axis are clearly closer than any two values, as on a curve."""
    if values.shape[-1] < _LEAST_POINTS:
        return False
    return _measure_step(values, 1) < 0.7 * np.abs(values - values.mean(axis=-1, keepdims=True)).mean()


def _is_folded_image(flat: Values, side: int) -> bool:
    """Return whether flat rows have the mark of an image: values one line apart are closer than half a line apart."""
    return _measure_step(flat, side) < 0.7 * _measure_step(flat, side // 2)


def _find_image_layout(shape: tuple[int, ...], images: Sequence[Style]) -> Style | None:
    """Find how one sample of a shape could be an image."""
    sizes = [size for size in shape if size != 1]
    if len(sizes) == 3 and sizes[0] == 3 and min(sizes[1:]) >= _LEAST_SIDE:
        return Style("image", shape=tuple(sizes))
    if len(sizes) == 3 and sizes[2] == 3 and min(sizes[:2]) >= _LEAST_SIDE:
        return Style("image", shape=(3, *sizes[:2]), channels_last=True)
    if len(sizes) == 2 and min(sizes) >= _LEAST_SIDE:
        return Style("image", shape=(1, *sizes))
    if len(sizes) != 1:
        return None
    for image in images:
        if math.prod(image.shape) == sizes[0]:
            return Style("image", shape=image.shape, channels_last=image.channels_last)
    for channels in (1, 3):
        side = math.isqrt(sizes[0] // channels)
        if channels * side * side == sizes[0] and side >= _LEAST_FLAT_SIDE:
            return Style("image", shape=(channels, side, side))
    return None


def _is_on_scale(values: Values, image: Style) -> bool:
    """Return whether nearly all values are near an image's range from black to white, and cover some of it."""
    low, high = np.percentile(values, [1, 99])
    margin = (image.white - image.black) / 2
    return bool(image.black - margin <= low and high <= image.white + margin and high - low > margin / 10)


def _choose_shades(values: Values, images: Sequence[Style]) -> tuple[float, float]:
    """Choose the values of black and white. An output near an input's scale shares it, so that the two compare."""
    for image in images:
        if _is_on_scale(values, image):
            return image.black, image.white
    least, greatest = find_range(values)
    for black, white in _USUAL_PIXEL_RANGES:
        if black <= least and greatest <= white and greatest - least > (white - black) / 4:
            return black, white
    return (least, greatest) if greatest > least else (min(least, 0), max(least, 1))


def _rate_image(values: Values, clues: Clues) -> tuple[float, Style] | None:
    shape = values.shape[1:]
    style = _find_image_layout(shape, clues.images)
    if style is None:
        return None
    black, white = _choose_shades(values, clues.images)
    caption = "" if (black, white) == (0, 1) else f"Black is {black:.3g}, and white is {white:.3g}."
    style = replace(style, black=black, white=white, caption=caption)
    if any(image.shape[1:] == style.shape[1:] for image in clues.images):
        return 4, style
    if sum(size != 1 for size in shape) == 1:
        return (4 if _is_folded_image(values.reshape(len(values), -1), style.shape[2]) else 0), style
    return (4 if len(shape) > 2 else 2), style


def _rate_segments(values: Values, clues: Clues) -> tuple[float, Style] | None:
    shape = values.shape[1:]
    if len(shape) != 3 or shape[0] < 2 or min(shape[1:]) < _LEAST_SIDE or not clues.outputs:
        return None
    covers_input = any(image.shape[1:] == shape[1:] for image in clues.images)
    could_be_colours = shape[0] == 3 and any(_is_on_scale(values, image) for image in clues.images)
    is_stated = (clues.classes == shape[0] and not could_be_colours) or np.allclose(values.sum(axis=1), 1, atol=1e-3)
    style = Style("segments", "Each colour is the channel that scores highest there.", shape)
    if covers_input:
        return (5 if is_stated else 3), style
    return 0, style


def _rate_classes(name: str, values: Values, clues: Clues) -> tuple[float, Style] | None:
    sizes = [size for size in values.shape[1:] if size != 1]
    if len(sizes) != 1 or not clues.outputs:
        return None
    flat = values.reshape(len(values), -1)
    if flat.min() >= 0 and np.allclose(flat.sum(axis=1), 1, atol=1e-3):
        return 5, Style("classes")
    style = Style("classes", "The softmax of the output.", scores="logits")
    is_named = clues.classes == sizes[0] or _NAMES_OF_SCORES.search(name) is not None
    if is_named and flat.min() >= 0 and flat.max() <= 1:
        return 5, Style("classes", "Each class has a probability of its own.")
    if is_named or (flat.max() <= 0 and np.allclose(np.exp(flat).sum(axis=1), 1, atol=1e-3)):
        return 5, style
    if _NAMES_OF_OTHER_THINGS.search(name) or values.shape[1:] in clues.input_shapes:
        return 0, style
    is_classifier = any(map(_FIGURES_OF_A_CLASSIFIER.search, clues.figures))
    return (2 if is_classifier or (clues.outputs == 1 and sizes[0] >= _LEAST_UNNAMED_CLASSES) else 0), style


def _rate_curve(values: Values) -> tuple[float, Style] | None:
    sizes = [size for size in values.shape[1:] if size != 1]
    if len(sizes) not in (1, 2) or max(sizes) < 3 or math.prod(sizes) // max(sizes) > MOST_LINES:
        return None
    points = max(sizes)
    channels_last = len(sizes) == 2 and sizes[0] > sizes[1]
    style = Style("curve", shape=(math.prod(sizes) // points, points), channels_last=channels_last)
    lines = arrange(values, style)
    if _is_smooth(lines) and (len(sizes) == 1 or points >= 2 * len(lines[0])):
        return 3, style
    return (1.5 if points >= 2 * _LEAST_POINTS else 0), style


def arrange(values: NDArray[Any], style: Style) -> NDArray[Any]:
    """Reshape each sample among `values` to the `shape` of `style`."""
    if not style.channels_last:
        return values.reshape(len(values), *style.shape)
    return np.moveaxis(values.reshape(len(values), *style.shape[1:], style.shape[0]), -1, 1)


def list_styles(name: str, tensor: NDArray[Any], clues: Clues) -> list[Style]:
    """List the ways to draw a tensor, with the likeliest first.

    Args:
        name: The tensor's name.
        tensor: Its values on some samples and at some preferences, all on the first axis.
        clues: What else is known. For an input, that is nothing.
    """
    if not tensor.size:
        return [NUMBERS]
    step = math.ceil(tensor.size / _MOST_EXAMINED)
    values = np.nan_to_num(tensor[::step].astype(np.float64), posinf=0, neginf=0)
    with np.errstate(all="ignore"):
        image = _rate_image(values, clues)
        rated = [image, _rate_segments(values, clues), _rate_classes(name, values, clues), _rate_curve(values)]
    are_indices = tensor.dtype.kind in "biu" and tensor.dtype != np.uint8 and (tensor.ndim == 2 or image is None)
    ranked = [(6 if are_indices else 1, NUMBERS), *(each for each in rated if each is not None)]
    return [style for _, style in sorted(ranked, key=lambda each: -each[0])]
