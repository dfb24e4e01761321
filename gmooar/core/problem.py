"""What a problem gives: data, a plain network, losses, scores, and facts about itself."""

import copy
import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

from gmooar.core.layers import Layer
from gmooar.core.weights import steerable
from gmooar.runtime.devices import CPU
from gmooar.runtime.downloads import Report
from gmooar.runtime.processes import ALONE, Processes
from gmooar.schema.base import ProblemSpec, Spec
from gmooar.schema.description import Description
from gmooar.schema.pretrained import UsedEncoder, UsedModel
from gmooar.schema.results import Point, Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.io.table import Table
    from gmooar.io.table_data import TableData
    from gmooar.tabular.analysis.bounds import Tally


class Scores(NamedTuple):
    """How solutions do on some rows. Solutions lie along the first axis."""

    objectives: Tensor
    metrics: dict[str, Tensor]
    constant: Tensor
    """Whether (nearly) every row gets the same answer."""


def scored_together(processes: Processes, vectors: Tensor, score: Callable[[Tensor], Scores]) -> Scores:
    """Each process scores some of the vectors, and all get the very same figures."""
    if processes.count == 1:
        return score(vectors)
    own = score(vectors[processes.share(len(vectors))])
    columns = [*own.objectives.unbind(1), *own.metrics.values(), own.constant]
    shares = processes.gathered([column.tolist() for column in columns])
    every = [
        column.new_tensor([shares[k % processes.count][place][k // processes.count] for k in range(len(vectors))])
        for place, column in enumerate(columns)
    ]
    objectives, metrics = every[: own.objectives.shape[1]], every[own.objectives.shape[1] : -1]
    return Scores(torch.stack(objectives, dim=1), dict(zip(own.metrics, metrics, strict=True)), every[-1])


class Source(Protocol):
    """A problem's data, before the recipe has said what network to give it."""

    @property
    def rows(self) -> dict[str, int]: ...

    @property
    def reading_warnings(self) -> list[str]: ...

    def working_on(self, device: str, report: Report) -> "Source": ...

    def configured(self, settings: Mapping[str, Any]) -> "BaseProblem": ...


class BaseProblem(ABC):
    Settings: ClassVar[type[Spec]] = Spec
    """What it takes from the recipe."""
    settings: Any
    description: Description
    processes: Processes = ALONE
    """Those that share its batches."""
    updates_buffers: ClassVar[bool] = False
    """Whether a pass may write to the network's buffers, as batch norm does."""

    @property
    def home(self) -> torch.device:
        """Where a trained model is scored: the CPU, unless the problem's own code cannot run there."""
        return CPU

    def suits(self, gpu: torch.device) -> bool:
        """If not, `device: auto` means the CPU. A small network is slower on Apple's GPU than on its CPU."""
        return gpu.type == "cuda"

    @classmethod
    @abstractmethod
    def from_spec(cls, spec: Any, table: "Table | None") -> Source:
        """All that training needs."""

    @classmethod
    def from_files(cls, spec: Any, files: Mapping[str, bytes]) -> Source:
        """As much as a trained model needs, from what `to_files` gave."""
        return cls.from_spec(spec, None)

    def working_on(self, device: str, report: Report) -> Self:
        """If configuring it takes long, where that happens and who hears of it."""
        return self

    def trained(self, network: "Conditioner") -> "BaseProblem":
        """As a model keeps it, once the network no longer changes."""
        return self

    def configured(self, settings: Mapping[str, Any]) -> Self:
        """A copy, since a caller may fit one problem many times."""
        configured = copy.copy(self)
        configured.settings = self.Settings.model_validate(settings)
        return configured

    def distribute(self, processes: Processes) -> Self:
        """A copy whose losses are still the whole batch's, though each process runs its own share of the rows."""
        shared = copy.copy(self)
        shared.processes = processes
        return shared

    def sample_data(self) -> list[Tensor]:
        """A few rows, which differ if the data or its split does."""
        return []

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        """Gives what a saved model needs of it. Only with `include_data` may that hold any of its data."""
        return {}

    @property
    def has_rows(self) -> bool:
        """Whether it can be scored. A problem that was saved without its data cannot, until it gets that back."""
        return True

    def with_data(self, spec: Any, data: "TableData | None", test_data: "TableData | None") -> "BaseProblem":
        """Gives a copy with the rows that it was saved without. Raises InputError unless the data is its own."""
        raise NotImplementedError

    def describe_saved_rows(self) -> str | None:
        """Says in words which of a user's data `to_files` holds with `include_data`, if any."""
        return None

    @property
    def objectives(self) -> int:
        return len(self.description.objectives)

    @property
    def rows(self) -> dict[str, int]:
        """The size of each split, if there is data."""
        return {}

    @property
    def has_test(self) -> bool:
        """If not, a model has no test figures."""
        return True

    @property
    def early_stopping_rows(self) -> int | None:
        """If given, only so many validation rows may steer a run, which leaves the others fit to certify a limit."""
        return None

    @property
    def too_few_labels_to_steer(self) -> bool:
        """If so, a run keeps its last state, since the best-looking one would be the luckiest."""
        return False

    @property
    def certifying_rows(self) -> int:
        return 0 if self.early_stopping_rows is None else self.rows["validation"] - self.early_stopping_rows

    def count_batches(self, batch_size: int | None) -> int | None:
        """None if the training data has no end."""
        return math.ceil(self.rows.get("train", 1) / (batch_size or 1))

    @property
    def rows_per_batch(self) -> int:
        """Where the spec has no batch size."""
        return math.ceil(self.rows.get("train", 1) / (self.count_batches(None) or 1))

    @property
    def notes(self) -> list[str]:
        """Warnings about the data. They are stored with the model, so they quote no cell."""
        return []

    @property
    def reading_warnings(self) -> list[str]:
        """Warnings about how the data's files were read. They may quote cells, so they are never stored."""
        return []

    @property
    def thresholds(self) -> dict[str, float]:
        """Of the objectives that decide by a cut-off, by name."""
        return {}

    @property
    def encoders(self) -> dict[str, UsedEncoder]:
        return {}

    @property
    def base_model(self) -> UsedModel | None:
        return None

    @property
    def prompts(self) -> list[str]:
        """A few held-out ones, where a model writes."""
        return []

    @property
    def ideal_is_zero(self) -> list[bool]:
        """Whether each objective's best value is known to be 0, as a gap's is."""
        return [False] * self.objectives

    def measure_loss_scales(self, family: Callable[[], "Conditioner"]) -> list[float]:
        """How large each objective is before training. `family` makes an untrained one, to measure it on."""
        return [1.0] * self.objectives

    @abstractmethod
    def build_network(self) -> nn.Module:
        """A new plain network."""

    def layers(self) -> list[Layer]:
        """Those of the plain network whose outputs may be changed."""
        with torch.random.fork_rng([]):
            network: Any = self.build_network()
        return network.layers()

    def steered_weights(self) -> list[str]:
        """Those of the plain network that may differ between solutions, by name."""
        with torch.random.fork_rng([]):
            return steerable(self.build_network())

    def tunable(self) -> dict[str, Any]:
        """The matrices of pretrained models that the problem holds. Only where they are tuned."""
        raise NotImplementedError

    @abstractmethod
    def compute_reference_point(self) -> list[float] | None:
        """For hypervolume, when the spec gives none. With None, it grows to stay beyond every solution seen."""

    @abstractmethod
    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Any]:
        """Training batches without end, from step `start` of the order that `seed` fixes."""

    @abstractmethod
    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        """Differentiable, shape (vectors, objectives), in the units of the reported objectives."""

    def plain_loss(self, network: nn.Module, batch: Any) -> Tensor:
        """What a plain network learns by. Only where that needs no vector."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Computed on the vectors' device, over a fixed sample of `rows` rows or else the whole split."""

    def compute_metrics(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """The same, with any metrics that only a trained model needs."""
        return self.evaluate(network, vectors, split, rows)

    def challengers(self, split: Split) -> dict[str, Scores]:
        """By name, how the usual models for such a problem do, having learned from the same rows."""
        return {}

    def evaluate_on_training_rows(self, network: "Conditioner", vectors: Tensor, rows: int) -> Scores:
        """On a fixed sample of the training rows. Only where there are `early_stopping_rows`."""
        raise NotImplementedError

    def tallies(self, network: "Conditioner", vectors: Tensor, rows: slice) -> dict[str, "Tally"]:
        """The counts behind each measure that has a bound, by its key, on some of the validation rows."""
        return {}

    def cautions(self, network: "Conditioner", vector: Tensor, curve: Sequence[Point], split: Split) -> list[str]:
        """How a solution's figures on a split flatter it, if they do. `curve` has the other solutions."""
        return []

    @abstractmethod
    def predict_at(self, network: "Conditioner", vector: Tensor, inputs: Any) -> Any:
        """Raises InputError if the caller's `inputs` are unfit."""


def problem_class(spec: ProblemSpec) -> type[BaseProblem]:
    return pkgutil.resolve_name(spec.implementation)
