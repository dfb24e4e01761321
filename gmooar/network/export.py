"""Exports a user's network to ONNX, frozen or with its slider, and checks the graph on the first validation batches."""

import contextlib
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner
from gmooar.core.onnx_capture import Capture, NoGraphError, SourceLine
from gmooar.core.output_checks import describe_difference
from gmooar.core.weights import copy_modules
from gmooar.errors import InputError, warn_caller
from gmooar.network.base_problem import NetworkProblem
from gmooar.network.batches import get_batch_size, named_tensors
from gmooar.network.calls import Call
from gmooar.network.export_axes import fix_wrong_axes
from gmooar.network.freezing import compute_outputs
from gmooar.network.value_reads import find_value_reads
from gmooar.schema.results import Summary

_CHECKED_BATCHES = 4
_CHECKED_POINTS = 10
_PREFERENCE = "preference"
_FIXED_SHAPE_WARNING = (
    "The export takes only inputs of the first validation batch's shape: the network's code fixes it."
)
_TRACED_WARNING = (
    "The export was traced, so where the network's code branches on a shape, it holds the first validation batch's "
    f"branch. It was checked on up to {_CHECKED_BATCHES} batches."
)


class _Flat(nn.Module):
    """A wrapper that takes and returns flat tuples of tensors. Its inputs replace the tensors of `example` in order."""

    def __init__(self, network: nn.Module, example: Call) -> None:
        super().__init__()
        self.network = network
        self._build_call = lambda tensors: example.map_tensors(lambda _: next(tensors))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        args, kwargs = self._build_call(iter(tensors))
        return tuple(tensor for _, tensor in named_tensors(self.network(*args, **kwargs)))


class _Slider(nn.Module):
    """A conditioned network that takes its position on the slider, at any scale, as one more keyword."""

    def __init__(self, conditioner: Conditioner) -> None:
        super().__init__()
        self.conditioner = conditioner

    def forward(self, *args: Any, preference: Tensor, **kwargs: Any) -> Any:
        with self.conditioner.solution(preference / preference.sum())():
            return self.conditioner.base_model(*args, **kwargs)


def _list_checked_calls(problem: NetworkProblem) -> list[Call]:
    """List the calls that a graph is checked on: the first validation batches, and one row."""
    example = problem.require_example("export")
    calls = itertools.islice(problem.iterate_validation_calls(), _CHECKED_BATCHES)
    rows = get_batch_size(example)
    return [*calls, example.map_tensors(lambda tensor: tensor[:1] if tensor.ndim and len(tensor) == rows else tensor)]


def _prepare_capture(problem: NetworkProblem, network: nn.Module, calls: Sequence[Call]) -> Capture:
    """Flatten the network, and collect the inputs and expected outputs that an exported graph must reproduce.

    The last of `calls` is the one of a single row, which is left out if the network cannot take it.
    """
    example = calls[0]

    def build_check(call: Call) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        inputs = dict(named_tensors(problem.call_builder.name_arguments(call)))
        return inputs, compute_outputs(problem, network, call)

    checks = [build_check(call) for call in calls[:-1]]
    with contextlib.suppress(RuntimeError, ValueError, IndexError):  # as where rows are not on the first axis
        checks.append(build_check(calls[-1]))
    inputs, expected = checks[0]
    if describe_difference(compute_outputs(problem, network, example, seed=1), expected):
        cause = "the network draws random numbers in eval mode, so no export could be checked against it"
        raise InputError("export", f"{cause}. Draw them only while `self.training`, or use `freeze`")
    output_names = {f"{name} output" if name in inputs else name: name for name in expected}
    return Capture(_Flat(network, example).eval(), checks, output_names)


