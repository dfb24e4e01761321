"""Exports a module to ONNX with torch's exporters, and accepts a graph only if ONNX Runtime agrees with torch."""

import contextlib
import io
import itertools
import linecache
import logging
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from gmooar.core.output_checks import TOLERANCE, describe_difference, find_differing_rows
from gmooar.core.weights import weights_lock
from gmooar.runtime.cancellation import stop_if_caller_left

Tensors = Mapping[str, Tensor]

_NUDGES = 2
_NUDGE_SIZE = 1e-3
_MOST_DIFFERING_ROWS = 0.02
_LOOSE_TOLERANCE = 0.01  # for those few rows, as a share of the largest output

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
        imprecision: How a few rows differ slightly from torch's, or None if none does.
    """

    graph: onnx.ModelProto
    flexible: bool
    frozen_lines: set[SourceLine]
    imprecision: str | None


@dataclass(frozen=True)
class Capture:
    """A module to export, with the examples that its graph must reproduce.

    Attributes:
        module: A module that takes tensors as positional arguments, and returns a flat sequence of tensors.
        checks: Pairs of inputs and the outputs that they must give, by name. The first is the export's example.
        outputs: Each output's name in the checks, by its name in the graph.
        opset: The ONNX opset version, or None for the exporter's default.
        is_isolated: Whether the module is a copy that draws no random numbers, so that other threads need not wait.
        compute_outputs: Gives the outputs that other inputs must have. With it, a few rows that lie on a step of the
            function, such as a codec's rounding, or that are off by under 1%, do not fail a check.
    """

    module: nn.Module
    checks: Sequence[tuple[Tensors, Tensors]]
    outputs: Mapping[str, str]
    opset: int | None = None
    is_isolated: bool = False
    compute_outputs: Callable[[Tensors], Tensors] | None = None

    @property
    def _example_inputs(self) -> Tensors:
        return self.checks[0][0]

    def _name_dynamic_axes(self, name: str) -> dict[int, str]:
        """Name the axes of an input whose size differs between the checks."""
        sizes = zip(*(inputs[name].shape for inputs, _ in self.checks), strict=False)
        return {axis: f"{name}_{axis}" if axis else "rows" for axis, seen in enumerate(sizes) if len(set(seen)) > 1}

    def _export_with_dynamo(self, flexible: bool) -> onnx.ModelProto:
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
        assert program is not None
        return program.model_proto

    def _export_by_tracing(self, flexible: bool) -> onnx.ModelProto:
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
        return onnx.load_from_string(file.getvalue())

    def _run_checks(self, graph: onnx.ModelProto, flexible: bool) -> tuple[str | None, str | None]:
        """Run the checks in ONNX Runtime.

        Returns:
            The first difference that fails the graph, and the first that is put down to a loss of precision. Each is
            None if there is none.
        """
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])

        def run_graph(inputs: Tensors) -> Tensors:
            feeds = {entry.name: inputs[entry.name].detach().numpy() for entry in session.get_inputs()}
            return dict(zip(self.outputs.values(), map(torch.tensor, session.run(None, feeds)), strict=True))

        imprecision = None
        for inputs, wanted in self.checks:
            if flexible or all(tensor.shape == self._example_inputs[name].shape for name, tensor in inputs.items()):
                found = run_graph(inputs)
                difference = describe_difference(found, wanted)
                if difference is None or self._differs_only_on_steps(run_graph, inputs, found, wanted, TOLERANCE):
                    continue
                if not self._differs_only_on_steps(run_graph, inputs, found, wanted, _LOOSE_TOLERANCE):
                    return difference, None
                imprecision = imprecision or difference
        return None, imprecision

    def _differs_only_on_steps(
        self,
        run_graph: Callable[[Tensors], Tensors],
        inputs: Tensors,
        found: Tensors,
        wanted: Tensors,
        tolerance: float,
    ) -> bool:
        """Return whether only a few rows differ, and each of them is within `tolerance` once the inputs are nudged.

        The last bit of a sum can tip a rounding or an argmax either way. A fault of the graph would outlast the nudge.
        """
        suspects = _find_few_rows(found, wanted, tolerance)
        if suspects is None or self.compute_outputs is None:
            return False
        generator = torch.Generator().manual_seed(0)
        for _ in range(_NUDGES):
            if not any(each.any() for each in suspects.values()):
                break
            nudged = {name: _nudge(tensor, generator) for name, tensor in inputs.items()}
            rows = _find_few_rows(run_graph(nudged), self.compute_outputs(nudged), tolerance)
            if rows is None or any(rows[name].shape != each.shape for name, each in suspects.items()):
                return False
            suspects = {name: each & rows[name] for name, each in suspects.items()}
        return not any(each.any() for each in suspects.values())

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
        lock: contextlib.AbstractContextManager[object] = contextlib.nullcontext() if self.is_isolated else weights_lock
        faults = []
        for flexible, export in itertools.product(flexibilities, exporters):
            stop_if_caller_left()
            try:
                with _export_lock, lock, _capture_warnings() as caught:
                    graph = export(flexible)
                fault, imprecision = self._run_checks(graph, flexible)
                if fault is None:
                    for node in graph.graph.node:
                        del node.metadata_props[:]  # they hold stack traces, with the paths of this machine's files
                    frozen = [each for each in caught if each.category.__name__ == "TracerWarning"]
                    lines = {SourceLine(each.filename, each.lineno) for each in frozen}
                    return CapturedGraph(graph, flexible, lines, imprecision)
                faults.append(f"in ONNX Runtime {fault}")
            except Exception as error:  # the exporters and the runtime have no class of error in common
                cause = error.__cause__ or error
                faults.append(f"{type(cause).__name__}: {str(cause).strip().splitlines()[0][:300]}")
        raise NoGraphError(faults[0])


def _find_few_rows(found: Tensors, wanted: Tensors, tolerance: float) -> dict[str, Tensor] | None:
    """Mark each output's rows that are off by more than `tolerance`, or return None unless few differ at all."""
    for name, expected in wanted.items():
        if name not in found or found[name].shape != expected.shape:
            return None
        differing = find_differing_rows(found[name], expected)
        if differing.sum() > max(1, _MOST_DIFFERING_ROWS * len(differing)):
            return None
    return {name: find_differing_rows(found[name], expected, tolerance) for name, expected in wanted.items()}


def _nudge(tensor: Tensor, generator: torch.Generator) -> Tensor:
    """Scale each number of a floating-point `tensor` by a random factor near 1."""
    if not tensor.is_floating_point():
        return tensor
    factors = 1 + _NUDGE_SIZE * torch.rand(tensor.shape, generator=generator)
    return (tensor.detach() * factors).to(tensor.dtype).requires_grad_(tensor.requires_grad)


@contextlib.contextmanager
def _capture_warnings() -> Iterator[list[warnings.WarningMessage]]:
    """Record an exporter's warnings and mute its log. They would mislead if a later attempt succeeds."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield caught
    finally:
        logger.setLevel(level)
