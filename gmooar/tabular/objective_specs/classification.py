"""The spec of a classification."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from gmooar import limits
from gmooar.schema.base import Name, Spec
from gmooar.schema.description import Metric, ObjectiveDescription
from gmooar.tabular.objective_specs.base import TaskSpec, Trace

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.tabular.preprocessing.targets import TargetColumns

Threshold = Annotated[float, Field(ge=0.001, le=0.999)]
_THRESHOLD_TOLERANCE = 0.05
# A label such as 1 or true may be written without quotes.
Label = Annotated[Name, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]


def describe_selection_rate(task: str, suffix: str) -> Metric:
    """Return the metric for the selection rate of the classification named `task`. `suffix` ends its label."""
    explanation = "The share of all rows that gets the good outcome. Near 0 or 100%, any gap is small."
    label = f"Selection rate{suffix}"
    return Metric(key=f"{task}.selection_rate", label=label, unit="percent", better=None, explanation=explanation)


class Costs(Spec):
    """What each kind of mistake costs, in any unit."""

    false_positive: float = Field(ge=0, le=1e12, description="Giving the good outcome to a row that does not have it.")
    false_negative: float = Field(ge=0, le=1e12, description="Refusing it to a row that does.")


class Classification(TaskSpec):
    """Predict which class a row belongs to."""

    implementation = "gmooar.tabular.objectives.classification:ClassificationObjective"
    type: Literal["classification"]
    favourable: Label | None = Field(None, description="The good outcome. Needed by a fairness objective.")
    threshold: Threshold = Field(0.5, description="With two classes: the good outcome is given above this probability.")
    costs: Costs | None = Field(None, description="With two classes: adds the measure `cost`.")

    def describe(self, suffix: str) -> ObjectiveDescription:
        """Describe the cross-entropy as the loss, with the error rate to plot and accuracy as the headline."""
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
            others=self._describe_other_metrics(suffix),
        )

    def _describe_other_metrics(self, suffix: str) -> list[Metric]:
        def describe(key: str, label: str, explanation: str, **more: Any) -> Metric:
            return Metric(key=f"{self.name}.{key}", label=label + suffix, explanation=explanation, **more)

        ranking = "How often a row of a class is ranked above one of another. 0.5 is chance."
        balanced = "Accuracy when every class counts the same, however rare."
        metrics = [
            describe("auc", "AUC", ranking, better="higher"),
            describe("balanced_accuracy", "Balanced accuracy", balanced, unit="percent", better="higher"),
            describe("log_loss", "Log loss", "How surprised the model is by the true labels."),
        ]
        if self.favourable:
            metrics.append(describe_selection_rate(self.name, suffix))
        if self.costs:
            metrics.append(describe("cost", "Cost", "What its mistakes cost, on average a row."))
        return metrics

    def find_warnings(self, validation: "pd.DataFrame") -> list[str]:
        """Warn if the threshold is far from the one that minimizes the costs."""
        if self.costs is None:
            return []
        total_cost = self.costs.false_positive + self.costs.false_negative
        if not total_cost:
            return []
        cheapest = self.costs.false_positive / total_cost
        if abs(cheapest - self.threshold) <= _THRESHOLD_TOLERANCE:
            return []
        return [f"The costs of {self.name!r} are lowest near a `threshold` of {cheapest:.2g}, not {self.threshold:g}."]

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        """Find each row's class. A threshold or costs need two classes, one of them favourable."""
        column = columns.find(self.column)
        if column.distinct > limits.CLASSES:
            cause = f"{column.name!r} has {column.distinct:,} different values, and the limit is {limits.CLASSES}"
            hint = ": make it a regression" if column.kind == "number" else ""
            raise columns.build_error("column", f"{cause} classes{hint}")
        if (self.threshold != 0.5 or self.costs) and (column.distinct != 2 or self.favourable is None):
            field = "costs" if self.costs else "threshold"
            raise columns.build_error(field, "needs exactly two classes, one of them named as `favourable`")
        labels = columns.read_classes(column.name)
        favourable = self.favourable and columns.find_class(self.favourable, labels, "favourable")
        return self.model_copy(update={"column": column.name, "favourable": favourable}), labels

    @property
    def column_of_classes(self) -> str:
        """The predicted column."""
        return self.column

    @property
    def named_values(self) -> dict[str, str | None]:
        """The favourable class."""
        return {"favourable": self.favourable}

    @property
    def cut_off(self) -> float:
        """The decision threshold."""
        return self.threshold

    def trace(self, predictions: Sequence[Mapping[str, Any]]) -> Trace:
        """Trace the probability of the favourable class or, without one, of the class predicted at the path's start."""
        label = self.favourable or predictions[1]["label"]
        return Trace([each["probabilities"][label] for each in predictions], f"Probability of {label}", self.threshold)
