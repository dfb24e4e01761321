"""Exports a module to ONNX with torch's exporters, and accepts a graph only if ONNX Runtime agrees with torch."""

import contextlib
import io
import itertools
import linecache
import logging
import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from gmooar.core.onnx_sigmoids import expand_sigmoids
from gmooar.core.output_checks import describe_difference
from gmooar.core.weights import swap_weights, weights_lock
from gmooar.runtime.cancellation import stop_if_caller_left

Tensors = Mapping[str, Tensor]

_NUDGES = 24
_NUDGE_SIZE = 2e-6  # relative: about what a long sum in float32 is off by

_export_lock = threading.Lock()
"""Torch's exporters keep their state in globals."""


class NoGraphError(Exception):
    """The failure of every attempt to export. The message says why the first attempt failed."""


class SourceLine(NamedTuple):
    """A line of Python code."""

    file: str
    number: int

    @property
    def text(self) -> str:
        """The line without its indentation, or "" if the source is not available."""
        return linecache.getline(self.file, self.number).strip()


class CapturedGraph(NamedTuple):
    """An ONNX graph that has passed its checks.

    Attributes:
        graph: The graph.
        flexible: Whether it takes other shapes than those of the first check.
        frozen_lines: If it was traced, the lines where a tensor or its size became a constant.
        sizes_out_of_bounds: By a dynamic axis's name, the nearest sizes for which the exporter does not vouch.
    """

    graph: onnx.ModelProto
    flexible: bool
    frozen_lines: set[SourceLine]
    sizes_out_of_bounds: Mapping[str, list[int]]


def start_session(graph: onnx.ModelProto, optimized: bool = True) -> onnxruntime.InferenceSession:
    """Open `graph` in ONNX Runtime, with torch's number of threads and no log."""
    options = onnxruntime.SessionOptions()
    if not optimized:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    return onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])


