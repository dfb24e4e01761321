"""A run's state between two steps, as one safetensors file: tensors, and a record of where it stands."""

import json
from collections import defaultdict
from collections.abc import Mapping

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.machine.tensor_files import storable

FORMAT_VERSION = 1
_RECORD = "record"


class BrokenCheckpointError(InputError):
    """Unlike one from a newer release, it will never be of use."""


class Position(BaseModel):
    format_version: int = FORMAT_VERSION
    step: int = 0
    snapshots: int = 0
    """How many have been given."""
    best_step: int = 0
    best_volume: float = 0
    best_objectives: list[list[float]] = []
    """Of that volume, to measure it again when the reference point grows."""
    seconds: float = 0
    training_seconds: float = 0


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}/"): t for name, t in tensors.items() if name.startswith(f"{prefix}/")}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def state_of(owner: object) -> dict[str, Tensor]:
    """The tensors in those of its attributes that are tensors, modules, optimisers or generators."""
    state: dict[str, Tensor] = {}
    for name, value in vars(owner).items():
        if isinstance(value, Tensor | torch.Generator):
            state[name] = value if isinstance(value, Tensor) else value.get_state()
        elif isinstance(value, nn.Module):
            state |= prefixed(name, value.state_dict())
        elif isinstance(value, torch.optim.Optimizer):
            for index, moments in value.state_dict()["state"].items():
                state |= prefixed(f"{name}/{index}", moments)
    return state


@torch.no_grad()
def restore(owner: object, state: Mapping[str, Tensor]) -> None:
    """The inverse of `state_of`, in place."""
    for name, value in vars(owner).items():
        if isinstance(value, Tensor):
            value.copy_(state[name])
        elif isinstance(value, torch.Generator):
            if state[name].shape == value.get_state().shape:  # else it was written on another kind of device
                value.set_state(state[name])
        elif isinstance(value, nn.Module):
            value.load_state_dict(under(name, state))
        elif isinstance(value, torch.optim.Optimizer):
            moments: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, tensor in under(name, state).items():
                index, _, moment = key.partition("/")
                moments[int(index)][moment] = tensor
            value.load_state_dict({"state": moments, "param_groups": value.state_dict()["param_groups"]})


def packed(position: Position, tensors: Mapping[str, Tensor]) -> bytes:
    record = torch.tensor(list(position.model_dump_json().encode()), dtype=torch.uint8)
    return storable({**tensors, _RECORD: record})


def unpacked(data: bytes) -> tuple[Position, dict[str, Tensor]]:
    try:
        tensors = safetensors.torch.load(data)
        record = json.loads(bytes(tensors.pop(_RECORD).tolist()))
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise BrokenCheckpointError("checkpoint", f"it is not whole ({error})") from error
    if (version := record["format_version"]) > FORMAT_VERSION:
        raise InputError(
            "checkpoint", f"it has format {version}, which is newer than this gmooar reads: upgrade gmooar"
        )
    return Position(**record), tensors
