"""A caller's batches: where their tensors are, and which of them the network takes."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gmooar.errors import InputError


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with each tensor changed, and anything else that can move between devices, such as a graph."""
    if isinstance(value, Mapping):
        return {key: mapped(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [mapped(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return change(value) if hasattr(value, "to") else value


def moved(value: Any, device: torch.device) -> Any:
    return mapped(lambda item: item.to(device), value)


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name or "output", value
    elif isinstance(value, Mapping | tuple | list):
        keys = value if isinstance(value, Mapping) else getattr(value, "_fields", range(len(value)))
        for key, item in zip(keys, value.values() if isinstance(value, Mapping) else value, strict=True):
            yield from named_tensors(
                item, f"{name}.{key}" if name else f"output {key}" if isinstance(key, int) else key
            )


def rows_in(batch: Any) -> int:
    return next((len(tensor) for _, tensor in named_tensors(batch) if tensor.ndim), 1)


def as_call(inputs: Any) -> Call:
    if isinstance(inputs, Mapping):
        return Call((), dict(inputs))
    return Call(inputs if isinstance(inputs, tuple) else (inputs,), {})


def default_inputs(network: nn.Module, batch: Any) -> Any:
    """A sequence's first item. Of a dict, the entries that `forward` names, or else the first."""
    if isinstance(batch, Mapping):
        wanted = inspect.signature(network.forward).parameters
        return {key: value for key, value in batch.items() if key in wanted} or (next(iter(batch.values())),)
    return (batch[0] if isinstance(batch, tuple | list) else batch,)


def from_rows(rows: list[Mapping[str, Any]], network: nn.Module, example: Call) -> Call:
    """JSON rows, by the names of `forward`'s arguments, as tensors of the types in `example`."""
    names = inspect.signature(network.forward).parameters
    tensors = {}
    for name, like in (dict(zip(names, example.args, strict=False)) | example.kwargs).items():
        try:
            tensors[name] = torch.tensor([row[name] for row in rows], dtype=like.dtype)
            if tensors[name].ndim != like.ndim or not tensors[name].isfinite().all():
                raise ValueError
        except (KeyError, TypeError, ValueError, RuntimeError, AttributeError, OverflowError):
            shape = list(getattr(like, "shape", [0])[1:])
            raise InputError("inputs", f"each row needs {name!r}: finite numbers, in a shape such as {shape}") from None
    return Call((), tensors)


def from_arrays(inputs: Any) -> Any:
    if isinstance(inputs, np.ndarray | list):
        tensor = torch.as_tensor(inputs)
        return tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor
    return inputs
