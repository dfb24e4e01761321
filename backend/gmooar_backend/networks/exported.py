"""Feeds an exported slider: fits inputs to its graph, and splits them into the batches that it takes."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gmooar import limits
from gmooar.errors import InputError
from gmooar.storage.slider_files import Arrays, count_rows, take_rows
from gmooar_backend.networks.process import GraphInput, NetworkError, NetworkProcess

_PREFERENCE = "preference"


def list_inputs(process: NetworkProcess, objectives: int) -> list[GraphInput]:
    """Return the inputs of a slider's graph, other than the preference.

    Args:
        process: The process that holds the graph.
        objectives: The number of the model's objectives.

    Raises:
        NetworkError: If the graph takes no preference for that many.
    """
    for entry in process.inputs:
        if entry.name == _PREFERENCE and entry.dtype == "float32" and entry.shape in ([objectives], [None]):
            return [other for other in process.inputs if other is not entry]
    raise NetworkError(f"it has no input `preference` of {objectives} numbers: give what `export(slider=True)` returns")


def _fits(shape: Sequence[int], entry: GraphInput) -> bool:
    """Return whether an input takes an array of a shape. The number of rows may be any, since they can be split."""
    sizes = zip(shape[1:], entry.shape[1:], strict=False)
    return len(shape) == len(entry.shape) and all(wanted in (None, size) for size, wanted in sizes)


def _format_row_shape(entry: GraphInput) -> str:
    return f"[{', '.join('any' if size is None else str(size) for size in entry.shape[1:])}]"


def fit_samples(samples: Arrays, inputs: Sequence[GraphInput]) -> Arrays:
    """Give `samples` the names and types of a graph's `inputs`. A lone array is the lone input, whatever its name.

    Raises:
        InputError: If one is missing, or has another shape.
    """
    if len(samples) == len(inputs) == 1:
        samples = {inputs[0].name: next(iter(samples.values()))}
    for entry in inputs:
        if entry.name not in samples or not _fits(samples[entry.name].shape, entry):
            raise InputError("samples", f"they need {entry.name!r}, with rows of the shape {_format_row_shape(entry)}")
    return {entry.name: samples[entry.name].astype(entry.dtype) for entry in inputs}


def _describe_row(row: Mapping[str, Any], name: str) -> str:
    if name not in row:
        return f"The first row has {', '.join(map(repr, row))[:200] or 'nothing'}"
    shape, part = [], row[name]
    while isinstance(part, list):
        shape.append(len(part))
        part = part[0] if part else None
    return f"The first row's is {shape}"


def explain_other_shapes(inputs: Arrays, samples: Arrays) -> str:
    """Say where the rows of `inputs` have another shape than those of `samples`, or return "" if nowhere."""
    for name, sample in samples.items():
        given, usual = list(inputs[name].shape[1:]), list(sample.shape[1:])
        if given != usual:
            return f"the rows' {name!r} has the shape {given}, and the samples' {usual}"
    return ""


def read_rows(rows: Sequence[Mapping[str, Any]], inputs: Sequence[GraphInput], samples: Arrays) -> Arrays:
    """Stack JSON rows into a graph's inputs. An input with no axis is taken from the first row.

    Args:
        rows: For each row, its values by the inputs' names.
        inputs: The graph's inputs.
        samples: Any samples, whose shapes an error quotes. A graph often states less than it needs.

    Raises:
        InputError: If a row lacks an input, or does not have finite numbers of its shape and type.
    """
    arrays = {}
    for entry in inputs:
        try:
            given = np.array([row[entry.name] for row in rows] if entry.shape else rows[0][entry.name])
            if given.dtype.kind not in "biuf" or not _fits(given.shape, entry):
                raise ValueError
            with np.errstate(all="ignore"):
                array = given.astype(entry.dtype)
            if not (np.isfinite(array) if array.dtype.kind == "f" else array == given).all():
                raise ValueError
        except (KeyError, ValueError):
            numbers = "finite numbers" if entry.dtype.startswith("float") else f"values of the type {entry.dtype}"
            shape = list(samples[entry.name].shape[1:]) if entry.name in samples else _format_row_shape(entry)
            cause = f"each row needs {entry.name!r}: {numbers}, in a shape such as {shape}"
            raise InputError("inputs", f"{cause}. {_describe_row(rows[0], entry.name)}") from None
        arrays[entry.name] = array
    return arrays


def run_slider(process: NetworkProcess, preference: Sequence[float], inputs: Arrays) -> Arrays:
    """Run a slider's graph on any number of rows.

    A graph whose number of rows is fixed is run on one batch after another, of which the last is filled with repeats.
    Outputs that are not by row, such as a batch's mean, are then left out.

    Args:
        process: The process that holds the graph.
        preference: A position on the slider.
        inputs: What `fit_samples` or `read_rows` returned, or some of its rows.

    Raises:
        NetworkError: If the graph cannot take the inputs, or passes a limit.
    """
    position = {_PREFERENCE: np.array(preference, np.float32)}
    rows = count_rows(inputs)
    batch = next((entry.shape[0] for entry in list_inputs(process, len(preference)) if entry.shape), None)
    if not batch or batch == rows:
        return process.run(inputs | position)
    most_bytes = limits.NETWORK_OUTPUT_BYTES
    if batch * sum(array.nbytes for array in take_rows(inputs, slice(1)).values()) > most_bytes:
        raise NetworkError(f"it takes only batches of {batch:,} rows, which are over {most_bytes // 2**20} MiB")
    parts = []
    started = time.monotonic()
    for start in range(0, rows, batch):
        outputs = process.run(take_rows(inputs, np.arange(start, start + batch) % rows) | position, started)
        parts.append({name: array for name, array in outputs.items() if array.ndim and len(array) == batch})
        if len(parts) * sum(array.nbytes for array in parts[-1].values()) > most_bytes:
            raise NetworkError(f"its outputs are larger than {most_bytes // 2**20} MiB, the limit")
    try:
        return {name: np.concatenate([part[name] for part in parts])[:rows] for name in parts[0]}
    except (KeyError, ValueError):
        raise NetworkError(f"its outputs differ in shape between batches: give {batch:,} rows at a time") from None


def fix_preference(slider: bytes, position: Sequence[float], weights: Mapping[str, float]) -> bytes:
    """Turn a slider's file into that of one solution, by making its preference a constant.

    Args:
        slider: A file that has passed the checks of its process.
        position: The solution's position on the slider.
        weights: Its loss weights, for the file's metadata.
    """
    import onnx  # only a download needs it in this process

    model = onnx.load_from_string(slider)
    (entry,) = [entry for entry in model.graph.input if entry.name == _PREFERENCE]
    model.graph.input.remove(entry)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(position, np.float32), _PREFERENCE))
    kept = {entry.key: entry.value for entry in model.metadata_props if entry.key == "limits"}
    onnx.helper.set_model_props(model, kept | {"preference": json.dumps(position), "weights": json.dumps(weights)})
    return model.SerializeToString()
