"""Exports a user's frozen network to ONNX, and checks the graph on the first validation batches."""

import contextlib
import itertools
import json
import warnings
from collections.abc import Sequence
from pathlib import Path

import onnx
from torch import Tensor, nn

from gmooar.core.onnx_capture import Capture, NoGraphError, SourceLine
from gmooar.core.output_checks import describe_difference
from gmooar.errors import InputError
from gmooar.network.batches import get_batch_size, named_tensors
from gmooar.network.calls import Call
from gmooar.network.freezing import compute_outputs
from gmooar.network.problem import Problem
from gmooar.network.value_reads import find_value_reads

_CHECKED_BATCHES = 4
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


def _prepare_capture(problem: Problem, network: nn.Module) -> Capture:
    """Flatten the network, and collect the inputs and expected outputs that an exported graph must reproduce."""

    def build_check(call: Call) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        inputs = dict(named_tensors(problem.call_builder.name_arguments(call)))
        return inputs, compute_outputs(problem, network, call)

    calls = list(itertools.islice(problem.iterate_validation_calls(), _CHECKED_BATCHES))
    checks = [build_check(call) for call in calls]
    example = calls[0]
    rows = get_batch_size(example)
    one_row = example.map_tensors(lambda tensor: tensor[:1] if tensor.ndim and len(tensor) == rows else tensor)
    with contextlib.suppress(RuntimeError, ValueError, IndexError):  # as where rows are not on the first axis
        checks.append(build_check(one_row))
    inputs, expected = checks[0]
    if describe_difference(compute_outputs(problem, network, example, seed=1), expected):
        cause = "the network draws random numbers in eval mode, so no export could be checked against it"
        raise InputError("export", f"{cause}. Draw them only while `self.training`, or use `freeze`")
    output_names = {f"{name} output" if name in inputs else name: name for name in expected}
    return Capture(_Flat(network, example).eval(), checks, output_names)


def _require_no_frozen_value(capture: Capture, frozen_lines: set[SourceLine]) -> None:
    """Refuse a trace that is right on the checked batches, but would be wrong on inputs that take another branch."""
    inputs = [tensor.clone() for tensor in capture.checks[0][0].values()]
    reads = frozen_lines & find_value_reads(capture.module, inputs)
    if reads:
        line = min(reads)
        cause = f"line {line.number} of {Path(line.file).name} reads a value that depends on the input"
        raise InputError(
            "export", f"{cause}, and ONNX would hold one batch's. Use `torch.where` or `torch.cond` there, or `freeze`"
        )


def export(problem: Problem, network: nn.Module, preference: Sequence[float]) -> bytes:
    """Export a frozen network to ONNX, with a warning for each limit of the graph, such as fixed input shapes.

    Args:
        problem: The problem on whose validation batches the graph is checked.
        network: The frozen network.
        preference: The preference that it was frozen at, which goes into the graph's metadata.

    Returns:
        The serialized ONNX model.

    Raises:
        InputError: If no graph passes the check, the network is random in eval mode, or a trace would hold a value that
            depends on the input.
    """
    capture = _prepare_capture(problem, network)
    try:
        graph, flexible, frozen_lines = capture.export_verified_graph(shapes_may_be_fixed=True)
    except NoGraphError as fault:
        raise InputError("export", f"torch cannot write this network as ONNX ({fault}): use `freeze`") from None
    limits = [] if flexible else [_FIXED_SHAPE_WARNING]
    if frozen_lines:
        _require_no_frozen_value(capture, frozen_lines)
        limits.append(_TRACED_WARNING)
    onnx.helper.set_model_props(graph, {"preference": json.dumps(list(preference)), "limits": json.dumps(limits)})
    for limit in limits:
        warnings.warn(limit, stacklevel=3)
    return graph.SerializeToString()
