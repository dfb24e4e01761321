"""The specs of objectives that weigh a classification's classes against one another."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, PrivateAttr

from gmooar.formatting import listed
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

    def among(self, objectives: Mapping[str, ObjectiveSpec]) -> Self:
        if self.of not in objectives or not (column := objectives[self.of].column_of_classes):
            raise invalid(f"{self.name!r} is `of` {self.of!r}, which is not a classification")
        return self._on(column)

    def _on(self, column: str, **changes: Any) -> Self:
        other = self.model_copy(update=changes)
        other._column = column
        return other

    @property
    def reserved(self) -> list[str]:
        return [self._column]

    def _labels(self, columns: "TargetColumns") -> "pd.Series":
        return columns.classes(columns.find(self._column, "of").name)

    def _described(self, whose: str, goal: str, suffix: str, beside: Metric) -> ObjectiveDescription:
        recall = f"The share of the rows of {whose} that get their label."
        return ObjectiveDescription(
            name=self.name,
            type=self.type,
            goal=goal + suffix,
            loss=Metric(key=self.name, label=f"Cross-entropy of {whose}{suffix}"),
            plotted=Metric(key=f"{self.name}.miss_rate", label=f"Miss rate of {whose}{suffix}", unit="percent"),
            headline=self._rate("recall", f"Recall of {whose}{suffix}", recall),
            beside=beside,
        )

    def _rate(self, key: str, label: str, explanation: str) -> Metric:
        return Metric(key=f"{self.name}.{key}", label=label, unit="percent", better="higher", explanation=explanation)

    def _thin(self, sizes: "pd.Series") -> list[str]:
        few = sizes.index[sizes < FEW_ROWS].tolist()
        said = (
            f"{self.name!r} rests on fewer than {FEW_ROWS} validation rows of {listed(few, 5)}, so it is mostly chance."
        )
        return [f"{said} Give validation a larger share."] * bool(few)


class Recall(_OfClasses):
    """Find more rows of one class, at the cost of the other classes."""

    implementation = "gmooar.tabular.objectives.recall:RecallObjective"
    type: Literal["recall"]
    label: Label = Field(description="The class.")

    def describe(self, suffix: str) -> ObjectiveDescription:
        others = "The share of all other rows that get their label."
        beside = self._rate("others_recall", f"Recall of the other classes{suffix}", others)
        return self._described(self.label, f"Fewest missed of {self.label}", suffix, beside)

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        labels = self._labels(columns)
        return self._on(str(labels.name), label=columns.find_class(self.label, labels, "label")), labels

    @property
    def named_values(self) -> dict[str, str | None]:
        return {"label": self.label}

    def lacking(self, targets: "pd.DataFrame", objectives: Mapping[str, ObjectiveSpec]) -> str | None:
        own = targets[self.name].dropna() == self.label
        return (
            None if own.any() and not own.all() else f"{self.name!r} needs rows of {self.label!r} and of another class"
        )

    def advice(self, validation: "pd.DataFrame") -> list[str]:
        return self._thin(validation[self.name].value_counts()[[self.label]])


class WorstClass(_OfClasses):
    """Raise the recall of whichever class has the lowest, at the cost of the average."""

    implementation = "gmooar.tabular.objectives.recall:WorstClassObjective"
    type: Literal["worst_class"]

    def describe(self, suffix: str) -> ObjectiveDescription:
        beside = self._rate("mean_recall", f"Mean recall{suffix}", "The average over the classes.")
        return self._described("the worst class", "Most even classes", suffix, beside)

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        labels = self._labels(columns)
        return self._on(str(labels.name)), labels

    def advice(self, validation: "pd.DataFrame") -> list[str]:
        return self._thin(validation[self.name].value_counts())
