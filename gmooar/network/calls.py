"""Which parts of a batch a caller's network takes, and as which arguments."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.network.batches import mapped


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Call":
        return mapped(lambda part: change(part) if isinstance(part, Tensor) else part, self)

    def cloned(self) -> "Call":
        return self.changed(lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad))


def _keywords(network: nn.Module) -> set[str]:
    """Those that `forward` names. A wrapper's `**kwargs` stands for what the modules inside it name."""
    arguments = inspect.signature(network.forward).parameters.values()
    names = {argument.name for argument in arguments if argument.kind is not argument.VAR_KEYWORD}
    if len(names) < len(arguments):
        inner = (child for child in network.children() if next(child.children(), None) is not None)
        names.update(*map(_keywords, inner))
    return names


class Caller:
    """Makes calls of batches. Where a list or a dict may be one argument or several, an example decides."""

    def __init__(
        self, network: nn.Module, pick: Callable[[Any], Any] | None, example: Any, works: Callable[[Call], bool]
    ) -> None:
        self._signature, self._keywords, self._pick = inspect.signature(network.forward), _keywords(network), pick
        ways = [self._whole, self._unpacked, *([self._leading] if pick is None else [])]
        calls = {way: call for way in ways if (call := way(example)) is not None and self._fits(call)}
        tried = (way for way, call in calls.items() if len(calls) == 1 or works(call))
        self._way = next(tried, next(iter(calls), self._whole))

    def __call__(self, batch: Any) -> Call:
        if (call := self._way(batch)) is None:
            raise InputError("inputs", "a batch is laid out unlike the first validation batch")
        return call

    def _fits(self, call: Call) -> bool:
        try:
            self._signature.bind(*call.args, **call.kwargs)
        except TypeError:
            return False
        return True

    def _named(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if key in self._keywords}

    def _of_dict(self, batch: Mapping[str, Any]) -> Call:
        return Call((), named) if (named := self._named(batch)) else Call((next(iter(batch.values())),), {})

    def _input(self, batch: Any) -> Any:
        return self._pick(batch) if self._pick else batch[0] if isinstance(batch, tuple | list) else batch

    def _whole(self, batch: Any) -> Call:
        if self._pick is None:
            return self._of_dict(batch) if isinstance(batch, Mapping) else Call((self._input(batch),), {})
        if isinstance(picked := self._pick(batch), Mapping):
            return Call((), dict(picked))
        return Call(picked if isinstance(picked, tuple) else (picked,), {})

    def _unpacked(self, batch: Any) -> Call | None:
        if isinstance(picked := self._input(batch), Mapping):
            in_a_tuple = self._pick is None and picked is not batch
            return Call((), self._named(picked)) if in_a_tuple else None
        several = isinstance(picked, list if self._pick else tuple | list)
        return Call(tuple(picked), {}) if several else None

    def _leading(self, batch: Any) -> Call | None:
        """As many of a flat batch's items as `forward` requires."""
        arguments = self._signature.parameters.values()
        count = sum(a.default is a.empty and a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD) for a in arguments)
        return Call(tuple(batch[:count]), {}) if count > 1 and isinstance(batch, tuple | list) else None

    def of_inputs(self, inputs: Any, example: Call) -> Call:
        """What was passed to `predict`, which is a network's input and no batch."""
        if isinstance(inputs, Mapping):
            as_one = len(example.args) == 1 and isinstance(example.args[0], Mapping)
            return Call((inputs,), {}) if as_one else self._of_dict(inputs)
        if isinstance(inputs, list) and any(isinstance(item, Tensor) and item.ndim for item in inputs):
            return Call(tuple(inputs) if len(example.args) + len(example.kwargs) > 1 else (inputs,), {})
        if isinstance(inputs, np.ndarray | list):
            tensor, like = torch.as_tensor(inputs), next(iter(self.by_name(example).values()), None)
            dtype = like.dtype if isinstance(like, Tensor) and like.is_floating_point() else torch.get_default_dtype()
            inputs = tensor.to(dtype) if tensor.is_floating_point() else tensor
        return Call(inputs if isinstance(inputs, tuple) else (inputs,), {})

    def by_name(self, call: Call) -> dict[str, Any]:
        """By the names of `forward`'s arguments. Those that `*args` takes are numbered."""
        arguments = self._signature.parameters.values()
        names = [a.name for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
        names += [f"input_{index}" for index in range(len(names), len(call.args))]
        return dict(zip(names, call.args, strict=False)) | call.kwargs

    def of_rows(self, rows: list[Mapping[str, Any]], example: Call) -> Call:
        """JSON rows as tensors of the types in `example`."""
        tensors = {}
        for name, like in self.by_name(example).items():
            try:
                tensors[name] = torch.tensor([row[name] for row in rows], dtype=like.dtype)
                if tensors[name].ndim != like.ndim or not tensors[name].isfinite().all():
                    raise ValueError
            except (KeyError, TypeError, ValueError, RuntimeError, AttributeError, OverflowError):
                cause = f"each row needs {name!r}: finite numbers, in a shape such as"
                raise InputError("inputs", f"{cause} {list(getattr(like, 'shape', [0])[1:])}") from None
        return Call(tuple(tensors.values())[: len(example.args)], {key: tensors[key] for key in example.kwargs})
