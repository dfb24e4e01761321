"""Makes the files with which a server runs a network without its code: the exported slider, and sample inputs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from gmooar import limits
from gmooar.core.weights import weights_lock
from gmooar.errors import InputError
from gmooar.network.base_problem import NetworkProblem
from gmooar.network.batches import get_batch_size, named_tensors
from gmooar.network.calls import Call
from gmooar.network.loop_problem import LoopProblem
from gmooar.network.model import NetworkModel
from gmooar.runtime.devices import CPU, fork_seeded_rng
from gmooar.storage.slider_files import (
    Arrays,
    count_rows,
    limit_samples,
    make_fault_files,
    make_slider_files,
    take_rows,
)

_VALIDATION_SAMPLES = 24
_TRIED_ROWS = 4
_NO_PACKAGES = "Exporting it needs packages that its script lacked: `pip install onnx onnxruntime onnxscript`."


def copy_samples(samples: Any) -> Any:
    """Copy the tensors and arrays in `samples` to the CPU as tensors, so that training cannot change them.

    Raises:
        InputError: If there are none.
    """
    copied = _copy_to_cpu(samples)
    if next(named_tensors(copied), None) is None:
        cause = "they must be a batch of the network's input: a tensor, or a tuple or dict of tensors"
        raise InputError("samples", f"{cause}, and are a {type(samples).__name__}")
    return copied


def _copy_to_cpu(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(value.astype(np.float32 if value.dtype.kind == "f" else value.dtype))
    if isinstance(value, Mapping):
        return {key: _copy_to_cpu(item) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map(_copy_to_cpu, value))
    return Call((value,), {}).map_tensors(lambda tensor: tensor.detach().to(CPU, copy=True)).args[0]


def _name_tensors(problem: NetworkProblem, call: Call) -> dict[str, Tensor]:
    """Return the tensors of a call by the names that the export gives its inputs."""
    return dict(named_tensors(problem.call_builder.name_arguments(call)))


def _to_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """Convert tensors to arrays. NumPy has no bfloat16, so that becomes float32."""
    plain = {name: each.float() if each.dtype == torch.bfloat16 else each for name, each in tensors.items()}
    return {name: tensor.detach().cpu().numpy() for name, tensor in plain.items()}


def _list_readings(problem: NetworkProblem, samples: Any) -> Iterator[Call]:
    """Yield the calls that the samples may stand for: a list of single inputs, the input, or a batch with labels."""
    is_sequence = isinstance(samples, tuple | list)
    is_list_of_tensors = isinstance(samples, list) and all(isinstance(item, Tensor) for item in samples)
    if is_list_of_tensors and len({item.shape for item in samples}) == 1:
        yield Call((torch.stack(samples),), {})
    yield problem.call_builder.from_inputs(samples, problem.example_call or Call((), {}))
    if isinstance(problem, LoopProblem):
        yield from (Call(tuple(samples[:count]), {}) for count in range(len(samples) * is_sequence, 0, -1))
        return
    try:
        yield problem.call_builder(samples)
    except Exception:  # the user's own `inputs`, given what is no batch
        return


def read_samples(model: NetworkModel, samples: Any) -> tuple[Arrays, Call]:
    """Find the network's input in a user's samples. Anything else in them, such as labels, is left out.

    Args:
        model: The trained model.
        samples: What `predict` takes, a whole batch, or a list of single inputs.

    Returns:
        The first rows of each input by name, and a call of the network on a few of them.

    Raises:
        InputError: If the network cannot take them.
    """
    problem, example = model.problem, model.problem.example_call
    wanted = None if example is None else _name_tensors(problem, example)
    fault = "they do not fit the arguments of its `forward`"
    if wanted is not None:
        shapes = ", ".join(f"{name} of shape {list(tensor.shape)}" for name, tensor in wanted.items())
        fault = f"they must be laid out as its validation batches are, which hold {shapes}"
    for call in _list_readings(problem, copy_samples(samples)):
        tensors = _name_tensors(problem, call)
        if wanted is not None:
            if not all(name in tensors and tensors[name].ndim == like.ndim for name, like in wanted.items()):
                continue
            tensors = {name: tensors[name].to(like.dtype) for name, like in wanted.items()}
        arrays = limit_samples(_to_arrays(tensors))
        # The network may take only batches of one size, or rows that refer to each other, as a graph's nodes do.
        usual_rows = np.arange(get_batch_size(example or call)) % count_rows(arrays)
        usual = take_rows(arrays, usual_rows)
        for kept, tried in ((arrays, take_rows(arrays, slice(_TRIED_ROWS))), (arrays, arrays), (usual, usual)):
            trial = _fill_call(problem, example or call, tried)
            try:
                _run_call(model, [1.0] * problem.objectives, trial)
                return limit_samples(kept), trial
            except InputError as error:
                fault = error.cause
    raise InputError("samples", fault)


def take_validation_samples(model: NetworkModel) -> Arrays:
    """Return the first few validation rows of `model`, by the names of the network's inputs."""
    arrays = _to_arrays(_name_tensors(model.problem, model.problem.require_example("samples")))
    return limit_samples(take_rows(arrays, slice(_VALIDATION_SAMPLES)))


