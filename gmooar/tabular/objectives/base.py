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
from gmooar.tabular.analysis.bounds import RateCounts
from gmooar.tabular.objective_specs.base import ObjectiveSpec
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.results.evidence import CutOff, Estimate, Group, RegressionGroup

if TYPE_CHECKING:
    from onnx import ValueInfoProto

    from gmooar.tabular.export.onnx_graph import Graph
    from gmooar.tabular.postprocessing.rules import Rule

NEARLY_CONSTANT = 0.15
"""Predictions count as constant if they vary by at most this share of how much the labels do."""


class Fitting(NamedTuple):
    """What an objective is fitted on.

    Attributes:
        targets: The training rows' targets, with a column for each objective. A task's may have blanks.
        tasks: The tasks fitted so far, by name. Tasks are fitted before other objectives.
        settings: The recipe's settings for the objective's type.
        weights: The training rows' sample weights, with a mean of 1.
    """

    targets: pd.DataFrame
    tasks: Mapping[str, "Task"]
    settings: Mapping[str, Any]
    weights: pd.Series

    def mean(self, cells: pd.Series) -> float:
        """Return the weighted mean of `cells`, one for each training row, without the blanks."""
        return float(np.average(cells.dropna(), weights=self.weights[cells.notna()]))

    @property
    def next_output(self) -> int:
        """The index of the first network output that no task has taken yet."""
        return sum(len(task.constant_outputs) for task in self.tasks.values())


class Findings(NamedTuple):
    """One objective's part of the evidence about a solution.

    Attributes:
        estimates: Its metrics with their 95% intervals, by name.
        groups: Each group's rates, if it compares a classification between groups.
        warnings: What a reader of these figures should know.
        cut_offs: Its gap at other selection rates.
        regression_groups: Each group's figures, if it compares a regression between groups.
    """

    estimates: dict[str, Estimate]
    groups: list[Group] | None = None
    warnings: tuple[str, ...] = ()
    cut_offs: list[CutOff] | None = None
    regression_groups: list[RegressionGroup] | None = None


class TreeTarget(NamedTuple):
    """What one forest of boosted trees learns.

    Attributes:
        labels: A number for each row.
        loss: "log_loss", "squared_error" or "poisson".
        direction: 1 if a higher result is favourable, -1 if it is not, and 0 if it must ignore the monotone columns.
    """

    labels: Tensor
    loss: str
    direction: int


class TableObjective(BaseModel, ABC):
    """An objective that is fitted to a table. Its fields are what it learned, and are stored with the model.

    In its methods, `outputs` is all the network's outputs, shape (vectors, rows, outputs), and `target` is this
    objective's target for the same rows.

    Attributes:
        ideal_is_zero: Whether its best value is known to be 0.
        type: The name by which its class is found when a model is loaded.
        name: The name that its spec gives it.
    """

    ideal_is_zero: ClassVar[bool] = False
    type: str
    name: str

    @classmethod
    @abstractmethod
    def fit(cls, spec: Any, fitting: Fitting) -> Self:
        """Build the objective of a `spec` from the training rows in `fitting`."""

    @abstractmethod
    def target(self, targets: pd.DataFrame) -> Tensor:
        """Encode `targets`, which has a column for each objective, as one float32 a row. NaN means no target."""

    @abstractmethod
    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the differentiable loss of `outputs` against `target`, shape (vectors,)."""

    @abstractmethod
    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the metrics that every snapshot reports, each of shape (vectors,).

        They are those that the spec describes, under their keys without the objective's name.
        """

    def compute_slow_metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the metrics that only a trained model reports, in the same form as `metrics`."""
        return {}

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """Return a copy in which every task that this objective holds has its new threshold from `thresholds`."""
        parts = {name: part.with_thresholds(thresholds) for name, part in self if isinstance(part, TableObjective)}
        return self.model_copy(update=parts)

    def list_known_labels(self, labels: pd.Series) -> list[str] | None:
        """Return those of a later file's `labels` that the model knows, or None if it has a place for any label."""
        return None

    def adapt_to(self, targets: pd.DataFrame) -> Self:
        """Return the objective as it measures later `targets`, which may hold groups that training did not see."""
        return self

    @abstractmethod
    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """Collect the intervals, rates by group and warnings for one solution.

        Args:
            outputs: Its outputs, shape (1, rows, outputs).
            target: The objective's target for those rows.
            figures: Those of the objective's metrics that are not NaN, by name.
            rows: What messages call the rows, such as "test".
        """

    def value(self, outputs: Tensor, target: Target, metrics: Mapping[str, Tensor]) -> Tensor:
        """Return the objective's reported value, shape (vectors,), given its `metrics`. By default it is the loss."""
        return self.loss(outputs, target)

    def count_rates(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, RateCounts]:
        """Return the counts behind each metric that can have a confidence bound, under its full key.

        Args:
            outputs: The outputs on some rows, shape (vectors, rows, outputs).
            target: The target for those rows.
            whole: The target for the whole split that they come from.
        """
        return {}

    def find_warnings(self, outputs: Tensor, target: Target, split: Split) -> list[str]:
        """Return warnings if a solution looks better on this objective than it is.

        Args:
            outputs: Shape (2, rows, outputs): the solution's, and those of the best at a task of `met_by_constant`.
            target: The target for those rows.
            split: The split that they make up.
        """
        return []

    @property
    def loss_scale(self) -> float:
        """The size of the loss before anything is learned."""
        return 1.0

    def compute_reference(self, constant_loss: float) -> float:
        """Return its coordinate of the reference point: a tenth beyond the best constant model's `constant_loss`."""
        return float(f"{1.1 * max(constant_loss, self.loss_scale):.3g}")

    @property
    def met_by_constant(self) -> list[str]:
        """The names of the tasks that would satisfy this objective by giving every row the same answer."""
        return []


