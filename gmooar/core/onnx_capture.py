"""A module as ONNX, by torch's exporters. A graph leaves only if ONNX Runtime gives what torch does."""

import contextlib
import io
import itertools
import linecache
import logging
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from gmooar.core.output_checks import describe_difference
from gmooar.core.weights import weights_lock
from gmooar.runtime.cancellation import stop_if_caller_left

Tensors = Mapping[str, Tensor]

_exporting = threading.Lock()
"""Torch's exporters keep their state in globals."""


class NoGraphError(Exception):
    """Its text is the first attempt's fault."""


class SourceLine(NamedTuple):
    """A line of Python code."""

    file: str
    number: int

    @property
    def text(self) -> str:
        """The line without its indentation, or "" if the source is not available."""
        return linecache.getline(self.file, self.number).strip()


class Captured(NamedTuple):
    graph: onnx.ModelProto
    flexible: bool
    """Whether it takes other shapes than the first check's."""
    frozen_lines: set[SourceLine]
    """If it was traced, the lines where a tensor or its size became a constant."""


@dataclass(frozen=True)
class Capture:
    module: nn.Module
    """Takes and gives a row of tensors."""
    checks: Sequence[tuple[Tensors, Tensors]]
    """Inputs, with the outputs that they must give. It is exported on the first."""
    outputs: Mapping[str, str]
    """By its name in the graph, each output's name in the checks."""
    opset: int | None = None
    is_isolated: bool = False
    """Whether the module is a copy that draws no random numbers, so that other threads need not wait for it."""

    @property
    def _given(self) -> Tensors:
        return self.checks[0][0]

    def _varying(self, name: str) -> dict[int, str]:
        sizes = zip(*(inputs[name].shape for inputs, _ in self.checks), strict=False)
        return {axis: f"{name}_{axis}" if axis else "rows" for axis, seen in enumerate(sizes) if len(set(seen)) > 1}

    def _exported(self, flexible: bool) -> onnx.ModelProto:
        free = tuple(dict.fromkeys(range(t.ndim), torch.export.Dim.AUTO) for t in self._given.values())
        program = torch.onnx.export(
            self.module,
            tuple(tensor.clone() for tensor in self._given.values()),
            input_names=list(self._given),
            output_names=list(self.outputs),
            dynamic_shapes=(free,) if flexible else None,
            opset_version=self.opset,
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        return program.model_proto

    def _traced(self, flexible: bool) -> onnx.ModelProto:
        torch.onnx.export(
            self.module,
            tuple(tensor.clone() for tensor in self._given.values()),
            file := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(self._given),
            output_names=list(self.outputs),
            dynamic_axes={name: self._varying(name) for name in self._given} if flexible else None,
            opset_version=self.opset,
            dynamo=False,
        )
        return onnx.load_from_string(file.getvalue())

    def _fault_in(self, graph: onnx.ModelProto, flexible: bool) -> str | None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
        for inputs, wanted in self.checks:
            if flexible or all(tensor.shape == self._given[name].shape for name, tensor in inputs.items()):
                fed = {entry.name: inputs[entry.name].detach().numpy() for entry in session.get_inputs()}
                found = map(torch.tensor, session.run(None, fed))
                if fault := describe_difference(dict(zip(self.outputs.values(), found, strict=True)), wanted):
                    return fault
        return None

    def first_to_pass(self, shapes_may_be_fixed: bool, tracing_first: bool = False) -> Captured:
        """Tracing is many times as fast, and right only where no code branches on its input."""
        faults, ways = [], [self._exported, self._traced][:: -1 if tracing_first else 1]
        for flexible, export in itertools.product([True, *[False] * shapes_may_be_fixed], ways):
            stop_if_caller_left()
            try:
                with _exporting, contextlib.nullcontext() if self.is_isolated else weights_lock, _quietly() as said:
                    graph = export(flexible)
                if (fault := self._fault_in(graph, flexible)) is None:
                    for node in graph.graph.node:
                        del node.metadata_props[:]  # they hold stack traces, with the paths of this machine's files
                    frozen = [each for each in said if each.category.__name__ == "TracerWarning"]
                    return Captured(graph, flexible, {SourceLine(each.filename, each.lineno) for each in frozen})
                faults.append(f"in ONNX Runtime {fault}")
            except Exception as error:  # the exporters and the runtime have no class of error in common
                cause = error.__cause__ or error
                faults.append(f"{type(cause).__name__}: {str(cause).strip().splitlines()[0][:300]}")
        raise NoGraphError(faults[0])


@contextlib.contextmanager
def _quietly() -> Iterator[list[warnings.WarningMessage]]:
    """An attempt that fails is followed by another, and its complaints would mislead."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            yield said
    finally:
        logger.setLevel(level)
