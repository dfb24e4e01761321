"""What the methods and the training loop need from a problem."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from gmooar.machine.devices import CPU
from gmooar.networks.conditioner import Conditioner
from gmooar.networks.film import Film
from gmooar.spec.base import Preset, ProblemSpec
from gmooar.spec.description import Description
from gmooar.spec.results import Split

if TYPE_CHECKING:
    from gmooar.tables.table import Table


class Scores(NamedTuple):
    """How solutions do on some rows. Solutions lie along the first axis."""

    objectives: Tensor
    metrics: dict[str, Tensor]
    constant: Tensor
    """Whether (nearly) every row gets the same answer."""


@dataclass(frozen=True)
class Tuning:
    """What was measured to suit a kind of problem."""

    scalariser: Literal["tchebycheff", "weighted_sum"]
    weight_floor: list[float]
    """Added to each objective's weight in the loss."""
    smallest_range: list[float]
    """Differences below this are noise, which normalising must not blow up."""
    reaches_zero: list[bool]
    """Whether each objective's ideal is known to be 0, as a gap's is."""
    random_vectors: int
    """Fresh vectors in each step, beside the corners."""
    vectors_on: Literal["all rows", "each row", "one batch", "experts"] = "all rows"
    """What a vector is trained on in a step. Only a small network can afford every vector on all rows."""
    vector_step_every: int = 1
    """The learned vectors move in one step out of so many."""
    weight_decay: float = 0
    muon_rate: float = 0
    """If not 0, the hidden layers' matrices follow Muon in place of AdamW, at this multiple of the learning rate."""
    averaged: bool = False
    """Whether to keep a moving average of the weights, which takes out the noise of single batches."""
    paper_milestones: tuple[float, ...] = ()
    """The shares of the run at which the paper's preset divides the learning rates by ten."""


@dataclass(frozen=True)
class Effort:
    """How much scoring a problem can afford."""

    precision: torch.dtype | None = torch.float64
    """Of a trained model; None leaves it as it is. In float64, no answer depends on the batch or the thread count."""
    fewest_snapshots: int = 80
    fewest_sample_rows: int = 256
    curve_points: int | None = None
    """Preferences scored beside the solutions when training ends. None is as many as a smooth slider wants."""
    epochs_a_validation: float | None = None
    """None is ten validations a run, however short."""


class BaseProblem(ABC):
    description: Description
    effort = Effort()

    @property
    def home(self) -> torch.device:
        """Where a trained model is scored: the CPU, unless the problem's own code cannot run there."""
        return CPU

    def suits(self, gpu: torch.device) -> bool:
        """If not, `device: auto` means the CPU. A small network is slower on Apple's GPU than on its CPU."""
        return gpu.type == "cuda"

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

    def steps_an_epoch(self, batch_size: int | None) -> int:
        return math.ceil(self.rows.get("train", 1) / (batch_size or 1))

    @property
    def notes(self) -> list[str]:
        """Warnings about the data."""
        return []

    @abstractmethod
    def tuning(self) -> Tuning: ...

    @abstractmethod
    def network(self) -> nn.Module:
        """A new plain network."""

    def network_to_copy(self) -> nn.Module:
        """A new plain network for methods that hold its weights many times over."""
        return self.network()

    @abstractmethod
    def film(self) -> Film:
        """A new plain network, with FiLM where it suits."""

    @abstractmethod
    def reference_point(self) -> list[float] | None:
        """For hypervolume, when the spec gives none. With None, it grows to stay beyond every solution seen."""

    @abstractmethod
    def batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Any]:
        """Training batches without end, from step `start` of the order that `seed` fixes."""

    def probe(self, batch: Any) -> Any:
        """As much of a batch as it takes to tell solutions apart."""
        return batch

    @abstractmethod
    def losses_at(self, network: Conditioner, vectors: Tensor, batch: Any) -> Tensor:
        """Differentiable, shape (vectors, objectives), in the units of the reported objectives."""

    @abstractmethod
    def scores_at(self, network: Conditioner, vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Computed on the vectors' device, over a fixed sample of `rows` rows or else the whole split."""

    @abstractmethod
    def predict_at(self, network: Conditioner, vector: Tensor, inputs: Any) -> Any:
        """Raises InputError if the caller's `inputs` are unfit."""


def problem_class(spec: ProblemSpec) -> type[BaseProblem]:
    return pkgutil.resolve_name(spec.implementation)