class Task(TableObjective):
    """An objective with network outputs of its own, which predict a column.

    Attributes:
        decides: Whether its predictions are discrete, so that two models either agree on a row or do not.
        has_challengers: Whether a standard classifier or regressor, fitted to its target, can stand in for it.
        start: The index of its first output.
        scorer_start: Where the scorer's own outputs start, if a decision layer adjusts them.
        held_shares: If a classification's volume is held, the share of rows that gets the good outcome or, with over
            two classes, the share that gets each class.
        share_slack: How far a two-class task's share may lie from `held_shares`, either way. With any, the volume is
            only bounded: it is free at the accurate end, and no gap can close by giving nearly all the same answer.
        may_hold_shares: Whether nothing sets its threshold, so that its plain decision settles what is held.
    """

    decides: ClassVar[bool] = False
    has_challengers: ClassVar[bool] = False
    start: int
    scorer_start: int | None = None
    held_shares: list[float] | None = None
    share_slack: float = 0
    may_hold_shares: bool = False

    @property
    @abstractmethod
    def constant_outputs(self) -> list[float]:
        """The outputs of the best model that ignores its inputs."""

    @property
    def favourable_direction(self) -> list[float]:
        """The change in its outputs that makes the outcome more favourable. With zeros, monotone columns do nothing."""
        return [0.0] * len(self.constant_outputs)

    def compute_row_losses(self, outputs: Tensor, target: Target) -> Tensor | None:
        """Return each row's loss for a scorer, of a size near 1, or None if the loss is no mean over rows."""
        return None

    def list_tree_targets(self, target: Target) -> list[TreeTarget]:
        """List what a scorer's trees learn from a `target`: one thing, one for each class, or nothing for no trees."""
        return []

    def to_output(self, standardised: Tensor) -> Tensor:
        """Return the output that stands for a challenger's prediction of the target, which is `standardised`."""
        return standardised

    def build_rule(self, monotone: bool, threshold: float | None) -> "Rule":
        """Build the rule of its decision layer. Only a task that a fairness objective can judge has this.

        Args:
            monotone: Whether a higher prediction must never lead to a worse decision.
            threshold: The threshold that a classification's spec sets.
        """
        raise NotImplementedError

    def plan_volume(self, spec: Any, has_gap: bool) -> Self:
        """Return a copy that holds its labels' shares, or may do so, if its `spec` and whether it `has_gap` say so."""
        return self

    def choose_volume(self, accurate: Tensor, target: Target, has_gap: bool) -> Self:
        """Return the task with what it holds, if its spec leaves that open.

        Args:
            accurate: The outputs of the most accurate model on training rows, shape (rows, outputs).
            target: The task's target for those rows.
            has_gap: Whether a fairness objective judges the task.
        """
        return self

    @abstractmethod
    def is_constant(self, outputs: Tensor, target: Target) -> Tensor:
        """Return whether each solution gives nearly every row the same answer, shape (vectors,)."""

    @abstractmethod
    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        """Turn one solution's `outputs`, shape (rows, outputs), into a prediction for each row."""

    def decode_details(self, outputs: Tensor) -> list[dict[str, Any]]:
        """Return what a sweep adds to each of the predictions that `decode` gives for these `outputs`."""
        return [{} for _ in outputs]

    @abstractmethod
    def export(self, graph: "Graph", outputs: str) -> list[int]:
        """Add the ONNX nodes that compute an output with the task's name.

        Args:
            graph: The graph to add to.
            outputs: The name of the network's outputs in it.

        Returns:
            The shape of one row of the new output.
        """

    def compute_exported(self, outputs: Tensor) -> Tensor:
        """Compute what the nodes of `export` do, from one solution's `outputs`. By default it is the first score."""
        return self.scores(outputs[None])[0, :, 0]

    def export_details(self, graph: "Graph", outputs: str) -> list["ValueInfoProto"]:
        """Add any further outputs to a `graph`, from the network's `outputs`, and return their declarations."""
        return []

    @abstractmethod
    def scores(self, outputs: Tensor) -> Tensor:
        """Turn `outputs` into the scores that reasons explain, in readable units, shape (vectors, rows, scores)."""

    @property
    def score_names(self) -> list[str]:
        """The label of each score. A row's reasons explain the highest of its scores."""
        return [self.name]

    @property
    def cut_off(self) -> float | None:
        """The probability above which the task gives the favourable outcome, if it decides in that way."""
        return None

    def decisions(self, outputs: Tensor) -> Tensor:
        """Turn `outputs` into each row's class index, shape (vectors, rows). Only a task that `decides` has this."""
        raise NotImplementedError

    def mark_declined(self, outputs: Tensor) -> Tensor:
        """Mark the rows whose `outputs` do not give them the favourable outcome, shape (vectors, rows)."""
        return outputs.new_zeros(outputs.shape[:-1]).bool()

    @property
    def metadata(self) -> dict[str, Any]:
        """What a user of the export needs to read its output."""
        return {}

    def make_file_columns(self, outputs: Tensor, mark: str) -> dict[str, object]:
        """Return the columns that the task adds to a scored file, by name.

        Args:
            outputs: One solution's outputs, shape (rows, outputs).
            mark: The decimal mark for labels that are numbers.
        """
        return {f"predicted {self.name}": [prediction["value"] for prediction in self.decode(outputs)]}


def import_objective_class(spec: type[ObjectiveSpec]) -> type[TableObjective]:
    """Import the class that an objective's `spec` names as its implementation."""
    return pkgutil.resolve_name(spec.implementation)
