"""The files with which a server runs a network without its code. They lie beside a model's own, and are optional."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel, Field, StringConstraints

from gmooar import limits
from gmooar.errors import InputError

SLIDER_FILE = "slider.onnx"
SAMPLES_FILE = "samples.safetensors"
NOTE_FILE = "slider.json"
SLIDER_FILES = (SLIDER_FILE, SAMPLES_FILE, NOTE_FILE)

Arrays = dict[str, NDArray[Any]]
"""A network's inputs or outputs, by name."""


class SliderNote(BaseModel):
    """What `slider.json` holds."""

    fault: str | None = Field(None, max_length=limits.ERROR_LENGTH)
    """Why there is no exported slider, if there is none."""
    classes: list[Annotated[str, StringConstraints(max_length=limits.NAME_LENGTH)]] = Field(
        [], max_length=limits.CLASS_NAMES
    )
    """The names of the classes that the network scores, in order."""


def count_rows(arrays: Mapping[str, NDArray[Any]]) -> int:
    """Return the length of the first of `arrays` that has an axis, or 1 if there is none."""
    return next((len(array) for array in arrays.values() if array.ndim), 1)


def take_rows(arrays: Mapping[str, NDArray[Any]], rows: slice | NDArray[np.intp]) -> Arrays:
    """Select `rows` of each of `arrays` that has the rows on its first axis. The others are kept whole."""
    count = count_rows(arrays)
    return {name: array[rows] if array.ndim and len(array) == count else array for name, array in arrays.items()}


def limit_samples(samples: Arrays) -> Arrays:
    """Return as many of the first rows of `samples` as the limits allow.

    Raises:
        InputError: If there is no row, or one alone is too large.
    """
    if not count_rows(samples):
        raise InputError("samples", "they must hold at least one row")
    row_bytes = sum(array.nbytes for array in take_rows(samples, slice(1)).values())
    if row_bytes > limits.SAMPLE_BYTES:
        raise InputError("samples", f"one is larger than {limits.SAMPLE_BYTES // 2**20} MiB, which is the limit")
    return take_rows(samples, slice(min(limits.SAMPLE_ROWS, limits.SAMPLE_BYTES // max(row_bytes, 1))))


def serialize_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """Serialize `arrays` as safetensors. That format keeps no order, so each key starts with its array's place."""
    numbered = {f"{place}:{name}": np.asarray(array, order="C") for place, (name, array) in enumerate(arrays.items())}
    return safetensors.numpy.save(numbered)


def parse_arrays(content: bytes) -> Arrays:
    """Read the `content` that `serialize_arrays` returned.

    Raises:
        ValueError: If it is anything else.
    """
    try:
        numbered = safetensors.numpy.load(content)
    except (safetensors.SafetensorError, KeyError, TypeError) as error:  # the last two for a type that NumPy lacks
        raise ValueError(f"it is no safetensors file of ordinary numbers ({error})") from None
    keys = sorted(numbered, key=lambda key: int(key.partition(":")[0]))
    return {key.partition(":")[2]: numbered[key] for key in keys}


def make_slider_files(slider: bytes, samples: Arrays | None, classes: Sequence[str]) -> dict[str, bytes]:
    """Return the files, by name, for an exported `slider` with any `samples` and any names of `classes`."""
    files = {SLIDER_FILE: slider, NOTE_FILE: SliderNote(classes=list(classes)).model_dump_json().encode()}
    return files if samples is None else files | {SAMPLES_FILE: serialize_arrays(samples)}


def make_fault_files(fault: str) -> dict[str, bytes]:
    """Return the file, by name, that gives the `fault` for which there is no slider."""
    return {NOTE_FILE: SliderNote(fault=fault[: limits.ERROR_LENGTH]).model_dump_json().encode()}