def _require_no_frozen_value(capture: Capture, frozen_lines: set[SourceLine] | None) -> None:
    """Refuse a trace that is right on the checked batches, but would be wrong on inputs that take another branch.

    Where there is no trace, `frozen_lines` is None, and any line that reads such a value is named.
    """
    inputs = [tensor.clone() for tensor in capture.checks[0][0].values()]
    reads = find_value_reads(capture.module, inputs)
    if frozen_lines is not None:
        reads &= frozen_lines
    if reads:
        line = min(reads)
        cause = f"line {line.number} of {Path(line.file).name} reads a value that depends on the input"
        raise InputError(
            "export", f"{cause}, and ONNX would hold one batch's. Use `torch.where` or `torch.cond` there, or `freeze`"
        )


def export(problem: NetworkProblem, network: nn.Module, point: Mapping[str, Any]) -> bytes:
    """Export a frozen network to ONNX, with a warning for each limit of the graph, such as fixed input shapes.

    Args:
        problem: The problem on whose validation batches the graph is checked.
        network: The frozen network.
        point: What the graph's metadata say of the solution, such as its `preference`.

    Returns:
        The serialized ONNX model.

    Raises:
        InputError: If no graph passes the check, the network is random in eval mode, or a trace would hold a value that
            depends on the input.
    """
    return _write_graph(_prepare_capture(problem, network, _list_checked_calls(problem)), point, "freeze")


def export_slider(problem: NetworkProblem, conditioner: Conditioner, summary: Summary) -> bytes:
    """Export the whole front to ONNX, as a graph with one more input, `preference`, of shape (objectives,).

    It is checked as `export` checks one solution, and on the first batch at every corner and along the front.

    Args:
        problem: The problem on whose validation batches the graph is checked.
        conditioner: The trained network.
        summary: Its stored points, whose preferences and loss weights go into the graph's metadata.

    Raises:
        InputError: As `export` does, or if the network has an input of that name itself.
    """
    if _PREFERENCE in problem.call_builder.name_arguments(problem.require_example("export")):
        raise InputError("export", f"the network has an input named {_PREFERENCE!r} itself: rename that argument")
    count, curve = problem.objectives, summary.curve
    along_front = [curve[round(index * (len(curve) - 1) / (_CHECKED_POINTS - 1))] for index in range(_CHECKED_POINTS)]
    positions = [*(point.preference for point in along_front), *torch.eye(count).tolist()]

    def place(call: Call, position: Sequence[float]) -> Call:
        return Call(call.args, call.kwargs | {_PREFERENCE: torch.tensor(position)})

    first, *others = (place(call, [1 / count] * count) for call in _list_checked_calls(problem))
    calls = [first, *(place(first, position) for position in dict.fromkeys(map(tuple, positions))), *others]
    capture = _prepare_capture(problem, _Slider(copy_modules(conditioner)), calls)
    stops = [point.model_dump(include={"preference", "weights", "objectives", "metrics"}) for point in curve]
    return _write_graph(capture, {"objectives": summary.description.objective_names, "points": stops}, "slider")


def _write_graph(capture: Capture, metadata: Mapping[str, Any], other_way: str) -> bytes:
    """Export and check a graph, and serialize it with `metadata` as JSON. A refusal suggests the method `other_way`."""
    try:
        captured = capture.export_verified_graph(shapes_may_be_fixed=True)
    except NoGraphError as fault:
        if "DataDependent" in str(fault):  # torch's own message names no line
            _require_no_frozen_value(capture, None)
        raise InputError("export", f"torch cannot write this network as ONNX ({fault}): use `{other_way}`") from None
    graph = captured.graph
    limits = [] if captured.flexible else [_FIXED_SHAPE_WARNING]
    if captured.frozen_lines:
        _require_no_frozen_value(capture, captured.frozen_lines)
        limits.append(_TRACED_WARNING)
    for axis, size in fix_wrong_axes(capture, captured).items():
        if axis.name == _PREFERENCE:  # its size is the number of objectives, which limits nobody
            continue
        cause = "the network's code loops or branches on that size, and ONNX holds only one case"
        limits.append(f"The export takes only the size {size:,} along axis {axis.number} of {axis.name!r}: {cause}.")
    properties = {**metadata, "limits": limits}
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in properties.items()})
    for limit in limits:
        warn_caller(limit, UserWarning)
    return graph.SerializeToString()