def _fill_call(problem: NetworkProblem, example: Call, inputs: Arrays) -> Call:
    """Return the example with its tensors replaced by the inputs of the same names."""
    arrays = (inputs[name] for name in _name_tensors(problem, example))
    return example.map_tensors(
        lambda like: torch.tensor(next(arrays), dtype=like.dtype, requires_grad=like.requires_grad)
    )


def _run_call(model: NetworkModel, preference: Sequence[float], call: Call) -> Arrays:
    conditioned = model.conditioned
    solution = partial(conditioned.network.at, conditioned.vectors([list(preference)])[0])
    try:
        with weights_lock, fork_seeded_rng(0, CPU):
            output = model.problem.call_network(solution, call)
    except Exception as error:  # the user's code, given what it may not be written for
        raise InputError("inputs", f"the network cannot take them: {error}") from None
    return _to_arrays(dict(named_tensors(output)))


def run_on_arrays(model: NetworkModel, preference: Sequence[float], inputs: Arrays) -> Arrays:
    """Run a solution in PyTorch, with the inputs and outputs that its export would have.

    Args:
        model: A model whose code is available.
        preference: A position on the slider, which sums to 1.
        inputs: The network's inputs by name.

    Raises:
        InputError: If the network cannot take the inputs.
    """
    example = model.problem.require_example("inputs")
    return _run_call(model, preference, _fill_call(model.problem, example, inputs))


@torch.inference_mode(False)
def export_slider_files(
    model: NetworkModel, samples: Arrays | None, classes: Sequence[str] = (), example: Call | None = None
) -> dict[str, bytes]:
    """Export a model's slider for a server. A failure raises nothing, since the model is still worth keeping.

    Args:
        model: A model whose code is available.
        samples: The inputs for its page to show, if any.
        classes: The names of the classes that it scores, if any.
        example: A call to export the network on, in case the model knows none.

    Returns:
        The files by name. If the network cannot be exported, there is only one, which says why.
    """
    too_large = f"Its slider is larger than {limits.SLIDER_BYTES // 2**20} MiB, which is the limit."
    if sum(weight.nbytes for weight in model.conditioned.network.parameters()) > limits.SLIDER_BYTES:
        return make_fault_files(too_large)
    try:
        from gmooar.network.export import export_slider

        problem = model.problem
        if example is not None and problem.example_call is None:
            problem = cast(LoopProblem, problem).with_example(example)
        slider = export_slider(problem, model.conditioned.network, model.summary)
    except ImportError:
        return make_fault_files(_NO_PACKAGES)
    except Exception as error:  # the exporters run the user's code, which may raise anything
        cause = error.cause if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        cause = cause.removesuffix(": use `slider`").removesuffix(", or `freeze`")  # neither helps a server
        return make_fault_files(f"It could not be exported: {cause.rstrip('.')}.")
    if len(slider) > limits.SLIDER_BYTES:
        return make_fault_files(too_large)
    return make_slider_files(slider, samples, classes)
