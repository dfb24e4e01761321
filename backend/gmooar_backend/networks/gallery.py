"""A network's samples, and how its inputs and outputs on them are drawn."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gmooar.errors import InputError
from gmooar.schema.description import Description
from gmooar.schema.preview import Drawing, Preview, PreviewLayout, TensorLayout, View
from gmooar.storage.slider_files import Arrays, count_rows, take_rows
from gmooar_backend.networks.drawing import draw, to_numbers
from gmooar_backend.networks.process import NetworkError
from gmooar_backend.networks.views import MOST_LINES, NUMBERS, Clues, Style, find_range, list_styles

RunNetwork = Callable[[Sequence[float], Arrays], Arrays]
"""Takes a position on the slider and a network's inputs, and returns its outputs."""

_PAGE_SIZE = 6
_PAGE_NUMBERS = 200_000
"""A page has fewer samples, down to one, if their outputs would hold more numbers than this."""
_MOST_TENSORS = 12
_MOST_PROBED_CORNERS = 3
_LEAST_CURVE_POINTS = 8


@dataclass(frozen=True)
class _Tensor:
    """An input or output, with its styles by view."""

    layout: TensorLayout
    styles: dict[View, Style]


def _describe_tensor(name: str, values: NDArray[Any], per_sample: bool, styles: Sequence[Style]) -> _Tensor:
    layout = TensorLayout(
        name=name,
        shape=list(values.shape[1:]),
        per_sample=per_sample,
        views={style.view: style.caption for style in styles},
        range=find_range(values),
    )
    return _Tensor(layout, {style.view: style for style in styles})


def _has_rows(array: NDArray[Any], rows: int) -> bool:
    return array.ndim > 0 and len(array) == rows


