"""What the specs of a table's objectives share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from pydantic import Field

from gmooar.schema.base import Name, Spec
from gmooar.schema.description import ObjectiveDescription

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.tabular.preprocessing.targets import TargetColumns

FEW_ROWS = 30
"""Below this many rows, a rate is uncertain by more than 15 points either way."""
POOLED = "(rare)"
"""The one class or group that stands for all those with too few training rows to be named."""


class ObjectiveSpec(Spec):
    """An objective as JSON. `implementation` names its `TableObjective`, which is imported only to train or predict."""

    implementation: ClassVar[str]
    compares_rates: ClassVar[bool] = False
    """Whether it is a gap between groups' rates of one decision."""
    name: Name
    """The objective's name, which a preference or a goal refers to."""
    type: str

    @abstractmethod
    def describe(self, suffix: str) -> ObjectiveDescription:
        """Describe the objective and its metrics. `suffix` ends each label, to tell it from similar objectives'."""

    @abstractmethod
    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        """Find the objective's targets in a table's `columns`.

        Returns:
            The spec with names as the table spells them, and each row's class, number or group.

        Raises:
            InputError: If the table does not fit the objective.
        """

    def resolve_among(self, objectives: Mapping[str, "ObjectiveSpec"]) -> "ObjectiveSpec":
        """Return the spec with its references to the problem's other `objectives`, which are by name, resolved.

        Raises a validation error if it does not fit them.
        """
        return self

    def explain_missing_rows(self, targets: "pd.DataFrame", objectives: Mapping[str, "ObjectiveSpec"]) -> str | None:
        """Say why the objective cannot be measured on some rows, or return None if it can.

        Args:
            targets: The rows' targets, with a column for each objective.
            objectives: The problem's objectives, by name.
        """
        return None

    def find_warnings(self, validation: "pd.DataFrame") -> list[str]:
        """Return warnings about what would train but mislead, given each objective's `validation` targets."""
        return []

    @property
    def column_of_classes(self) -> str | None:
        """The column that the objective predicts if it is a classification, and else None."""
        return None

    @property
    def is_linear_gap(self) -> bool:
        """Whether it is a gap between groups' rates or mean predictions, which multipliers can close."""
        return False

    @property
    def grouping(self) -> dict[str, list[float] | None]:
        """The columns whose values make its groups, each with its cuts if it has any."""
        return {}

    @property
    def named_values(self) -> list[tuple[str, str | None]]:
        """Each field that names a class or a group, with that name."""
        return []

    @property
    def reserved_columns(self) -> list[str]:
        """The columns that the objective uses, which therefore cannot be inputs."""
        return list(self.grouping)

    def select_compared_rows(
        self, targets: "pd.DataFrame", objectives: Mapping[str, "ObjectiveSpec"]
    ) -> "tuple[pd.DataFrame, str]":
        """Select the rows that the objective's groups are compared on.

        Args:
            targets: Some rows' targets, with a column for each objective.
            objectives: The problem's objectives, by name.

        Returns:
            Those rows of `targets`, and what a message should call them.
        """
        return targets, "rows"


class Trace(NamedTuple):
    """One row's predictions at several preferences, to draw as a line.

    Attributes:
        values: One number for each preference.
        measure: What the numbers are.
        is_share: Whether they lie between 0 and 1.
    """

    values: list[float]
    measure: str
    is_share: bool = False


class TaskSpec(ObjectiveSpec):
    """An objective that predicts a column."""

    column: Name
    """The column to predict."""
    score_column: Name | None = Field(
        None, description="An existing model's score, to decide by in place of a new model. Higher is more favourable."
    )

    def _find_score_column(self, columns: "TargetColumns") -> str | None:
        """Return `score_column` as the table spells it. It must hold numbers that rank the rows."""
        if self.score_column is None:
            return None
        column = columns.find(self.score_column, "score_column")
        if column.kind != "number":
            raise columns.build_error("score_column", f"it needs numbers, but {column.name!r} is of kind {column.kind}")
        if column.distinct < 2:
            raise columns.build_error("score_column", f"{column.name!r} is the same in every row, so it ranks nobody")
        if not columns.fits_float32(column.name):
            cause = f"the scores in {column.name!r} are too large, or too close for their size, to keep their order"
            raise columns.build_error("score_column", f"{cause} in float32: shift or scale them")
        return column.name

    @property
    def reserved_columns(self) -> list[str]:
        """The predicted column."""
        return [self.column]

    @property
    def cut_off(self) -> float | None:
        """The decision threshold that the task is trained with, if it has one."""
        return None

    def trace(self, predictions: Sequence[Mapping[str, Any]]) -> Trace:
        """Turn one row's `predictions` into a line. The chosen preference's comes first, and then a path's."""
        return Trace([prediction["value"] for prediction in predictions], self.name)
