"""What every kind of problem gives to training: batches, a base model, losses, scores and predictions.

What only some kinds can do is in `gmooar.core.capabilities`.
"""

import copy
import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

from gmooar.runtime.processes import SINGLE_PROCESS, Processes
from gmooar.schema.base import ProblemSpec, Spec
from gmooar.schema.description import Description
from gmooar.schema.results import Front, IntervalBasis, Point, Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.io.table import Table


class Scores(NamedTuple):
    """The scores of some solutions on some rows. Solutions lie along the first axis.

    Attributes:
        objectives: The objectives' values, shape (solutions, objectives). Lower is better.
        metrics: Further measures by `<objective name>.<metric>`, each of shape (solutions,).
        constant: Whether a solution gives nearly every row the same answer, shape (solutions,).
        intervals: The 95% intervals of the measures that have one, by their keys, each of shape (solutions, 2).
            `gmooar.core.intervals` computes them.
        interval_bases: How each of those intervals was computed, by its key.
    """

    objectives: Tensor
    metrics: dict[str, Tensor]
    constant: Tensor
    intervals: Mapping[str, Tensor] = {}
    interval_bases: Mapping[str, IntervalBasis] = {}


class Source(Protocol):
    """A problem's data before a recipe is chosen. A problem that needs no preprocessing is its own source."""

    @property
    def rows(self) -> dict[str, int]:
        """The number of rows in each split, on which the defaults depend."""

    def configure(self, settings: Mapping[str, Any]) -> "BaseProblem":
        """Build the problem under `settings`, which is the `problem` part of a recipe."""


class BaseProblem(ABC):
    """The interface between one kind of problem and everything that trains or queries it.

    In its methods, `network` is the conditioned network, and `vectors` has one preference or reference vector in each
    row, shape (vectors, objectives).

    Attributes:
        Settings: The schema of the recipe's `problem` part.
        settings: That part, once the problem is configured.
        description: The names of the objectives and their metrics.
        processes: The processes that share its batches.
    """

    Settings: ClassVar[type[Spec]] = Spec
    settings: Any
    description: Description
    processes: Processes = SINGLE_PROCESS

    @property
    def objectives(self) -> int:
        """The number of objectives."""
        return len(self.description.objectives)

    @property
    def ideal_is_zero(self) -> list[bool]:
        """Whether each objective's best value is known to be 0, as a fairness gap's is."""
        return [False] * self.objectives

    @property
    def rows(self) -> dict[str, int]:
        """The number of rows in each split. It is empty for a problem without data."""
        return {}

    @property
    def notes(self) -> list[str]:
        """Warnings about the data. They are stored with the model, so they must quote none of it."""
        return []

    @classmethod
    @abstractmethod
    def from_spec(cls, spec: Any, table: "Table | None") -> Source:
        """Load all that training needs, from the problem's `spec` and the `table` that the spec names, if any."""

    @classmethod
    def from_files(cls, spec: Any, files: Mapping[str, bytes]) -> Source:
        """Load what a trained model needs, from the problem's `spec` and the `files` that `to_files` returned."""
        return cls.from_spec(spec, None)

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        """Return the files, by name, that a saved model needs. They may hold data only with `include_data`."""
        return {}

    def configure(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy under `settings`, a recipe's `problem` part, so that one problem can be fitted many times."""
        configured = copy.copy(self)
        configured.settings = self.Settings.model_validate(settings)
        return configured

    @abstractmethod
    def build_network(self) -> nn.Module:
        """Build a new, untrained base model, which knows nothing of preferences."""

    def measure_loss_scales(self, build_conditioned: Callable[[], "Conditioner"]) -> list[float]:
        """Return each objective's size before training. `build_conditioned` makes a network to measure it on."""
        return [1.0] * self.objectives

    def compute_reference_point(self) -> list[float] | None:
        """Return the default reference point for hypervolume, or None for one that grows past every solution seen."""
        return None

    def count_batches(self, batch_size: int | None) -> int | None:
        """Return the number of training batches of `batch_size` in one epoch, or None if the data has no end."""
        return math.ceil(self.rows.get("train", 1) / (batch_size or 1))

    @abstractmethod
    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Any]:
        """Yield training batches without end.

        Args:
            batch_size: The rows in a batch, or None if the problem decides.
            seed: Fixes the order of the batches.
            device: Where the batches must lie.
            start: How many batches of that order to skip, so that a resumed run sees what an unbroken one does.
        """

    @abstractmethod
    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        """Compute each vector's differentiable losses on a training batch.

        Args:
            network: The conditioned network.
            vectors: Reference vectors, shape (vectors, objectives).
            batch: One of the batches that `iterate_batches` yields.

        Returns:
            The losses, shape (vectors, objectives), in the units of the reported objectives.
        """

    @abstractmethod
    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score solutions on the vectors' device, as training does for every snapshot.

        Args:
            network: The conditioned network.
            vectors: One preference for each solution.
            split: The held-out rows to score on.
            rows: The size of a fixed sample of the split, or None for all of it.
        """

    def compute_metrics(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score solutions as `evaluate` does, and add the metrics that are too slow to compute during training."""
        return self.evaluate(network, vectors, split, rows)

    @abstractmethod
    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> Any:
        """Return one solution's predictions for a caller's inputs.

        Args:
            network: The conditioned network.
            vector: The solution's preference, shape (objectives,).
            inputs: What the caller gave to `Model.predict`.

        Raises:
            InputError: If the inputs are not what this problem takes.
        """

    def describe_unlearned_tasks(self, points: Sequence[Point]) -> list[str]:
        """Return a note for each task that none of the validation `points` has learned, though none is constant."""
        return []

    def get_summary_fields(self, fronts: Sequence[Front] = ()) -> dict[str, Any]:
        """Return the fields of a model's `Summary` that only this kind of problem fills, by name.

        Args:
            fronts: The validation front, and then the test front if there is one. Without them, fields that are
                measured against the fronts are left out.
        """
        return {}


def import_problem_class(spec: ProblemSpec) -> type[BaseProblem]:
    """Import the class that a problem's `spec` names as its implementation."""
    return pkgutil.resolve_name(spec.implementation)
