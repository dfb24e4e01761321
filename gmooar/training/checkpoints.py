"""A run's state between two steps, as one safetensors file: tensors, and a record of where it stands."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from gmooar.core.method import State
from gmooar.core.weights import laid_out_as
from gmooar.errors import InputError
from gmooar.runtime.tensor_files import storable
from gmooar.schema.recipe import Recipe
from gmooar.schema.results import Snapshot
from gmooar.storage import upgrade
from gmooar.training.frozen_weights import Reference

FORMAT_VERSION = 3
_RECORD = "record"
_AS_JSON = " as JSON"
_GROUP = "group"


class BrokenCheckpointError(InputError):
    """Unlike one from a newer release, it will never be of use."""


class Position(BaseModel):
    step: int = 0
    snapshots: int = 0
    """How many have been given."""
    best_step: int = 0
    best_volume: float = 0
    best_objectives: list[list[float]] = []
    """Of that volume, to measure it again when the reference point grows."""
    best_is_from_sample: bool = False
    """Whether states are still compared on a sample of the rows, as they are until a full validation is due."""
    untrained_objectives: list[list[float]] = []
    collapsed: bool = False
    """Whether the state that was judged last had lost most of the best one's progress."""
    seconds: float = 0
    training_seconds: float = 0


class Script(BaseModel):
    """What a script needs in order to go on, which a server keeps in its database."""

    asked: dict[str, Any]
    """The arguments of `fit` that decide the run."""
    snapshots: list[Snapshot]
    witness: list[float]
    """One solution's objectives, which other losses or other data would not give."""


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    position: Position
    spec: dict[str, Any] | None = None
    """The fields of the spec that have defaults, as the run began with them. Format 1 has none, and no recipe."""
    recipe: Recipe | None = None
    frozen: dict[str, Reference] = {}
    """The tensors that are left out, by name."""
    script: Script | None = None


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}/"): t for name, t in tensors.items() if name.startswith(f"{prefix}/")}


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def _stored(moments: Mapping[str, Any]) -> Iterator[tuple[str, Tensor]]:
    """A caller's optimiser may count in plain numbers."""
    for name, moment in moments.items():
        try:
            yield (name, moment) if isinstance(moment, Tensor) else (name + _AS_JSON, _encoded(json.dumps(moment)))
        except TypeError:
            raise InputError(
                "optimizer", f"a checkpoint holds tensors and numbers, and its {name!r} is neither"
            ) from None


def _encoded(text: str) -> Tensor:
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def _decoded(tensor: Tensor) -> Any:
    return json.loads(tensor.numpy().tobytes())


def _restore_moments(optimiser: torch.optim.Optimizer, stored: Mapping[str, Tensor]) -> None:
    weights = [weight for group in optimiser.param_groups for weight in group["params"]]
    moments: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, tensor in stored.items():
        index, _, name = key.partition("/")
        if index.startswith(_GROUP):
            continue
        if name.endswith(_AS_JSON):
            moments[int(index)][name.removesuffix(_AS_JSON)] = _decoded(tensor)
        else:
            weight = weights[int(index)]
            moments[int(index)][name] = laid_out_as(weight, tensor) if tensor.shape == weight.shape else tensor
    groups = optimiser.state_dict()["param_groups"]
    for place, group in enumerate(groups):
        for name, tensor in under(f"{_GROUP} {place}", stored).items():
            group[name.removesuffix(_AS_JSON)] = _decoded(tensor) if name.endswith(_AS_JSON) else tensor
    optimiser.load_state_dict({"state": moments, "param_groups": groups})


def _group_state(group: Mapping[str, Any]) -> dict[str, Any]:
    """Picks what an optimiser may have learned in a parameter group, as Prodigy does its step size."""
    set_by_us = ("lr", "initial_lr")
    return {
        key: value for key, value in group.items() if isinstance(value, int | float | Tensor) and key not in set_by_us
    }


def tensors_of(named: State) -> dict[str, Tensor]:
    state: dict[str, Tensor] = {}
    for name, value in named.items():
        if isinstance(value, Tensor | torch.Generator):
            state[name] = value if isinstance(value, Tensor) else value.get_state()
        elif isinstance(value, nn.Module):
            state |= prefixed(name, value.state_dict())
        else:
            for index, moments in value.state_dict()["state"].items():
                state |= prefixed(f"{name}/{index}", dict(_stored(moments)))
            if not type(value).__module__.startswith(("torch.", "gmooar.")):  # these keep nothing there
                for index, group in enumerate(value.param_groups):
                    state |= prefixed(f"{name}/{_GROUP} {index}", dict(_stored(_group_state(group))))
    return state


@torch.no_grad()
def restore(named: State, state: Mapping[str, Tensor]) -> None:
    """The inverse of `tensors_of`, in place."""
    for name, value in named.items():
        if isinstance(value, Tensor):
            value.copy_(state[name])
        elif isinstance(value, torch.Generator):
            if state[name].shape == value.get_state().shape:  # else it was written on another kind of device
                value.set_state(state[name])
        elif isinstance(value, nn.Module):
            # Format 1 holds a normaliser for images, which was never used.
            value.load_state_dict(under(name, state), strict=bool(value.state_dict()))
        else:
            _restore_moments(value, under(name, state))


class Checkpoint(NamedTuple):
    record: Record
    tensors: dict[str, Tensor]

    def packed(self) -> bytes:
        return storable({**self.tensors, _RECORD: _encoded(self.record.model_dump_json())})

    @classmethod
    def read(cls, data: bytes) -> Self:
        try:
            tensors = safetensors.torch.load(data)
            record = _decoded(tensors.pop(_RECORD))
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise BrokenCheckpointError("checkpoint", "it is missing or not whole") from error
        if (version := record["format_version"]) > FORMAT_VERSION:
            raise InputError(
                "checkpoint", f"it has format {version}, which is newer than this gmooar reads: upgrade gmooar"
            )
        if version == 1:
            tensors |= prefixed("method", upgrade.method_state(under("method", tensors)))
            return cls(Record(position=Position(**record)), tensors)
        return cls(Record.model_validate(record), tensors)


@contextmanager
def of_this_network(saved: Checkpoint | None) -> Iterator[None]:
    """Inside, a layer that is missing or has another shape means that the problem's code has changed."""
    try:
        yield
    except (RuntimeError, AttributeError) as error:
        if saved is None or not any(sign in str(error) for sign in ("state_dict", "has no attribute")):
            raise
        raise BrokenCheckpointError("checkpoint", f"it is of another network ({str(error)[:300]})") from error
