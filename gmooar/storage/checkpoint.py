"""A checkpoint's file: a run's tensors, and a JSON record of where the run stands, in one safetensors file."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from gmooar.errors import InputError
from gmooar.runtime.tensor_files import serialize_tensors
from gmooar.schema.recipe import Recipe
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar.storage import upgrade
from gmooar.storage.upgrade import FORMAT_VERSION

_RECORD = "record"


class BrokenCheckpointError(InputError):
    """A checkpoint is missing or corrupt. Unlike one that a newer release wrote, it can never be read."""


class Position(BaseModel):
    """How far a run has come, and which of its states is the best so far."""

    step: int = 0
    snapshots: int = 0
    """How many snapshots have been taken."""
    best_step: int = 0
    best_volume: float = 0
    best_objectives: list[list[float]] = []
    """The best state's objectives, from which its hypervolume is computed again when the reference point grows."""
    best_is_from_sample: bool = False
    """Whether states are still compared on a sample of the rows, as they are until a full validation is due."""
    untrained_objectives: list[list[float]] = []
    collapsed: bool = False
    """Whether the state that was judged last had lost most of the best one's progress."""
    seconds: float = 0
    training_seconds: float = 0


class ScriptState(BaseModel):
    """What a script needs in order to resume. A server keeps the same in its database."""

    asked: dict[str, Any]
    """The arguments of `fit` that decide the run."""
    snapshots: list[Snapshot]
    fingerprint: list[float]
    """One solution's objectives, which reveal whether the losses or the data have changed since."""


class FrozenWeightReference(NamedTuple):
    """A placeholder for a frozen weight that a checkpoint leaves out, since the problem's own code makes it again.

    Attributes:
        weight: The weight's name in the conditioner's `state_dict`.
        checksum: The checksum of its values.
    """

    weight: str
    checksum: int


class Record(BaseModel):
    """Everything in a checkpoint but its tensors."""

    format_version: int = FORMAT_VERSION
    position: Position
    spec: dict[str, Any]
    """Fields of the spec that have defaults, as the run began with them."""
    recipe: Recipe | None
    """Read it through `Checkpoint.find_recipe`, which supplies one where none was stored."""
    frozen: dict[str, FrozenWeightReference] = {}
    """The tensors that are left out, by name."""
    script: ScriptState | None = None


class Checkpoint(NamedTuple):
    """A run's state between two steps.

    Attributes:
        record: Its position, spec and recipe.
        tensors: Its weights and the rest of its training state, by name.
    """

    record: Record
    tensors: dict[str, Tensor]

    def to_bytes(self) -> bytes:
        """Return the bytes of the checkpoint's file."""
        return serialize_tensors({**self.tensors, _RECORD: encode_text(self.record.model_dump_json())})

    @classmethod
    def read(cls, data: bytes) -> Self:
        """Read a checkpoint's file, and upgrade it to the current format.

        Args:
            data: The file's bytes.

        Raises:
            BrokenCheckpointError: If the file is empty, truncated or corrupt.
            InputError: If a newer release wrote it.
        """
        try:
            tensors = safetensors.torch.load(data)
            record = decode_json(tensors.pop(_RECORD))
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise BrokenCheckpointError("checkpoint", "it is missing or not whole") from error
        version = record["format_version"]
        if version > FORMAT_VERSION:
            cause = f"it has format {version}, which is newer than this gmooar reads: upgrade gmooar"
            raise InputError("checkpoint", cause)
        record, tensors = upgrade.upgrade_checkpoint(record, tensors)
        return cls(Record.model_validate(record), tensors)

    def find_recipe(self, spec: RunSpec, training_rows: int) -> Recipe:
        """Return the recipe that the run began with.

        Args:
            spec: The run's spec, with its defaults filled in.
            training_rows: The size of the training split, or 0 for a problem without data.
        """
        if self.record.recipe is not None:
            return self.record.recipe
        return Recipe.model_validate(upgrade.supply_recipe(spec.model_dump(mode="json"), training_rows, self.tensors))


def select_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the `tensors` that are named `prefix/...`, and strip the prefix from their names."""
    start = f"{prefix}/"
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


def add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename each of the `tensors` to `prefix/name`, which `select_prefix` undoes."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def encode_text(text: str) -> Tensor:
    """Encode `text` as a tensor of its UTF-8 bytes."""
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


def decode_json(tensor: Tensor) -> Any:
    """Parse the JSON text that `encode_text` put in a `tensor`."""
    return json.loads(tensor.numpy().tobytes())
