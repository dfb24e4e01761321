"""The spec of fairness between groups."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, field_validator

from gmooar import limits
from gmooar.formatting import format_list
from gmooar.schema.base import Name, invalid
from gmooar.schema.description import Metric, ObjectiveDescription
from gmooar.tabular.objective_specs.base import ObjectiveSpec
from gmooar.tabular.objective_specs.classification import Classification, Label, describe_selection_rate
from gmooar.tabular.objective_specs.regression import Regression

if TYPE_CHECKING:
    import builtins

    import pandas as pd

    from gmooar.tabular.preprocessing.targets import TargetColumns

Criterion = Literal["demographic_parity", "equal_opportunity", "equalized_odds"]
AnyCriterion = Literal[Criterion, "error_parity"]

CRITERIA: dict[AnyCriterion, tuple[str, str]] = {
    "demographic_parity": ("Parity gap", "How far groups differ in the share that gets the good outcome."),
    "equal_opportunity": (
        "Opportunity gap",
        "How far groups differ in the share of truly good cases that get the good outcome.",
    ),
    "equalized_odds": ("Odds gap", "How far groups differ in their true or false positive rates, whichever is more."),
}
REGRESSION_CRITERIA: dict[AnyCriterion, tuple[str, str]] = {
    "demographic_parity": ("Gap in means", "How far groups differ in their mean prediction, in the column's units."),
    "error_parity": ("Gap in errors", "How far groups differ in their RMSE, in the column's units."),
}


class Fairness(ObjectiveSpec):
    """Keep a classification's decisions, or a regression's predictions or errors, alike across groups."""

    implementation = "gmooar.tabular.objectives.fairness:FairnessObjective"
    compares_rates = True
    type: Literal["fairness"]
    of: Name = Field(description="The name of the classification or regression that is compared between groups.")
    criterion: AnyCriterion = Field(
        "demographic_parity",
        description="The rate that is compared. A regression takes `demographic_parity` or `error_parity`.",
    )
    groups: list[Name] = Field(min_length=1, max_length=8, description="Each mix of these columns' values is a group.")
    bands: dict[Name, Annotated[list[float], Field(min_length=1, max_length=limits.GROUPS)]] = Field(
        default={},
        description="Where to cut a group column of numbers: [25, 60] gives under 25, 25 to under 60, and 60 and over.",
    )
    compare: list[Label] | None = Field(
        None,
        min_length=2,
        max_length=limits.GROUPS,
        description="The groups that are compared, if not all. Other rows count for accuracy, and not for this gap.",
    )
    reference: Label | None = Field(None, description="The group that `ratio` divides by, in place of the highest.")
    min_group_size: int | None = Field(
        None, ge=1, le=limits.ROWS, description="`ratio` leaves out a group with fewer rows among those measured."
    )

    @field_validator("bands")
    @classmethod
    def _require_rising_cuts(cls, bands: dict[str, list[float]]) -> dict[str, list[float]]:
        for column, cuts in bands.items():
            if cuts != sorted(set(cuts)):
                raise invalid(f"the cuts for {column!r} must rise", code="cuts_fall", fields=[column])
        return bands

    def describe(self, suffix: str) -> ObjectiveDescription:
        """Describe the gap, with the ratio of the groups' rates and the task's selection rate beside it."""
        label, explanation = CRITERIA[self.criterion]
        gap = Metric(key=f"{self.name}.gap", label=label + suffix, unit="points", explanation=explanation)
        denominator = "the highest's" if self.reference is None else f"that of {self.reference!r}"
        ratio_explanation = f"The lowest group's rate over {denominator}."
        if self.criterion == "demographic_parity":
            ratio_explanation += " The four-fifths rule asks for 0.8."
        ratio = Metric(
            key=f"{self.name}.ratio",
            label=label.replace("gap", "ratio") + suffix,
            better="higher",
            explanation=ratio_explanation,
        )
        rate = describe_selection_rate(self.of, f" ({self.of})" if suffix else "")
        return self._describe_gap(gap, suffix).model_copy(update={"beside": rate, "others": [ratio]})

    def _describe_gap(self, gap: Metric, suffix: str) -> ObjectiveDescription:
        loss = gap.model_copy(update={"key": self.name})
        return ObjectiveDescription(
            name=self.name, type=self.type, goal=f"Fairest{suffix}", loss=loss, plotted=gap, headline=gap
        )

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        """Find each row's group. A row has none if a cell is blank, or if `compare` leaves its group out."""
        names, bands, groups = columns.read_groups(self.groups, self.bands)
        groups = groups.rename(", ".join(names))
        compare = self.compare and list(
            dict.fromkeys(columns.find_class(name, groups, "compare") for name in self.compare)
        )
        reference = self.reference and columns.find_class(self.reference, groups, "reference")
        if compare:
            if len(compare) < 2:
                raise columns.build_error("compare", f"it names only {compare[0]!r}, and a gap needs two groups")
            if reference and reference not in compare:
                raise columns.build_error("reference", f"{reference!r} is not among the groups in `compare`")
            groups = columns.keep_classes(compare, groups)
        update = {"groups": names, "bands": bands, "compare": compare, "reference": reference}
        return self.model_copy(update=update), groups

    def resolve_among(self, objectives: Mapping[str, ObjectiveSpec]) -> ObjectiveSpec:
        """Check the task that `of` names, and become a `RegressionFairness` if it is a regression."""
        task = objectives.get(self.of)
        if isinstance(task, Regression):
            if self.reference or self.min_group_size:
                raise invalid(f"{self.name!r} is `of` a regression, which has no ratio: leave out what sets one")
            return self._convert_to(RegressionFairness, REGRESSION_CRITERIA)
        if not isinstance(task, Classification):
            raise invalid(f"{self.name!r} is `of` {self.of!r}, which is not a classification or a regression")
        if task.favourable is None:
            raise invalid(f"{self.of!r} needs `favourable`, the good outcome that {self.name!r} compares")
        return self._convert_to(Fairness, CRITERIA)

    def _convert_to(self, kind: "builtins.type[Fairness]", criteria: Mapping[AnyCriterion, object]) -> "Fairness":
        if self.criterion not in criteria:
            raise invalid(f"{self.name!r} is `of` {self.of!r}, so its `criterion` is one of {', '.join(criteria)}")
        return kind.model_construct(self.model_fields_set, **dict(self))

    @property
    def is_linear_gap(self) -> bool:
        """Whether it compares anything but errors."""
        return self.criterion != "error_parity"

    @property
    def grouping(self) -> dict[str, list[float] | None]:
        """The group columns, each with its cuts if it has any."""
        return {name: self.bands.get(name) for name in self.groups}

    @property
    def named_values(self) -> list[tuple[str, str | None]]:
        """The reference group, and the groups to compare."""
        return [("reference", self.reference), *(("compare", name) for name in self.compare or ())]

    def select_compared_rows(
        self, targets: "pd.DataFrame", objectives: Mapping[str, ObjectiveSpec]
    ) -> "tuple[pd.DataFrame, str]":
        """Select all rows for demographic parity. Else select the labelled ones, or a classification's favourable."""
        if self.criterion == "demographic_parity":
            return super().select_compared_rows(targets, objectives)
        task = objectives[self.of]
        if not isinstance(task, Classification):
            return targets.dropna(subset=self.of), "labelled rows"
        return targets[targets[self.of] == task.favourable], f"rows labelled {task.favourable!r}"

    def explain_missing_rows(self, targets: "pd.DataFrame", objectives: Mapping[str, ObjectiveSpec]) -> str | None:
        """Say so if fewer than two groups have the rows that some compared rate needs."""
        compared_rows, description = self.select_compared_rows(targets, objectives)
        subsets = [(compared_rows, description)]
        if self.criterion == "equalized_odds":
            other_rows = targets.drop(index=compared_rows.index).dropna(subset=self.of)
            subsets.append((other_rows, "rows with another label"))
        for rows, description in subsets:
            if rows[self.name].nunique() < 2:
                return f"fewer than two groups of {self.name!r} have {description}"
        return None

    def find_warnings(self, validation: "pd.DataFrame") -> list[str]:
        """Warn of groups that the ratio leaves out, since they have too few validation rows."""
        sizes = validation[self.name].value_counts()
        small = sizes.index[sizes < (self.min_group_size or 0)].tolist()
        if not small:
            return []
        return [
            f"When a model is chosen, the ratio of {self.name!r} leaves out {format_list(small, 5)}: fewer than "
            f"{self.min_group_size:,} rows in validation."
        ]


class RegressionFairness(Fairness):
    """What a fairness objective becomes when it is `of` a regression."""

    implementation = "gmooar.tabular.objectives.fair_regression:FairRegression"
    compares_rates = False

    def describe(self, suffix: str) -> ObjectiveDescription:
        """Describe the gap, in the predicted column's units."""
        label, explanation = REGRESSION_CRITERIA[self.criterion]
        return self._describe_gap(Metric(key=f"{self.name}.gap", label=label + suffix, explanation=explanation), suffix)
