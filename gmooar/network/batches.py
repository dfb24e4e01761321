"""Finds and transforms the tensors in a user's batches and outputs, however they are nested."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.utils.rnn import PackedSequence


def is_dataclass_instance(value: Any) -> bool:
    """Return whether `value` is an instance of a dataclass, and not the class itself."""
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each tensor in a nested value, and to anything else with a `to` method, such as a graph.

    Args:
        function: Returns the replacement for one such item.
        value: Any nesting of mappings, tuples, lists and dataclasses.

    Returns:
        The value in new containers, which keep their class and their attributes. A read-only mapping becomes a dict.
    """
    if isinstance(value, Mapping):
        mapping = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, item in list(value.items()):
            mapping[key] = map_tensors(function, item)
        return mapping
    if isinstance(value, tuple | list) and not isinstance(value, PackedSequence):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if is_dataclass_instance(value):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, map_tensors(function, getattr(value, field.name)))
        return record
    return function(value) if hasattr(value, "to") else value


def move_to_device(value: Any, device: torch.device) -> Any:
    """Return `value` in new containers, with all its tensors on `device`."""
    return map_tensors(lambda item: item.to(device), value)


def copy_containers(value: Any) -> Any:
    """Return the same tensors as `value` in new containers, for code that may take entries out of them."""
    return map_tensors(lambda item: item, value)


def detach_tensors(value: Any) -> Any:
    """Return `value` in new containers, with all its tensors detached."""
    return map_tensors(lambda item: item.detach() if isinstance(item, Tensor) else item, value)


def list_fields(value: Any) -> list[tuple[Any, Any]]:
    """List the (key, item) pairs of `value` if it is a mapping, a tuple, a list, a dataclass or a distribution."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_dataclass_instance(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return list(vars(value).items()) if isinstance(value, Distribution) else []


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor in a nested value with its dotted path.

    Args:
        value: A batch or an output. A lone tensor is named "output", and a tuple's items "output 0" and so on.
        name: The path of `value` itself, if it is part of another.
    """
    if isinstance(value, Tensor):
        yield name or "output", value
    for key, item in list_fields(value):
        if name:
            path = f"{name}.{key}"
        elif isinstance(key, int):
            path = f"output {key}"
        else:
            path = key
        yield from named_tensors(item, path)


def get_batch_size(batch: Any) -> int:
    """Return the length of the first tensor in `batch` that has an axis, or 1 if there is none."""
    return next((len(tensor) for _, tensor in named_tensors(batch) if tensor.ndim), 1)