class Gallery:
    """Draws a network's outputs on its samples, a page at a time.

    Making one runs the network at the middle and the ends of the slider. That fixes each output's view and scale, so
    that neither jumps while the slider moves.

    Args:
        run: Runs the network.
        samples: Its sample inputs.
        description: Its objectives and metrics.
        class_names: The names of its classes, if the user gave any.

    Attributes:
        samples: Its sample inputs.
    """

    def __init__(self, run: RunNetwork, samples: Arrays, description: Description, class_names: Sequence[str]) -> None:
        self._run, self.samples, self._class_names = run, samples, class_names
        self._count = count_rows(samples)
        objectives = len(description.objectives)
        middle = [1 / objectives] * objectives
        few = take_rows(samples, slice(2))
        self._needs_all_rows = False
        try:
            trial = run(middle, few)
        except (NetworkError, InputError):  # its rows may refer to each other, as a graph's nodes do
            if self._count <= 2:
                raise
            self._needs_all_rows = True
            trial = self._run_rows(middle, slice(2))
        self._is_one_curve = self._could_be_one_curve(trial)
        numbers = sum(array.size for array in trial.values()) / count_rows(few)
        self._page_size = min(max(int(_PAGE_NUMBERS / max(numbers, 1)), 1), _PAGE_SIZE, self._count)
        if self._is_one_curve:
            self._page_size = self._count
            self.samples = take_rows(samples, np.argsort(next(iter(samples.values())).ravel()))

        corners = np.eye(objectives)[:_MOST_PROBED_CORNERS].tolist()
        probes = [self._run_rows(preference, slice(self._page_size)) for preference in (middle, *corners)]
        self._inputs = {} if self._is_one_curve else self._describe_inputs()
        input_styles = [next(iter(tensor.styles.values())) for tensor in self._inputs.values()]
        clues = Clues(
            images=[style for style in input_styles if style.view == "image"],
            input_shapes=[array.shape[1:] for array in samples.values()],
            outputs=len(trial),
            classes=len(class_names),
            figures=list(description.metrics),
        )
        self._outputs = {}
        for name in [name for name in probes[0] if name in trial][:_MOST_TENSORS]:
            per_sample = _has_rows(trial[name], count_rows(few)) and _has_rows(probes[0][name], self._page_size)
            if per_sample or trial[name].shape == probes[0][name].shape:
                self._outputs[name] = self._describe_output(name, [probe[name] for probe in probes], per_sample, clues)
            else:  # the samples are on another axis, as in a recurrent layer's state
                self._outputs[name] = _describe_tensor(name, probes[0][name][None], per_sample, [NUMBERS])

    def _run_rows(self, preference: Sequence[float], rows: slice) -> Arrays:
        if not self._needs_all_rows:
            return self._run(preference, take_rows(self.samples, rows))
        outputs = self._run(preference, self.samples)
        return {name: array[rows] if _has_rows(array, self._count) else array for name, array in outputs.items()}

    def _could_be_one_curve(self, outputs: Arrays) -> bool:
        """Return whether the network maps one number to a few, so that the samples together trace a function."""
        if len(self.samples) != 1 or self._count < _LEAST_CURVE_POINTS:
            return False
        (points,) = self.samples.values()
        are_few = all(math.prod(array.shape[1:]) <= MOST_LINES for array in outputs.values())
        return points.dtype.kind == "f" and points.size == self._count and are_few

    def _describe_inputs(self) -> dict[str, _Tensor]:
        inputs = {}
        for name, array in list(self.samples.items())[:_MOST_TENSORS]:
            per_sample = _has_rows(array, self._count)
            values = array if per_sample else array[None]
            inputs[name] = _describe_tensor(name, values, per_sample, list_styles(name, values, Clues()))
        return inputs

    def _describe_output(self, name: str, probes: Sequence[NDArray[Any]], per_sample: bool, clues: Clues) -> _Tensor:
        alike = [probe for probe in probes if probe.shape == probes[0].shape]
        values = np.concatenate(alike) if per_sample else np.stack(alike)
        if self._is_one_curve and per_sample:
            style = Style("curve", f"Against {next(iter(self.samples))}.")
            return _describe_tensor(name, values, per_sample, [style])
        return _describe_tensor(name, values, per_sample, list_styles(name, values, clues))

    def describe(self) -> PreviewLayout:
        """Describe the samples and the tensors."""
        return PreviewLayout(
            samples=1 if self._is_one_curve else self._count,
            page_size=1 if self._is_one_curve else self._page_size,
            inputs=[tensor.layout for tensor in self._inputs.values()],
            outputs=[tensor.layout for tensor in self._outputs.values()],
        )

    def draw_page(
        self, preference: Sequence[float], first: int, views: Mapping[str, View], with_inputs: bool
    ) -> Preview:
        """Run the network on one page of the samples, and draw its outputs.

        Args:
            preference: A position on the slider.
            first: The number of the page's first sample, from 0.
            views: By name, the view of any input or output that is not to have its default.
            with_inputs: Whether to draw the inputs too.

        Raises:
            InputError: If there is no such sample, or a view does not fit its tensor.
        """
        count = 1 if self._is_one_curve else self._count
        if first >= count:
            raise InputError("first", f"it must be below {count}, the number of samples")
        for name, view in views.items():
            tensor = self._outputs.get(name) or self._inputs.get(name)
            if tensor is None or view not in tensor.styles:
                raise InputError(("views", name), f"the network has no such tensor that can be drawn as {view}")
        rows = slice(first, first + self._page_size)
        return Preview(
            preference=list(preference),
            inputs=self._draw_tensors(take_rows(self.samples, rows), self._inputs, views) if with_inputs else {},
            outputs=self._draw_tensors(self._run_rows(preference, rows), self._outputs, views),
        )

    def _draw_tensors(
        self, arrays: Arrays, tensors: Mapping[str, _Tensor], views: Mapping[str, View]
    ) -> dict[str, list[Drawing]]:
        drawings = {}
        for name, tensor in tensors.items():
            if name not in arrays:
                continue
            layout = tensor.layout
            values = arrays[name] if layout.per_sample and arrays[name].ndim else arrays[name][None]
            if list(values.shape[1:]) != layout.shape:  # as where a detector finds more or fewer things
                drawings[name] = draw(values[: self._page_size], NUMBERS)
            elif self._is_one_curve and layout.per_sample:
                drawings[name] = [self._draw_function(values)]
            else:
                style = tensor.styles.get(views.get(name, next(iter(tensor.styles))), NUMBERS)
                drawings[name] = draw(values[: self._page_size], style, self._class_names)
        return drawings

    def _draw_function(self, values: NDArray[Any]) -> Drawing:
        (points,) = self.samples.values()
        lines = values.reshape(len(values), -1).T
        return Drawing(view="curve", series=[to_numbers(line) for line in lines], x=to_numbers(points.ravel()))
