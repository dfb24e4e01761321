"""What only some kinds of problem can do.

Each protocol is optional. A problem lists those that it implements among its bases, and the core asks with
`isinstance`, or through the functions here, which give the answer for a problem that does not implement it.
"""

import copy
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from gmooar.core.layers import Layer
from gmooar.core.problem import BaseProblem, Scores
from gmooar.core.weights import find_target_weights
from gmooar.runtime.devices import CPU
from gmooar.runtime.downloads import ProgressCallback
from gmooar.runtime.processes import Processes

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.io.table_data import TableData


@runtime_checkable
class PreprocessesData(Protocol):
    """A source that was read from a user's files, and whose preprocessing may take long."""

    @property
    @abstractmethod
    def reading_warnings(self) -> list[str]:
        """Warnings about how the files were read. They may quote cells, so they are never stored."""

    @abstractmethod
    def with_device(self, device: str, report: ProgressCallback) -> Self:
        """Return a copy that preprocesses on `device`, as a run's spec names it, and tells `report` its progress."""


@runtime_checkable
class Distributable(Protocol):
    """A problem whose batches several processes can share.

    Attributes:
        updates_buffers: Whether a forward pass may write to the network's buffers, as batch norm does.
    """

    updates_buffers: ClassVar[bool] = False
    processes: Processes

    @abstractmethod
    def sample_data(self) -> list[Tensor]:
        """Return a few rows, by which the processes check that they hold the same data and the same split."""

    def distribute(self, processes: Processes) -> Self:
        """Return a copy in which each of `processes` runs its share of the rows, and gets the whole batch's losses."""
        distributed = copy.copy(self)
        distributed.processes = processes
        return distributed


@runtime_checkable
class ChoosesDevice(Protocol):
    """A problem that helps to choose its device. Any other trains on CUDA if available, and is queried on the CPU."""

    @property
    def scoring_device(self) -> torch.device:
        """Where a trained model is scored: the CPU, unless the problem's own code cannot run there."""
        return CPU

    @abstractmethod
    def runs_well_on(self, gpu: torch.device) -> bool:
        """Return whether `device: auto` should choose `gpu` over the CPU."""


@runtime_checkable
class HasOwnLoaders(Protocol):
    """A problem whose batches come ready-made, so that a run's spec sets neither their size nor the splits."""

    @property
    @abstractmethod
    def has_test(self) -> bool:
        """Whether there is a test split."""

    @abstractmethod
    def count_rows_per_batch(self) -> int:
        """Return the typical number of rows in a training batch."""


@runtime_checkable
class ChoosesTargetModules(Protocol):
    """A problem that chooses which parts of its base model a conditioner may change."""

    @abstractmethod
    def list_layers(self) -> list[Layer]:
        """Return the layers whose outputs may be modulated."""

    @abstractmethod
    def list_target_weights(self) -> list[str]:
        """Return the names of the weights that may differ between solutions."""


@runtime_checkable
class TunesPretrainedModels(Protocol):
    """A problem that holds pretrained models outside its base model, and whose conditioner updates their matrices."""

    @abstractmethod
    def describe_tunable_weights(self) -> dict[str, Any]:
        """Return the `tunable` field of the conditioner's config, which has the matrices' names and shapes."""


@runtime_checkable
class ReservesValidationRows(Protocol):
    """A problem that reserves some validation rows for confidence bounds. No choice in training may use them."""

    @property
    @abstractmethod
    def early_stopping_rows(self) -> int | None:
        """How many of the first validation rows may choose the best state, or None if no row is reserved."""

    @abstractmethod
    def has_too_few_labels(self) -> bool:
        """Return whether the early-stopping rows hold so few labels that the best score on them would be luck."""

    @abstractmethod
    def evaluate_on_training_rows(self, network: "Conditioner", vectors: Tensor, rows: int) -> Scores:
        """Score the solutions of `network` at `vectors` on a fixed sample of `rows` training rows."""


@runtime_checkable
class DependsOnWeights(Protocol):
    """A problem whose held-out inputs depend on the trained weights, as a fine-tuned encoder's embeddings do."""

    @abstractmethod
    def finalize(self, network: "Conditioner") -> BaseProblem:
        """Return the problem as a model keeps it, now that `network` no longer changes."""


@runtime_checkable
class SavesData(Protocol):
    """A problem on a user's data, whose model can be saved with or without its held-out rows."""

    @property
    @abstractmethod
    def has_rows(self) -> bool:
        """Whether it holds those rows, and so can be scored."""

    @abstractmethod
    def describe_saved_rows(self) -> str:
        """Describe which of the user's data `to_files` includes with `include_data`."""

    @abstractmethod
    def with_data(self, spec: Any, data: "TableData | None", test_data: "TableData | None") -> BaseProblem:
        """Return a copy with the rows that it was saved without.

        Args:
            spec: The problem's spec.
            data: What it was trained on, or None if the spec can find that itself.
            test_data: Its test file, if it had one.

        Raises:
            InputError: If the data is not the problem's own.
        """


def get_early_stopping_rows(problem: BaseProblem) -> int | None:
    """Return how many of `problem`'s validation rows may choose the best state, or None if all may."""
    return problem.early_stopping_rows if isinstance(problem, ReservesValidationRows) else None


def get_scoring_device(problem: BaseProblem) -> torch.device:
    """Return the device on which a trained model of `problem` is scored."""
    return problem.scoring_device if isinstance(problem, ChoosesDevice) else CPU


def finalize_problem(problem: BaseProblem, network: "Conditioner") -> BaseProblem:
    """Return `problem` in the form that a model with the trained `network` keeps."""
    return problem.finalize(network) if isinstance(problem, DependsOnWeights) else problem


def list_layers(problem: BaseProblem) -> list[Layer]:
    """Return the layers of `problem`'s base model that may be modulated. By default, its `layers` method lists them."""
    if isinstance(problem, ChoosesTargetModules):
        return problem.list_layers()
    with torch.random.fork_rng([]):
        base_model: Any = problem.build_network()
    return base_model.layers()


def list_target_weights(problem: BaseProblem) -> list[str]:
    """Return the names of the weights of `problem`'s base model that may differ between solutions."""
    if isinstance(problem, ChoosesTargetModules):
        return problem.list_target_weights()
    with torch.random.fork_rng([]):
        return find_target_weights(problem.build_network())
