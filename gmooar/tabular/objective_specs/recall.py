"""The specs of objectives that weigh a classification's classes against one another."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, PrivateAttr

from gmooar.formatting import format_list
from gmooar.schema.base import Name, invalid
from gmooar.schema.description import Metric, ObjectiveDescription
from gmooar.tabular.objective_specs.base import FEW_ROWS, ObjectiveSpec
from gmooar.tabular.objective_specs.classification import Label

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.tabular.preprocessing.targets import TargetColumns


class _OfClasses(ObjectiveSpec):
    of: Name = Field(description="The name of the classification.")
    _column: str = PrivateAttr("")

    def resolve_among(self, objectives: Mapping[str, ObjectiveSpec]) -> Self:
        """Check that `of` names a classification, and take its column."""
        column = objectives[self.of].column_of_classes if self.of in objectives else None
        if not column:
            raise invalid(f"{self.name!r} is `of` {self.of!r}, which is not a classification")
        return self._with_column(column)

    def _with_column(self, column: str, **changes: Any) -> Self:
        other = self.model_copy(update=changes)
        other._column = column
        return other

    @property
    def reserved_columns(self) -> list[str]:
        """The column that the classification predicts."""
        return [self._column]

    def _find_labels(self, columns: "TargetColumns") -> "pd.Series":
        return columns.read_classes(columns.find(self._column, "of").name)

    def _describe_recall(self, class_name: str, goal: str, suffix: str, beside: Metric) -> ObjectiveDescription:
        explanation = f"The share of the rows of {class_name} that get their label."
        return ObjectiveDescription(
            name=self.name,
            type=self.type,
            goal=goal + suffix,
            loss=Metric(key=self.name, label=f"Cross-entropy of {class_name}{suffix}"),
            plotted=Metric(key=f"{self.name}.miss_rate", label=f"Miss rate of {class_name}{suffix}", unit="percent"),
            headline=self._describe_rate("recall", f"Recall of {class_name}{suffix}", explanation),
            beside=beside,
        )

    def _describe_rate(self, key: str, label: str, explanation: str) -> Metric:
        return Metric(key=f"{self.name}.{key}", label=label, unit="percent", better="higher", explanation=explanation)

    def _warn_of_small_classes(self, sizes: "pd.Series") -> list[str]:
        small = sizes.index[sizes < FEW_ROWS].tolist()
        if not small:
            return []
        return [
            f"{self.name!r} rests on fewer than {FEW_ROWS} validation rows of {format_list(small, 5)}, so it is mostly "
            "chance. Give validation a larger share."
        ]


class Recall(_OfClasses):
    """Find more rows of one class, at the cost of the other classes."""

    implementation = "gmooar.tabular.objectives.recall:RecallObjective"
    type: Literal["recall"]
    label: Label = Field(description="The class.")

    def describe(self, suffix: str) -> ObjectiveDescription:
        """Describe the class's recall, with that of the other classes beside it."""
        explanation = "The share of all other rows that get their label."
        beside = self._describe_rate("others_recall", f"Recall of the other classes{suffix}", explanation)
        return self._describe_recall(self.label, f"Fewest missed of {self.label}", suffix, beside)

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        """Find each row's class, and the table's spelling of `label`."""
        labels = self._find_labels(columns)
        return self._with_column(str(labels.name), label=columns.find_class(self.label, labels, "label")), labels

    @property
    def named_values(self) -> list[tuple[str, str | None]]:
        """The class whose recall is raised."""
        return [("label", self.label)]

    def explain_missing_rows(self, targets: "pd.DataFrame", objectives: Mapping[str, ObjectiveSpec]) -> str | None:
        """Say so unless the rows hold both the class and another."""
        in_class = targets[self.name].dropna() == self.label
        if in_class.any() and not in_class.all():
            return None
        return f"{self.name!r} needs rows of {self.label!r} and of another class"

    def find_warnings(self, validation: "pd.DataFrame") -> list[str]:
        """Warn if the class has few validation rows."""
        return self._warn_of_small_classes(validation[self.name].value_counts()[[self.label]])


class WorstClass(_OfClasses):
    """Raise the recall of whichever class has the lowest, at the cost of the average."""

    implementation = "gmooar.tabular.objectives.recall:WorstClassObjective"
    type: Literal["worst_class"]

    def describe(self, suffix: str) -> ObjectiveDescription:
        """Describe the lowest recall, with the mean recall beside it."""
        beside = self._describe_rate("mean_recall", f"Mean recall{suffix}", "The average over the classes.")
        return self._describe_recall("the worst class", "Most even classes", suffix, beside)

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        """Find each row's class."""
        labels = self._find_labels(columns)
        return self._with_column(str(labels.name)), labels

    def find_warnings(self, validation: "pd.DataFrame") -> list[str]:
        """Warn of each class that has few validation rows."""
        return self._warn_of_small_classes(validation[self.name].value_counts())
