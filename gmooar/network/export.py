"""A caller's frozen network as ONNX, checked on its first validation batches."""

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
from gmooar.network.batches import named_tensors, rows_in
from gmooar.network.calls import Call
from gmooar.network.freezing import outputs_of
from gmooar.network.problem import Problem
from gmooar.network.value_reads import find_value_reads

_CHECKED_BATCHES = 4
_FIXED_SHAPE = "The export takes only inputs of the first validation batch's shape: the network's code fixes it."
_TRACED = (
    "The export was traced, so where the network's code branches on a shape, it holds the first validation batch's "
    f"branch. It was checked on up to {_CHECKED_BATCHES} batches."
)


class _Flat(nn.Module):
    """Takes and gives a row of tensors."""

    def __init__(self, network: nn.Module, example: Call) -> None:
        super().__init__()
        self.network, self._call = network, lambda given: example.changed(lambda _: next(given))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        args, kwargs = self._call(iter(tensors))
        return tuple(tensor for _, tensor in named_tensors(self.network(*args, **kwargs)))


def _capture(problem: Problem, network: nn.Module) -> Capture:
    def check(call: Call) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        return dict(named_tensors(problem.caller.by_name(call))), outputs_of(problem, network, call)

    calls = list(itertools.islice(problem.example_calls(), _CHECKED_BATCHES))
    checks, example, rows = [check(call) for call in calls], calls[0], rows_in(calls[0])
    one_row = example.changed(lambda tensor: tensor[:1] if tensor.ndim and len(tensor) == rows else tensor)
    with contextlib.suppress(RuntimeError, ValueError, IndexError):  # as where rows are not on the first axis
        checks.append(check(one_row))
    given, wanted = checks[0]
    if describe_difference(outputs_of(problem, network, example, seed=1), wanted):
        cause = "the network draws random numbers in eval mode, so no export could be checked against it"
        raise InputError("export", f"{cause}. Draw them only while `self.training`, or use `freeze`")
    outputs = {f"{name} output" if name in given else name: name for name in wanted}
    return Capture(_Flat(network, example).eval(), checks, outputs)


def _require_no_frozen_value(capture: Capture, frozen_lines: set[SourceLine]) -> None:
    """Refuses a trace that is right on the checked batches, but would be wrong on inputs that take another branch."""
    inputs = [tensor.clone() for tensor in capture.checks[0][0].values()]
    if reads := frozen_lines & find_value_reads(capture.module, inputs):
        line = min(reads)
        cause = f"line {line.number} of {Path(line.file).name} reads a value that depends on the input"
        raise InputError(
            "export", f"{cause}, and ONNX would hold one batch's. Use `torch.where` or `torch.cond` there, or `freeze`"
        )


def export(problem: Problem, network: nn.Module, preference: Sequence[float]) -> bytes:
    capture = _capture(problem, network)
    try:
        graph, flexible, frozen_lines = capture.first_to_pass(shapes_may_be_fixed=True)
    except NoGraphError as fault:
        raise InputError("export", f"torch cannot write this network as ONNX ({fault}): use `freeze`") from None
    limits = [] if flexible else [_FIXED_SHAPE]
    if frozen_lines:
        _require_no_frozen_value(capture, frozen_lines)
        limits.append(_TRACED)
    onnx.helper.set_model_props(graph, {"preference": json.dumps(list(preference)), "limits": json.dumps(limits)})
    for limit in limits:
        warnings.warn(limit, stacklevel=3)
    return graph.SerializeToString()
