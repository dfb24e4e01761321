"""The objectives of a table problem."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from gmooar.spec import limits
from gmooar.spec.base import Name, Spec, invalid
from gmooar.spec.description import Metric, ObjectiveDescription

Criterion = Literal["demographic_parity", "equal_opportunity", "equalized_odds"]

CRITERIA: dict[Criterion, tuple[str, str]] = {
    "demographic_parity": ("Parity gap", "How far groups differ in the share that gets the good outcome."),
    "equal_opportunity": (
        "Opportunity gap",
        "How far groups differ in the share of truly good cases that get the good outcome.",
    ),
    "equalized_odds": ("Odds gap", "How far groups differ in their true or false positive rates, whichever is more."),
}

# A label such as 1 or true may be written without quotes.
Label = Annotated[Name, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]


class Classification(Spec):
    """Predict which class a row belongs to."""

    name: Name
    type: Literal["classification"]
    column: Name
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


class Regression(Spec):
    """Predict a number."""

    name: Name
    type: Literal["regression"]
    column: Name

    def describe(self, suffix: str) -> ObjectiveDescription:
        rmse = Metric(
            key=f"{self.name}.rmse",
            label=f"RMSE{suffix}",
            explanation="Root mean squared error: the typical miss, in the column's own units.",
        )
        loss = Metric(key=self.name, label=f"Squared error{suffix}")
        return ObjectiveDescription(
            name=self.name, type=self.type, goal=f"Smallest error{suffix}", loss=loss, plotted=rmse, headline=rmse
        )


class Fairness(Spec):
    """Keep a classification's decisions alike across groups."""

    name: Name
    type: Literal["fairness"]
    of: Name = Field(description="The name of the classification objective whose decisions are compared.")
    criterion: Criterion = "demographic_parity"
    groups: list[Name] = Field(min_length=1, max_length=8, description="Each mix of these columns' values is a group.")
    bands: dict[Name, Annotated[list[float], Field(min_length=1, max_length=limits.GROUPS)]] = Field(
        default={},
        description="Where to cut a group column of numbers: [25, 60] gives under 25, 25 to under 60, and 60 and over.",
    )

    @field_validator("bands")
    @classmethod
    def _rising(cls, bands: dict[str, list[float]]) -> dict[str, list[float]]:
        for column, cuts in bands.items():
            if cuts != sorted(set(cuts)):
                raise invalid(f"the cuts for {column!r} must rise")
        return bands

    def describe(self, suffix: str) -> ObjectiveDescription:
        label, explanation = CRITERIA[self.criterion]
        gap = Metric(key=f"{self.name}.gap", label=label + suffix, unit="points", explanation=explanation)
        loss = gap.model_copy(update={"key": self.name})
        return ObjectiveDescription(
            name=self.name, type=self.type, goal=f"Fairest{suffix}", loss=loss, plotted=gap, headline=gap
        )


TableObjective = Annotated[Classification | Regression | Fairness, Field(discriminator="type")]
