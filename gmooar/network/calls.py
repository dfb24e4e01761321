"""Decides which parts of a batch a user's network takes, and as which arguments."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.network.batches import map_tensors


class Call(NamedTuple):
    """The positional and keyword arguments of one call of the network."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> "Call":
        """Return the call with `function` applied to each tensor, however deeply it is nested."""
        return map_tensors(lambda part: function(part) if isinstance(part, Tensor) else part, self)

    def clone(self) -> "Call":
        """Return the call with detached copies of its tensors, which keep their `requires_grad`."""
        return self.map_tensors(lambda tensor: tensor.detach().clone().requires_grad_(tensor.requires_grad))


def _find_keywords(network: nn.Module) -> set[str]:
    """Return the parameter names of `forward`. A wrapper's `**kwargs` stands for those of the modules inside it."""
    parameters = inspect.signature(network.forward).parameters.values()
    names = {parameter.name for parameter in parameters if parameter.kind is not parameter.VAR_KEYWORD}
    takes_any_keyword = len(names) < len(parameters)
    if takes_any_keyword:
        for child in network.children():
            has_children = next(child.children(), None) is not None
            if has_children:
                names |= _find_keywords(child)
    return names


class CallBuilder:
    """A function from a batch to the network's arguments.

    A list or a dict may be one argument or several. So each calling convention is tried on an example batch, and of
    those that fit the signature of `forward`, the first that works is used for all batches.

    Args:
        network: The user's network.
        pick: The user's `inputs` function, which picks the network's input from a batch, if they gave one.
        example: The first validation batch.
        works: Returns whether the network runs on a call. It is asked only if several conventions fit.
    """

    def __init__(
        self, network: nn.Module, pick: Callable[[Any], Any] | None, example: Any, works: Callable[[Call], bool]
    ) -> None:
        self._signature = inspect.signature(network.forward)
        self._keywords = _find_keywords(network)
        self._pick = pick
        self._convention = self._choose_convention(example, works)

    def _choose_convention(self, example: Any, works: Callable[[Call], bool]) -> Callable[[Any], Call | None]:
        conventions: list[Callable[[Any], Call | None]] = [self._pass_input, self._unpack_input]
        if self._pick is None:
            conventions.append(self._pass_leading_items)
        fitting = []
        for convention in conventions:
            call = convention(example)
            if call is not None and self._fits_signature(call):
                fitting.append((convention, call))
        if not fitting:
            return self._pass_input
        if len(fitting) > 1:
            for convention, call in fitting:
                if works(call):
                    return convention
        return fitting[0][0]

    def __call__(self, batch: Any) -> Call:
        """Return the network's arguments for `batch`, or raise `InputError` if it is laid out unlike the first one."""
        call = self._convention(batch)
        if call is None:
            raise InputError("inputs", "a batch is laid out unlike the first validation batch")
        return call

    def _fits_signature(self, call: Call) -> bool:
        try:
            self._signature.bind(*call.args, **call.kwargs)
        except TypeError:
            return False
        return True

    def _select_keywords(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if key in self._keywords}

    def _from_dict(self, batch: Mapping[str, Any]) -> Call:
        """Pass the entries that `forward` names as keywords or, if there are none, the first value alone."""
        keywords = self._select_keywords(batch)
        if keywords:
            return Call((), keywords)
        return Call((next(iter(batch.values())),), {})

    def _get_input(self, batch: Any) -> Any:
        if self._pick:
            return self._pick(batch)
        return batch[0] if isinstance(batch, tuple | list) else batch

    def _pass_input(self, batch: Any) -> Call:
        """Pass the input by the default convention, which the `inputs` argument of `Problem` describes."""
        if self._pick is None:
            return self._from_dict(batch) if isinstance(batch, Mapping) else Call((self._get_input(batch),), {})
        picked = self._pick(batch)
        if isinstance(picked, Mapping):
            return Call((), dict(picked))
        return Call(picked if isinstance(picked, tuple) else (picked,), {})

    def _unpack_input(self, batch: Any) -> Call | None:
        """Unpack an input that `_pass_input` passes as one argument, or return None if it is no list, tuple or dict."""
        picked = self._get_input(batch)
        if isinstance(picked, Mapping):
            is_first_item = self._pick is None and picked is not batch
            return Call((), self._select_keywords(picked)) if is_first_item else None
        is_sequence = isinstance(picked, list if self._pick else tuple | list)
        return Call(tuple(picked), {}) if is_sequence else None

    def _list_positional_parameters(self) -> list[inspect.Parameter]:
        parameters = self._signature.parameters.values()
        return [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]

    def _pass_leading_items(self, batch: Any) -> Call | None:
        """Pass as many of a flat batch's items as `forward` requires, or return None unless it requires several."""
        required = sum(parameter.default is parameter.empty for parameter in self._list_positional_parameters())
        return Call(tuple(batch[:required]), {}) if required > 1 and isinstance(batch, tuple | list) else None

    def from_inputs(self, inputs: Any, example: Call) -> Call:
        """Build a call from what was passed to `predict`, which is the network's input and not a whole batch.

        Args:
            inputs: A tensor, an array, a nested list of numbers, a tuple or list of arguments, or a dict.
            example: The call on the first validation batch, which shows the arguments' layout and dtype.
        """
        if isinstance(inputs, Mapping):
            takes_one_dict = len(example.args) == 1 and isinstance(example.args[0], Mapping)
            return Call((inputs,), {}) if takes_one_dict else self._from_dict(inputs)
        if isinstance(inputs, list) and any(isinstance(item, Tensor) and item.ndim for item in inputs):
            takes_several = len(example.args) + len(example.kwargs) > 1
            return Call(tuple(inputs) if takes_several else (inputs,), {})
        if isinstance(inputs, np.ndarray | list):
            tensor = torch.as_tensor(inputs)
            like = next(iter(self.name_arguments(example).values()), None)
            dtype = like.dtype if isinstance(like, Tensor) and like.is_floating_point() else torch.get_default_dtype()
            inputs = tensor.to(dtype) if tensor.is_floating_point() else tensor
        return Call(inputs if isinstance(inputs, tuple) else (inputs,), {})

    def name_arguments(self, call: Call) -> dict[str, Any]:
        """Return the arguments of `call` by their names in `forward`. Those that `*args` takes are `input_<index>`."""
        names = [parameter.name for parameter in self._list_positional_parameters()]
        names += [f"input_{index}" for index in range(len(names), len(call.args))]
        return dict(zip(names, call.args, strict=False)) | call.kwargs

    def from_rows(self, rows: list[Mapping[str, Any]], example: Call) -> Call:
        """Build a call from JSON rows.

        Args:
            rows: For each row, its values by the names that `name_arguments` gives.
            example: The call on the first validation batch, whose layout and dtypes the result has.

        Raises:
            InputError: If a row lacks an argument, or does not have finite numbers with the right number of axes.
        """
        tensors = {}
        for name, like in self.name_arguments(example).items():
            try:
                tensors[name] = torch.tensor([row[name] for row in rows], dtype=like.dtype)
                if tensors[name].ndim != like.ndim or not tensors[name].isfinite().all():
                    raise ValueError
            except (KeyError, TypeError, ValueError, RuntimeError, AttributeError, OverflowError):
                cause = f"each row needs {name!r}: finite numbers, in a shape such as"
                raise InputError("inputs", f"{cause} {list(getattr(like, 'shape', [0])[1:])}") from None
        args = tuple(tensors.values())[: len(example.args)]
        return Call(args, {name: tensors[name] for name in example.kwargs})
