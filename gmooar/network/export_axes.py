"""Finds the axes along which an exported graph takes other sizes but answers wrongly, and fixes their size.

Torch's exporter unrolls a Python loop over an axis, and follows one side of a branch on its size. The graph still
declares that axis as dynamic, and drops the conditions under which it is right.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch

from gmooar.core.onnx_capture import Capture, CapturedGraph, Tensors, start_session

_MOST_TRIED_NUMBERS = 2**22


class Axis(NamedTuple):
    """One axis of the input that is called `name`."""

    name: str
    number: int


def _list_groups(axis: Axis, inputs: Tensors) -> list[frozenset[Axis]]:
    """List the sets of axes that may have to change along with `axis`, as a mask's length does with its tokens'."""
    size = inputs[axis.name].shape[axis.number]
    alike = [Axis(name, i) for name, tensor in inputs.items() for i, each in enumerate(tensor.shape) if each == size]
    groups = [[axis], [each for each in alike if each.number == axis.number], alike]
    return list(dict.fromkeys(map(frozenset, groups)))


def _resize(inputs: Tensors, axes: frozenset[Axis], size: int) -> Tensors:
    """Cut or repeat the entries of `inputs` along `axes`, so that their values stay valid, as indices must."""
    resized = dict(inputs)
    for name, number in axes:
        resized[name] = resized[name].index_select(number, torch.arange(size) % resized[name].shape[number])
    return resized


def _list_trials(axis: Axis, inputs: Tensors, other_sizes: list[int]) -> Iterator[tuple[frozenset[Axis], Tensors]]:
    """Yield `inputs` with `axis` a little shorter, a little longer, twice as long, and of some `other_sizes`."""
    size, numbers = inputs[axis.name].shape[axis.number], sum(tensor.numel() for tensor in inputs.values())
    for axes in _list_groups(axis, inputs) if size else []:
        for tried in sorted({size - 1, size + 1, 2 * size, *other_sizes} - {size}):
            is_affordable = tried <= 2 * size or numbers * (tried / size) ** 2 <= _MOST_TRIED_NUMBERS
            if tried > 1 and is_affordable:  # a size of 1 would be broadcast
                yield axes, _resize(inputs, axes, tried)


def fix_wrong_axes(capture: Capture, captured: CapturedGraph) -> Mapping[Axis, int]:
    """Try other sizes along each dynamic axis of a graph, and make it static if the graph then differs from torch.

    Args:
        capture: The module and the inputs that it was checked on.
        captured: Its graph, which is changed in place.

    Returns:
        The axes that were fixed, each with its size in the export's example.
    """
    dimensions = {
        Axis(entry.name, number): dimension
        for entry in captured.graph.graph.input
        for number, dimension in enumerate(entry.type.tensor_type.shape.dim)
        if not dimension.HasField("dim_value")
    }
    all_inputs = [inputs for inputs, _ in capture.checks]
    smallest = min(all_inputs, key=lambda inputs: sum(tensor.numel() for tensor in inputs.values()))
    # An optimized graph may refuse a size that the graph itself, and so another runtime, answers wrongly.
    session, wrong = start_session(captured.graph, optimized=False), set[Axis]()
    for axis, dimension in dimensions.items():
        trials = _list_trials(axis, smallest, captured.sizes_out_of_bounds.get(dimension.dim_param, []))
        for axes, inputs in trials:
            if not axes & wrong and capture.answers_wrongly(session, inputs):
                wrong |= axes
    sizes = {axis: all_inputs[0][axis.name].shape[axis.number] for axis in dimensions if axis in wrong}
    for axis, size in sizes.items():
        dimensions[axis].dim_value = size
    return sizes
