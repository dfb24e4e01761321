"""The spec of a classification."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from gmooar.spec import limits
from gmooar.spec.base import Name
from gmooar.spec.description import Metric, ObjectiveDescription
from gmooar.spec.objectives.base import TaskSpec, Trace

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.tables.targets import TargetColumns

# A label such as 1 or true may be written without quotes.
Label = Annotated[Name, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]


def selection_rate(task: str, suffix: str) -> Metric:
    explanation = "The share of all rows that gets the good outcome. Near 0 or 100%, any gap is small."
    label = f"Selection rate{suffix}"
    return Metric(key=f"{task}.selection_rate", label=label, unit="percent", better=None, explanation=explanation)


class Classification(TaskSpec):
    """Predict which class a row belongs to."""

    implementation = "gmooar.problems.table.objectives.classification:ClassificationObjective"
    type: Literal["classification"]
    favourable: Label | None = Field(None, description="The good outcome. Needed by a fairness objective.")
    threshold: float = Field(
        0.5, ge=0.001, le=0.999, description="With two classes: the good outcome is given above this probability."
    )

    def describe(self, suffix: str) -> ObjectiveDescription:
        return ObjectiveDescription(
            name=self.name,
            type=self.type,
            goal=f"Most accurate{suffix}",
            loss=Metric(
                key=self.name,
                label=f"Cross-entropy{suffix}",
                explanation="How surprised the model is by the true labels.",
            ),
            plotted=Metric(key=f"{self.name}.error_rate", label=f"Error rate{suffix}", unit="percent"),
            headline=Metric(
                key=f"{self.name}.accuracy",
                label=f"Accuracy{suffix}",
                unit="percent",
                better="higher",
                explanation="The share of rows that get the right label.",
            ),
            others=[
                Metric(
                    key=f"{self.name}.balanced_accuracy",
                    label=f"Balanced accuracy{suffix}",
                    unit="percent",
                    better="higher",
                    explanation="Accuracy when every class counts the same, however rare.",
                )
            ],
        )

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        column = columns.find(self.column)
        if column.distinct > limits.CLASSES:
            cause = f"{column.name!r} has {column.distinct:,} different values, and the limit is {limits.CLASSES}"
            raise columns.refusal("column", f"{cause} classes" + ": make it a regression" * (column.kind == "number"))
        if self.threshold != 0.5 and (column.distinct != 2 or self.favourable is None):
            raise columns.refusal("threshold", "needs exactly two classes, one of them named as `favourable`")
        labels = columns.classes(column.name)
        favourable = self.favourable and columns.find_class(self.favourable, labels, "favourable")
        return self.model_copy(update={"column": column.name, "favourable": favourable}), labels

    def trace(self, predictions: Sequence[Mapping[str, Any]]) -> Trace:
        label = self.favourable or predictions[1]["label"]
        return Trace([each["probabilities"][label] for each in predictions], f"Probability of {label}", self.threshold)
