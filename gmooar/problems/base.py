"""What the methods and the training loop need from a problem."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from gmooar.spec.base import Preset, ProblemSpec
from gmooar.spec.description import Description
from gmooar.spec.results import Prediction, Split

if TYPE_CHECKING:
    from gmooar.tables.table import Table


class Batch(NamedTuple):
    """Rows along the first axis of both."""

    inputs: Tensor
    targets: Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.inputs.to(device), self.targets.to(device))

    def take(self, rows: Tensor | slice) -> "Batch":
        return Batch(self.inputs[rows], self.targets[rows])


class Scores(NamedTuple):
    """How solutions do on some rows. Solutions lie along the first axis."""

    objectives: Tensor
    metrics: dict[str, Tensor]
    constant: Tensor
    """Whether (nearly) every row gets the same answer."""


class Backbone(NamedTuple):
    """A plain network, and where and how a conditioner should act on it."""

    network: nn.Module
    layers: dict[str, int]
    generator_width: int
    start_at_identity: bool = True


@dataclass(frozen=True)
class Tuning:
    """What was measured to suit the default preset on a kind of problem."""

    scalariser: Literal["tchebycheff", "weighted_sum"]
    weight_floor: list[float]
    """Added to each objective's weight in the loss."""
    smallest_range: list[float]
    """Differences below this are noise, which normalising must not blow up."""
    reaches_zero: list[bool]
    """Whether each objective's ideal is known to be 0, as a gap's is."""
    random_vectors: int
    """Fresh vectors in each step, beside the corners."""
    vector_step_every: int = 1
    """The learned vectors join one step in so many, in which they are trained on and moved."""
    weight_decay: float = 0
    averaged: bool = False
    """Whether to keep a moving average of the weights, which takes out the noise of single batches."""


class BaseProblem(ABC):
    """Network outputs have shape (vectors, rows, outputs) throughout."""

    description: Description

    @classmethod
    @abstractmethod
    def from_spec(cls, spec: Any, preset: Preset, table: "Table | None") -> Self:
        """The problem, ready to train on."""

    @classmethod
    def from_files(cls, spec: Any, preset: Preset, files: Mapping[str, bytes]) -> Self:
        """The problem as far as a trained model needs it, from what `to_files` gave."""
        return cls.from_spec(spec, preset, None)

    def to_files(self) -> dict[str, bytes]:
        return {}

    @property
    def objectives(self) -> int:
        return len(self.description.objectives)

    @property
    def rows(self) -> dict[str, int]:
        """The size of each split, if there is data."""
        return {}

    @property
    def notes(self) -> list[str]:
        """Warnings about the data."""
        return []

    @abstractmethod
    def tuning(self) -> Tuning: ...

    @abstractmethod
    def backbone(self) -> Backbone: ...

    @abstractmethod
    def reference_point(self) -> list[float]:
        """For hypervolume, when the spec gives none."""

    @abstractmethod
    def batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        """Training batches without end, from step `start` of the order that `seed` fixes."""

    @abstractmethod
    def held_out(self, split: Split) -> Batch:
        """In random order, so that its first rows are a sample."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Differentiable, shape (vectors, objectives), in the units of the reported objectives."""

    @abstractmethod
    def scores(self, outputs: Tensor, targets: Tensor) -> Scores: ...

    @abstractmethod
    def encode(self, inputs: Any) -> Tensor:
        """A caller's inputs as the network takes them. Raises InputError if they are unfit."""

    @abstractmethod
    def decode(self, outputs: Tensor) -> list[Prediction]:
        """One solution's outputs, shape (rows, outputs), as predictions."""


def problem_class(spec: ProblemSpec) -> type[BaseProblem]:
    return pkgutil.resolve_name(spec.implementation)
