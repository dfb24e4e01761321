"""The spec of fairness between groups."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, field_validator

from gmooar.spec import limits
from gmooar.spec.base import Name, invalid
from gmooar.spec.description import Metric, ObjectiveDescription
from gmooar.spec.objectives.base import ObjectiveSpec
from gmooar.spec.objectives.classification import Classification, selection_rate

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.tables.targets import TargetColumns

Criterion = Literal["demographic_parity", "equal_opportunity", "equalized_odds"]

CRITERIA: dict[Criterion, tuple[str, str]] = {
    "demographic_parity": ("Parity gap", "How far groups differ in the share that gets the good outcome."),
    "equal_opportunity": (
        "Opportunity gap",
        "How far groups differ in the share of truly good cases that get the good outcome.",
    ),
    "equalized_odds": ("Odds gap", "How far groups differ in their true or false positive rates, whichever is more."),
}


class Fairness(ObjectiveSpec):
    """Keep a classification's decisions alike across groups."""

    implementation = "gmooar.problems.table.objectives.fairness:FairnessObjective"
    compares_rates = True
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
        rate = selection_rate(self.of, suffix and f" ({self.of})")
        return ObjectiveDescription(
            name=self.name, type=self.type, goal=f"Fairest{suffix}", loss=loss, plotted=gap, headline=gap, beside=rate
        )

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        names, bands, groups = columns.groups(self.groups, self.bands)
        return self.model_copy(update={"groups": names, "bands": bands}), groups

    def _task(self, objectives: Mapping[str, ObjectiveSpec]) -> Classification:
        if not isinstance(task := objectives.get(self.of), Classification):
            raise invalid(f"{self.name!r} is `of` {self.of!r}, which is not a classification objective")
        return task

    def check_among(self, objectives: Mapping[str, ObjectiveSpec]) -> None:
        if self._task(objectives).favourable is None:
            raise invalid(f"{self.of!r} needs `favourable`, the good outcome that {self.name!r} compares")

    @property
    def grouping(self) -> dict[str, list[float] | None]:
        return {name: self.bands.get(name) for name in self.groups}

    def counted(self, targets: "pd.DataFrame", objectives: Mapping[str, ObjectiveSpec]) -> "tuple[pd.DataFrame, str]":
        if self.criterion == "demographic_parity":
            return super().counted(targets, objectives)
        good = self._task(objectives).favourable
        return targets[targets[self.of] == good], f"rows labelled {good!r}"
