"""What the specs of a table's objectives share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from gmooar.schema.base import Name, Spec
from gmooar.schema.description import ObjectiveDescription

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.tabular.preprocessing.targets import TargetColumns

FEW_ROWS = 30
"""Below this many rows, a rate is uncertain by more than 15 points either way."""
OTHER = "(other)"
"""The one class or group that stands for all those with too few training rows to be named."""


class ObjectiveSpec(Spec):
    """An objective as JSON. `implementation` names its `TableObjective`, which is imported only to train or predict."""

    implementation: ClassVar[str]
    compares_rates: ClassVar[bool] = False
    """Whether it is a gap between groups' rates of one decision, which multipliers can close."""
    name: Name
    type: str

    @abstractmethod
    def describe(self, suffix: str) -> ObjectiveDescription:
        """`suffix` ends each label, to tell it from those of similar objectives."""

    @abstractmethod
    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        """The spec, spelt as the table spells things, and each row's class, number or group. Raises InputError."""

    def among(self, objectives: Mapping[str, "ObjectiveSpec"]) -> "ObjectiveSpec":
        """What it is beside the problem's objectives, by name. Raises a validation error if it does not fit them."""
        return self

    def lacking(self, targets: "pd.DataFrame", objectives: Mapping[str, "ObjectiveSpec"]) -> str | None:
        """What these rows lack for it to be measured on them, if anything."""
        return None

    def advice(self, validation: "pd.DataFrame") -> list[str]:
        """What would train, but mislead, given each objective's targets in the validation split."""
        return []

    @property
    def column_of_classes(self) -> str | None:
        """If it is a classification."""
        return None

    @property
    def grouping(self) -> dict[str, list[float] | None]:
        """The columns whose values make its groups, each with its cuts if it has any."""
        return {}

    @property
    def named_values(self) -> dict[str, str | None]:
        """The classes or groups that its fields name, by field."""
        return {}

    @property
    def reserved(self) -> list[str]:
        """The columns that it keeps from being inputs."""
        return list(self.grouping)

    def counted(self, targets: "pd.DataFrame", objectives: Mapping[str, "ObjectiveSpec"]) -> "tuple[pd.DataFrame, str]":
        """The rows that its groups are compared on, and what to call them."""
        return targets, "rows"


class Trace(NamedTuple):
    """One row's predictions as a line."""

    values: list[float]
    measure: str
    threshold: float | None = None
    """If it has one, the values are probabilities."""


class TaskSpec(ObjectiveSpec):
    """An objective that predicts a column."""

    column: Name

    @property
    def reserved(self) -> list[str]:
        return [self.column]

    @property
    def cut_off(self) -> float | None:
        return None

    def trace(self, predictions: Sequence[Mapping[str, Any]]) -> Trace:
        """`predictions` starts with that of the chosen preference, and goes on with those of a path."""
        return Trace([prediction["value"] for prediction in predictions], self.name)
