"""What a table needs of an objective. Outputs have shape (vectors, rows, outputs)."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel
from torch import Tensor

from gmooar.schema.results import Split
from gmooar.tabular.analysis.bounds import Tally
from gmooar.tabular.objective_specs.base import ObjectiveSpec
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.results.evidence import CutOff, Estimate, Group, RegressionGroup

if TYPE_CHECKING:
    from gmooar.tabular.export.onnx_graph import Graph

NEARLY_CONSTANT = 0.15  # of how much the labels vary


class Fitting(NamedTuple):
    """What an objective is fitted on."""

    targets: pd.DataFrame
    """Of the training rows, with a column for each objective. A task's may have blanks."""
    tasks: Mapping[str, "Task"]
    """Those fitted so far, by name. Tasks are fitted first."""
    settings: Mapping[str, Any]
    """What the recipe has for its type."""
    weights: pd.Series
    """Of the same rows, with a mean of 1."""

    def mean(self, cells: pd.Series) -> float:
        return float(np.average(cells.dropna(), weights=self.weights[cells.notna()]))

    @property
    def next_output(self) -> int:
        return sum(len(task.constant_outputs) for task in self.tasks.values())


class Findings(NamedTuple):
    """An objective's part of the evidence."""

    estimates: dict[str, Estimate]
    """By metric."""
    groups: list[Group] | None = None
    warnings: tuple[str, ...] = ()
    cut_offs: list[CutOff] | None = None
    regression_groups: list[RegressionGroup] | None = None


class TableObjective(BaseModel, ABC):
    """Its fields are what it learned from the training rows, and are stored with the model."""

    ideal_is_zero: ClassVar[bool] = False
    type: str
    name: str

    @classmethod
    @abstractmethod
    def fit(cls, spec: Any, fitting: Fitting) -> Self: ...

    @abstractmethod
    def target(self, targets: pd.DataFrame) -> Tensor:
        """One float32 a row, or NaN if it has none, from a frame with a column for each objective."""

    @abstractmethod
    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Differentiable, shape (vectors,)."""

    @abstractmethod
    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Those that its spec describes, by what follows its name in their keys. Each snapshot computes them."""

    def further_metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Those that only a trained model needs."""
        return {}

    def cut_at(self, thresholds: Mapping[str, float]) -> Self:
        """With these tasks' cut-offs moved, wherever it holds one of them."""
        parts = {name: part.cut_at(thresholds) for name, part in self if isinstance(part, TableObjective)}
        return self.model_copy(update=parts)

    def over(self, targets: pd.DataFrame) -> Self:
        """As it measures later rows, which may have groups that training had not."""
        return self

    @abstractmethod
    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """For one vector. `figures` are those of its metrics that have a value, and `rows` is such as "test"."""

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        """What is reported as the objective."""
        return self.loss(outputs, target)

    def tallies(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, Tally]:
        """The counts behind its measures that can have a bound, by their whole keys. The rows are some of `whole`."""
        return {}

    def cautions(self, outputs: Tensor, target: Target, split: Split) -> list[str]:
        """For two vectors: a chosen one, and the best at a task of `met_by_constant`."""
        return []

    @property
    def loss_scale(self) -> float:
        """How large its values are when nothing has been learned."""
        return 1.0

    def reference(self, constant_loss: float) -> float:
        """Its coordinate of the reference point: a tenth beyond the model that ignores its inputs."""
        return float(f"{1.1 * max(constant_loss, self.loss_scale):.3g}")

    @property
    def met_by_constant(self) -> list[str]:
        """The tasks that would satisfy it by giving everyone the same answer."""
        return []


class Task(TableObjective):
    """An objective with outputs of its own, which predict a column."""

    decides: ClassVar[bool] = False
    """Whether its answers are decisions, so that two models agree on a row or do not."""
    has_challengers: ClassVar[bool] = False
    """Whether a usual classifier or regressor, fitted to its target, does its job."""
    start: int
    """Its first output."""

    @property
    @abstractmethod
    def constant_outputs(self) -> list[float]:
        """The outputs of the best model that ignores its inputs."""

    @abstractmethod
    def is_constant(self, outputs: Tensor, target: Target) -> Tensor:
        """Whether each vector gives nearly every row the same answer."""

    @abstractmethod
    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        """One vector's outputs, shape (rows, outputs), as a prediction a row."""

    @abstractmethod
    def export(self, graph: "Graph", outputs: str) -> list[int]:
        """Adds the nodes that make an output with its name, and returns the shape of one row of that."""

    @abstractmethod
    def scores(self, outputs: Tensor) -> Tensor:
        """What reasons explain, in the units that people read: shape (vectors, rows, scores)."""

    @property
    def score_names(self) -> list[str]:
        """A row's reasons are for the highest of its scores."""
        return [self.name]

    @property
    def cut_off(self) -> float | None:
        """The probability above which it gives the good outcome, if it decides in that way."""
        return None

    def decisions(self, outputs: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def metadata(self) -> dict[str, Any]:
        """What a user of the export needs to read its output."""
        return {}

    def columns(self, outputs: Tensor, mark: str) -> dict[str, object]:
        """What it adds to a scored file. `mark` is the decimal mark for labels."""
        return {f"predicted {self.name}": [prediction["value"] for prediction in self.decode(outputs)]}


def objective_class(spec: type[ObjectiveSpec]) -> type[TableObjective]:
    return pkgutil.resolve_name(spec.implementation)
