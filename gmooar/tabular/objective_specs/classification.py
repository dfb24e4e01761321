"""The spec of a classification."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gmooar import limits
from gmooar.schema.base import Name, Spec, invalid
from gmooar.schema.description import Metric, ObjectiveDescription
from gmooar.tabular.objective_specs.base import TaskSpec, Trace

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.tabular.preprocessing.targets import TargetColumns

_LEAST_THRESHOLD, _MOST_THRESHOLD = 0.001, 0.999
Threshold = Annotated[float, Field(ge=_LEAST_THRESHOLD, le=_MOST_THRESHOLD)]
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

    @property
    def cheapest_threshold(self) -> float:
        """The probability above which giving the good outcome costs less than refusing it."""
        total = self.false_positive + self.false_negative
        return min(max(self.false_positive / total, _LEAST_THRESHOLD), _MOST_THRESHOLD) if total else 0.5


class Classification(TaskSpec):
    """Predict which class a row belongs to."""

    implementation = "gmooar.tabular.objectives.classification:ClassificationObjective"
    type: Literal["classification"]
    favourable: Label | None = Field(None, description="The good outcome. Needed by a fairness objective.")
    threshold: Threshold | None = Field(
        None, description="With two classes: the good outcome is given above this probability. Usually 0.5."
    )
    selection_rate: float | None = Field(
        None, ge=0.001, le=0.999, description="The share of rows that gets the good outcome, along the whole front."
    )
    costs: Costs | None = Field(
        None, description="With two classes: adds the measure `cost`, and sets the threshold unless another field does."
    )

    @model_validator(mode="after")
    def _refuse_two_cut_offs(self) -> Self:
        if self.threshold is not None and self.selection_rate is not None:
            cause = "give `threshold` or `selection_rate`, not both: each sets the threshold"
            raise invalid(cause, code="two_cut_offs", fields=["threshold", "selection_rate"])
        return self

    def describe(self, suffix: str) -> ObjectiveDescription:
        """Describe the cross-entropy as the loss, with the error rate to plot and accuracy as the headline.

        Where `costs` set the threshold, the decisions aim at the lowest cost, which then takes the place of both.
        """
        description = ObjectiveDescription(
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
        if self.costs is None or self.threshold is not None or self.selection_rate is not None:
            return description
        *others, cost = description.others
        changes = {"goal": f"Lowest cost{suffix}", "plotted": cost, "headline": cost, "beside": description.headline}
        return description.model_copy(update=changes | {"others": [description.plotted, *others]})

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
            precision = "Of the rows that get the good outcome, the share that truly has it."
            recall = "Of the rows that truly have the good outcome, the share that gets it."
            metrics += [
                describe_selection_rate(self.name, suffix),
                describe("precision", "Precision", precision, unit="percent", better="higher"),
                describe("recall", "Recall", recall, unit="percent", better="higher"),
                describe("f1", "F1", "The harmonic mean of precision and recall.", better="higher"),
            ]
        if self.costs:
            metrics.append(describe("cost", "Cost", "What its mistakes cost, on average a row."))
        return metrics

    def find_warnings(self, validation: "pd.DataFrame") -> list[str]:
        """Warn if a given threshold is far from the one that minimizes the costs."""
        if self.costs is None or self.threshold is None or not self.costs.false_positive + self.costs.false_negative:
            return []
        cheapest = self.costs.cheapest_threshold
        if abs(cheapest - self.threshold) <= _THRESHOLD_TOLERANCE:
            return []
        return [f"The costs of {self.name!r} are lowest near a `threshold` of {cheapest:.2g}, not {self.threshold:g}."]

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        """Find each row's class. A threshold, costs or a score need two classes, one of them favourable."""
        column = columns.find(self.column)
        if column.distinct > limits.CLASSES:
            cause = f"{column.name!r} has {column.distinct:,} different values, and the limit is {limits.CLASSES}"
            hint = ": make it a regression" if column.kind == "number" else ""
            raise columns.build_error("column", f"{cause} classes{hint}")
        given = {"costs": self.costs, "threshold": self.threshold not in (None, 0.5), "score_column": self.score_column}
        for field, is_given in given.items():
            if is_given and (column.distinct != 2 or self.favourable is None):
                raise columns.build_error(field, "needs exactly two classes, one of them named as `favourable`")
        if self.selection_rate is not None and self.favourable is None:
            raise columns.build_error("selection_rate", "needs `favourable`, the outcome that this share of rows gets")
        labels = columns.read_classes(column.name)
        favourable = self.favourable and columns.find_class(self.favourable, labels, "favourable")
        update = {"column": column.name, "favourable": favourable, "score_column": self._find_score_column(columns)}
        return self.model_copy(update=update), labels

    @property
    def column_of_classes(self) -> str:
        """The predicted column."""
        return self.column

    @property
    def named_values(self) -> list[tuple[str, str | None]]:
        """The favourable class."""
        return [("favourable", self.favourable)]

    @property
    def cut_off(self) -> float:
        """The decision threshold: `threshold`, or else the cheapest under `costs`, or else 0.5."""
        if self.threshold is not None:
            return self.threshold
        if self.costs is not None and self.selection_rate is None:
            return self.costs.cheapest_threshold
        return 0.5

    @property
    def sets_cut_off(self) -> bool:
        """Whether `threshold`, `selection_rate` or `costs` is given."""
        return any(value is not None for value in (self.threshold, self.selection_rate, self.costs))

    def trace(self, predictions: Sequence[Mapping[str, Any]]) -> Trace:
        """Trace the score of the favourable one of two classes, and otherwise of the predicted class."""
        label = predictions[0]["label"]
        if "scores" in predictions[0]:
            return Trace([each["scores"][label] for each in predictions], f"Score for {label}", is_share=True)
        if self.favourable:
            return Trace([each["score"] for each in predictions], f"Score for {self.favourable}", is_share=True)
        return Trace([each["probabilities"][label] for each in predictions], f"Probability of {label}", is_share=True)
