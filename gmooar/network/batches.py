"""A caller's batches and outputs: where their tensors are."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.utils.rnn import PackedSequence

from gmooar.schema.results import Output

_SHOWN_NUMBERS = 6


def is_record(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with each tensor changed, and anything else that can move between devices, such as a graph.

    Containers are new, and keep their class and their attributes.
    """
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, item in list(value.items()):
            changed[key] = mapped(change, item)
        return changed
    if isinstance(value, tuple | list) and not isinstance(value, PackedSequence):
        items = [mapped(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if is_record(value):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, mapped(change, getattr(value, field.name)))
        return record
    return change(value) if hasattr(value, "to") else value


def moved(value: Any, device: torch.device) -> Any:
    return mapped(lambda item: item.to(device), value)


def in_new_containers(value: Any) -> Any:
    """Gives the same tensors in new containers, for code that may take entries out of them."""
    return mapped(lambda item: item, value)


def detached(value: Any) -> Any:
    return mapped(lambda item: item.detach() if isinstance(item, Tensor) else item, value)


def parts_of(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if is_record(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return list(vars(value).items()) if isinstance(value, Distribution) else []


def named_tensors(value: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name or "output", value
    for key, item in parts_of(value):
        yield from named_tensors(item, f"{name}.{key}" if name else f"output {key}" if isinstance(key, int) else key)


def rows_in(batch: Any) -> int:
    return next((len(tensor) for _, tensor in named_tensors(batch) if tensor.ndim), 1)


def in_brief(values: Tensor) -> Output:
    numbers = values.flatten().double()
    first = numbers[:_SHOWN_NUMBERS].nan_to_num(*[torch.nan] * 3).tolist()  # JSON has no infinity
    return Output(shape=list(values.shape), first=first, largest_at=int(numbers.argmax()))
