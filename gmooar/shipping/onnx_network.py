"""A caller's frozen network as ONNX, by torch's exporters. It leaves only if ONNX Runtime gives what torch does."""

import contextlib
import io
import itertools
import json
import logging
import warnings
from collections.abc import Iterator, Sequence

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.networks.weights import swapping
from gmooar.problems.own.batches import named_tensors, rows_in
from gmooar.problems.own.calls import Call
from gmooar.problems.own.problem import Problem
from gmooar.shipping.freezing import difference, outputs_of

_CHECKED_BATCHES = 4


class _Flat(nn.Module):
    """Takes and gives a row of tensors."""

    def __init__(self, network: nn.Module, example: Call) -> None:
        super().__init__()
        self.network, self._call = network, lambda given: example.changed(lambda _: next(given))

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        args, kwargs = self._call(iter(tensors))
        return tuple(tensor for _, tensor in named_tensors(self.network(*args, **kwargs)))


class _Exporter:
    def __init__(self, problem: Problem, network: nn.Module) -> None:
        self._problem, self._network = problem, network
        self._calls = list(itertools.islice(problem.example_calls(), _CHECKED_BATCHES))
        self._example = self._calls[0]
        self._checks = [(self._inputs(call), outputs_of(problem, network, call)) for call in self._calls]
        rows = rows_in(self._example)
        one_row = self._example.changed(lambda tensor: tensor[:1] if tensor.ndim and len(tensor) == rows else tensor)
        with contextlib.suppress(RuntimeError, ValueError, IndexError):  # as where rows are not on the first axis
            self._checks.append((self._inputs(one_row), outputs_of(problem, network, one_row)))
        self._given, wanted = self._checks[0]
        self._outputs = {f"{name} output" if name in self._given else name: name for name in wanted}
        if difference(outputs_of(problem, network, self._example, seed=1), wanted):
            cause = "the network draws random numbers in eval mode, so no export could be checked against it"
            raise InputError("export", f"{cause}. Draw them only while `self.training`, or use `freeze`")

    def _inputs(self, call: Call) -> dict[str, Tensor]:
        return dict(named_tensors(self._problem.caller.by_name(call)))

    def _varying(self, name: str) -> dict[int, str]:
        sizes = zip(*(inputs[name].shape for inputs, _ in self._checks), strict=False)
        return {axis: f"{name}_{axis}" if axis else "rows" for axis, seen in enumerate(sizes) if len(set(seen)) > 1}

    def _captured(self, flexible: bool) -> onnx.ModelProto:
        free = tuple(dict.fromkeys(range(t.ndim), torch.export.Dim.AUTO) for t in self._given.values())
        program = torch.onnx.export(
            _Flat(self._network, self._example).eval(),
            tuple(tensor.clone() for tensor in self._given.values()),
            input_names=list(self._given),
            output_names=list(self._outputs),
            dynamic_shapes=(free,) if flexible else None,
            verbose=False,
        )
        assert program is not None
        return program.model_proto

    def _traced(self, flexible: bool) -> onnx.ModelProto:
        torch.onnx.export(
            _Flat(self._network, self._example).eval(),
            tuple(tensor.clone() for tensor in self._given.values()),
            file := io.BytesIO(),  # type: ignore[arg-type]
            input_names=list(self._given),
            output_names=list(self._outputs),
            dynamic_axes={name: self._varying(name) for name in self._given} if flexible else None,
            dynamo=False,
        )
        return onnx.load_from_string(file.getvalue())

    def _fault_in(self, graph: onnx.ModelProto, flexible: bool) -> str | None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])
        for inputs, wanted in self._checks:
            if flexible or all(tensor.shape == self._given[name].shape for name, tensor in inputs.items()):
                fed = {entry.name: inputs[entry.name].detach().numpy() for entry in session.get_inputs()}
                found = map(torch.tensor, session.run(None, fed))
                if fault := difference(dict(zip(self._outputs.values(), found, strict=True)), wanted):
                    return fault
        return None

    def checked(self) -> tuple[onnx.ModelProto, list[str]]:
        """The first graph that passes, and its limits."""
        faults = []
        for flexible, export in itertools.product((True, False), (self._captured, self._traced)):
            try:
                with swapping, _quietly() as said:
                    graph = export(flexible)
                if (fault := self._fault_in(graph, flexible)) is None:
                    branches = any(warning.category.__name__ == "TracerWarning" for warning in said)
                    return graph, [_FIXED_SHAPE] * (not flexible) + [_TRACED] * branches
                faults.append(f"in ONNX Runtime {fault}")
            except Exception as error:  # the exporters and the runtime have no class of error in common
                cause = error.__cause__ or error
                faults.append(f"{type(cause).__name__}: {str(cause).strip().splitlines()[0][:300]}")
        raise InputError("export", f"torch cannot write this network as ONNX ({faults[0]}): use `freeze`")


_FIXED_SHAPE = "The export takes only inputs of the first validation batch's shape: the network's code fixes it."
_TRACED = (
    "The export was traced, so where the network's code branches on its input, it holds the first validation batch's "
    f"branch. It was checked on up to {_CHECKED_BATCHES} batches."
)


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


def export(problem: Problem, network: nn.Module, preference: Sequence[float]) -> bytes:
    graph, limits = _Exporter(problem, network).checked()
    for node in graph.graph.node:
        del node.metadata_props[:]  # they hold stack traces, with the paths of the caller's files
    onnx.helper.set_model_props(graph, {"preference": json.dumps(list(preference)), "limits": json.dumps(limits)})
    for limit in limits:
        warnings.warn(limit, stacklevel=3)
    return graph.SerializeToString()
