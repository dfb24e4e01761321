"""Turns a method's state into a checkpoint's tensors, and back."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.core.method import State
from gmooar.core.weights import match_layout
from gmooar.errors import InputError
from gmooar.storage.checkpoint import (
    BrokenCheckpointError,
    Checkpoint,
    add_prefix,
    decode_json,
    encode_text,
    select_prefix,
)

_AS_JSON = " as JSON"
_GROUP = "group"


def _encode_as_tensors(moments: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    """Yield an optimizer's state as named tensors. Plain numbers, as a caller's optimizer may keep, become JSON."""
    for name, moment in moments.items():
        try:
            if isinstance(moment, Tensor):
                yield name, moment
            else:
                yield name + _AS_JSON, encode_text(json.dumps(moment))
        except TypeError:
            raise InputError(
                "optimizer", f"a checkpoint holds tensors and numbers, and its {name!r} is neither"
            ) from None


def _restore_optimizer(optimiser: torch.optim.Optimizer, stored: Mapping[str, Tensor]) -> None:
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    moments: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, tensor in stored.items():
        index, _, name = key.partition("/")
        if index.startswith(_GROUP):
            continue
        if name.endswith(_AS_JSON):
            moments[int(index)][name.removesuffix(_AS_JSON)] = decode_json(tensor)
        else:
            weight = weights[int(index)]
            moments[int(index)][name] = match_layout(weight, tensor) if tensor.shape == weight.shape else tensor
    groups = optimiser.state_dict()["param_groups"]
    for place, group in enumerate(groups):
        for name, tensor in select_prefix(f"{_GROUP} {place}", stored).items():
            group[name.removesuffix(_AS_JSON)] = decode_json(tensor) if name.endswith(_AS_JSON) else tensor
    optimiser.load_state_dict({"state": moments, "param_groups": groups})


def _get_group_state(group: Mapping[str, Any]) -> dict[str, Any]:
    """Return the numbers that an optimizer may have learned in a parameter group, such as Prodigy's step size."""
    scheduled = ("lr", "initial_lr")
    return {
        key: value for key, value in group.items() if isinstance(value, int | float | Tensor) and key not in scheduled
    }


def collect_tensors(named: State) -> dict[str, Tensor]:
    """Flatten a method's state into named tensors.

    Args:
        named: What the method's `named_state` returned.

    Raises:
        InputError: If an optimizer's state holds something that is neither a tensor nor valid as JSON.
    """
    state: dict[str, Tensor] = {}
    for name, value in named.items():
        if isinstance(value, Tensor):
            state[name] = value
        elif isinstance(value, torch.Generator):
            state[name] = value.get_state()
        elif isinstance(value, nn.Module):
            state |= add_prefix(name, value.state_dict())
        else:
            for index, moments in value.state_dict()["state"].items():
                state |= add_prefix(f"{name}/{index}", dict(_encode_as_tensors(moments)))
            if not type(value).__module__.startswith(("torch.", "gmooar.")):  # these learn nothing in their groups
                for index, group in enumerate(value.param_groups):
                    state |= add_prefix(f"{name}/{_GROUP} {index}", dict(_encode_as_tensors(_get_group_state(group))))
    return state


@torch.no_grad()
def restore(named: State, state: Mapping[str, Tensor]) -> None:
    """Load a method's state in place.

    Args:
        named: What the method's `named_state` returned.
        state: The tensors that `collect_tensors` returned.
    """
    for name, value in named.items():
        if isinstance(value, Tensor):
            value.copy_(state[name])
        elif isinstance(value, torch.Generator):
            if state[name].shape == value.get_state().shape:  # else it was written on another kind of device
                value.set_state(state[name])
        elif isinstance(value, nn.Module):
            value.load_state_dict(select_prefix(name, state))
        else:
            _restore_optimizer(value, select_prefix(name, state))


@contextmanager
def explain_network_mismatch(saved: Checkpoint | None) -> Iterator[None]:
    """Turn an error about a missing or reshaped layer into one that says that the problem's code has changed.

    Args:
        saved: The checkpoint that is being resumed. If it is None, errors pass unchanged.

    Raises:
        BrokenCheckpointError: If the checkpoint is of another network.
    """
    try:
        yield
    except (RuntimeError, AttributeError) as error:
        if saved is None or not any(sign in str(error) for sign in ("state_dict", "has no attribute")):
            raise
        raise BrokenCheckpointError("checkpoint", f"it is of another network ({str(error)[:300]})") from error