@dataclass(frozen=True)
class Capture:
    """A module to export, with the examples that its graph must reproduce.

    Attributes:
        module: A module that takes tensors as positional arguments, and returns a flat sequence of tensors.
        checks: Pairs of inputs and the outputs that they must give, by name. The first is the export's example.
        outputs: Each output's name in the checks, by its name in the graph.
        opset: The ONNX opset version, or None for the exporter's default.
        is_isolated: Whether the module is a copy that draws no random numbers, so that other threads need not wait.
    """

    module: nn.Module
    checks: Sequence[tuple[Tensors, Tensors]]
    outputs: Mapping[str, str]
    opset: int | None = None
    is_isolated: bool = False

    @property
    def _example_inputs(self) -> Tensors:
        return self.checks[0][0]

    def _name_dynamic_axes(self, name: str) -> dict[int, str]:
        """Name the axes of an input whose size differs between the checks."""
        sizes = zip(*(inputs[name].shape for inputs, _ in self.checks), strict=False)
        return {axis: f"{name}_{axis}" if axis else "rows" for axis, seen in enumerate(sizes) if len(set(seen)) > 1}

    def _export_with_dynamo(self, flexible: bool) -> CapturedGraph:
        auto_shapes = tuple(
            dict.fromkeys(range(tensor.ndim), torch.export.Dim.AUTO) for tensor in self._example_inputs.values()
        )
        program = torch.onnx.export(
            self.module,
            tuple(tensor.clone() for tensor in self._example_inputs.values()),
            input_names=list(self._example_inputs),
            output_names=list(self.outputs),
            dynamic_shapes=(auto_shapes,) if flexible else None,
            opset_version=self.opset,
            dynamo=True,
            verbose=False,
        )
        assert program is not None and program.exported_program is not None
        out_of_bounds = {
            str(name): [int(size) for size in (bounds.lower - 1, bounds.upper + 1) if 0 < size < 2**31]
            for name, bounds in program.exported_program.range_constraints.items()
        }
        return CapturedGraph(program.model_proto, flexible, set(), out_of_bounds)

    def _export_by_tracing(self, flexible: bool) -> CapturedGraph:
        file = io.BytesIO()
        torch.onnx.export(
            self.module,
            tuple(tensor.clone() for tensor in self._example_inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(self._example_inputs),
            output_names=list(self.outputs),
            dynamic_axes={name: self._name_dynamic_axes(name) for name in self._example_inputs} if flexible else None,
            opset_version=self.opset,
            dynamo=False,
        )
        return CapturedGraph(onnx.load_from_string(file.getvalue()), flexible, set(), {})

    @property
    def _lock(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext() if self.is_isolated else weights_lock

    def _run_checks(self, graph: onnx.ModelProto, flexible: bool) -> str | None:
        """Run the checks in ONNX Runtime, and describe the first difference, or return None if there is none."""
        session = start_session(graph)
        for inputs, wanted in self.checks:
            if flexible or all(tensor.shape == self._example_inputs[name].shape for name, tensor in inputs.items()):
                found = self._run_graph(session, inputs)
                difference = describe_difference(found, wanted)
                if difference and not self._is_rounding_error(inputs, found, wanted):
                    return difference
        return None

    def _run_graph(self, session: onnxruntime.InferenceSession, inputs: Tensors) -> Tensors:
        feeds = {entry.name: inputs[entry.name].detach().numpy() for entry in session.get_inputs()}
        return dict(zip(self.outputs.values(), map(torch.tensor, session.run(None, feeds)), strict=True))

    def answers_wrongly(self, session: onnxruntime.InferenceSession, inputs: Tensors) -> bool:
        """Return whether the module and its graph in `session` both take `inputs`, and give different outputs."""
        try:
            wanted = self._run_module(inputs, 0, torch.Generator())
            found = self._run_graph(session, inputs)  # second, since a size that torch refuses can crash the runtime
        except Exception:  # the runtime and the user's code have no class of error in common
            return False
        return describe_difference(found, wanted) is not None and not self._is_rounding_error(inputs, found, wanted)

    def _is_rounding_error(self, inputs: Tensors, found: Tensors, wanted: Tensors) -> bool:
        """Return whether torch's own outputs reach every number `found` once the last bits of its numbers change.

        The last bit of a sum can tip a quantizer or an argmax either way, and both answers are then right.
        """
        if any(found[name].shape != expected.shape for name, expected in wanted.items()):
            return False
        generator = torch.Generator().manual_seed(0)
        unchanged = self._run_module(inputs, 0, generator)
        lowest = {name: expected.double() for name, expected in wanted.items()}
        highest = dict(lowest)
        for _ in range(_NUDGES):
            nudged, nearest = self._run_module(inputs, _NUDGE_SIZE, generator), {}
            for name, expected in wanted.items():
                if nudged[name].shape == expected.shape:
                    moved = expected.double() + (nudged[name].double() - unchanged[name].double())
                    lowest[name], highest[name] = lowest[name].fmin(moved), highest[name].fmax(moved)
                within = found[name].double().nan_to_num(0, math.inf, -math.inf).clamp(lowest[name], highest[name])
                nearest[name] = within.to(expected.dtype)
            if describe_difference(found, nearest) is None:
                return True
        return False

    @torch.no_grad()
    def _run_module(self, inputs: Tensors, nudge_size: float, generator: torch.Generator) -> Tensors:
        """Run the module with each input and parameter multiplied by a random factor within `nudge_size` of 1."""

        def nudge(tensor: Tensor) -> Tensor:
            if not tensor.is_floating_point():
                return tensor.clone()
            factors = torch.empty(tensor.shape).uniform_(1 - nudge_size, 1 + nudge_size, generator=generator)
            return (tensor * factors).to(tensor.dtype)

        with self._lock:
            parameters = {name: nudge(weight) for name, weight in self.module.named_parameters()}
            with swap_weights(self.module, parameters):
                outputs = self.module(*map(nudge, inputs.values()))
        return dict(zip(self.outputs.values(), outputs, strict=True))

    def export_verified_graph(self, shapes_may_be_fixed: bool, tracing_first: bool = False) -> CapturedGraph:
        """Try torch's exporters in turn, and return the first graph that passes the checks.

        Args:
            shapes_may_be_fixed: Whether to try fixed shapes if no graph with dynamic shapes passes.
            tracing_first: Whether to try tracing before `torch.export`. Tracing is many times as fast, but is right
                only where no code branches on its input.

        Raises:
            NoGraphError: If no graph passes.
        """
        exporters = (
            [self._export_by_tracing, self._export_with_dynamo]
            if tracing_first
            else [self._export_with_dynamo, self._export_by_tracing]
        )
        flexibilities = [True, False] if shapes_may_be_fixed else [True]
        faults = []
        for flexible, export in itertools.product(flexibilities, exporters):
            stop_if_caller_left()
            try:
                with _export_lock, self._lock, _capture_warnings() as caught:
                    captured = export(flexible)
                graph = captured.graph
                expand_sigmoids(graph)
                fault = self._run_checks(graph, flexible)
                if fault is None:
                    for node in graph.graph.node:
                        del node.metadata_props[:]  # they hold stack traces, with the paths of this machine's files
                    frozen = [each for each in caught if each.category.__name__ == "TracerWarning"]
                    lines = {SourceLine(each.filename, each.lineno) for each in frozen}
                    return captured._replace(frozen_lines=lines)
                faults.append(f"in ONNX Runtime {fault}")
            except Exception as error:  # the exporters and the runtime have no class of error in common
                cause = error.__cause__ or error
                faults.append(f"{type(cause).__name__}: {str(cause).strip().splitlines()[0][:300]}")
        raise NoGraphError(faults[0])


@contextlib.contextmanager
def _capture_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Record an exporter's warnings and mute its log. They would mislead if a later attempt succeeds."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.fx.experimental.symbolic_shapes")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        # On a failure, `torch.export` prints the whole graph so far.
        with warnings.catch_warnings(record=True) as caught, contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("always")
            yield caught
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
