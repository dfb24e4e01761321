"""Converts the inputs that a `Model` takes to the JSON rows that the server takes."""

import base64
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gmooar.errors import InputError


def to_json_rows(inputs: Any, fetch_input_names: Callable[[], list[str]]) -> Any:
    """Convert a DataFrame, a network's batch or a list of dicts to JSON rows.

    Args:
        inputs: What the caller gave. Anything of another type is returned as it is, for the server to refuse.
        fetch_input_names: Returns the names of the network's inputs. It is called only for a batch without names.

    Raises:
        InputError: If the tensors of a batch differ in their number of rows.
    """
    if hasattr(inputs, "columns") and hasattr(inputs, "notna"):
        inputs = inputs.astype(object).where(inputs.notna(), None).to_dict("records")
    if _is_array(inputs):
        inputs = (inputs,)
    if isinstance(inputs, tuple) and inputs and all(map(_is_array, inputs)):
        inputs = dict(zip(fetch_input_names(), inputs, strict=False))
    if isinstance(inputs, Mapping) and inputs and all(map(_is_array, inputs.values())):
        inputs = _split_batch(inputs)
    if not isinstance(inputs, list | tuple) or not all(isinstance(row, Mapping) for row in inputs):
        return inputs
    return [to_json_row(row) for row in inputs]


def to_json_row(row: Mapping[Any, Any]) -> dict[str, Any]:
    """Convert one `row`, a dict from column to cell, to JSON values."""
    return {str(name): _to_json_cell(cell) for name, cell in row.items()}


def _is_array(value: object) -> bool:
    return hasattr(value, "tolist") and hasattr(value, "ndim")


def _split_batch(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Split named arrays along their first axis. An array with no axes is repeated in every row."""
    lengths = {len(array) for array in batch.values() if array.ndim}
    if len(lengths) != 1:
        raise InputError("inputs", "each must have the same number of rows, on its first axis")
    return [
        {name: array[row] if array.ndim else array for name, array in batch.items()} for row in range(lengths.pop())
    ]


def _to_json_cell(cell: Any) -> Any:
    """Convert a cell: an array to a list, an image's file to base64, NaN to None, and a date to text."""
    if _is_array(cell):
        cell = cell.tolist()
    if isinstance(cell, Path):
        cell = cell.read_bytes()
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    if isinstance(cell, float) and not math.isfinite(cell):
        return None if math.isnan(cell) else str(cell)
    if cell is None or isinstance(cell, bool | int | float | str | list | tuple | dict):
        return cell
    return str(cell)
