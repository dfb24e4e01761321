"""The spec of a regression."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field

from gmooar.schema.description import Metric, ObjectiveDescription
from gmooar.tabular.objective_specs.base import TaskSpec

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.tabular.preprocessing.targets import TargetColumns

_LOSS_LABELS = {"squared_error": "Squared error", "poisson": "Poisson deviance", "tweedie": "Tweedie deviance"}


class Regression(TaskSpec):
    """Predict a number."""

    implementation = "gmooar.tabular.objectives.regression:RegressionObjective"
    type: Literal["regression"]
    loss: Literal["squared_error", "poisson", "tweedie"] = Field(
        "squared_error", description="`poisson` suits counts, and `tweedie` amounts that are often 0, such as claims."
    )
    tweedie_power: float = Field(1.5, gt=1, lt=2, description="Near 1 it is like Poisson's loss, near 2 like gamma's.")

    def describe(self, suffix: str) -> ObjectiveDescription:
        """Describe the loss, and the RMSE as the metric."""
        rmse = Metric(
            key=f"{self.name}.rmse",
            label=f"RMSE{suffix}",
            explanation="Root mean squared error: the typical miss, in the column's own units.",
        )
        loss = Metric(key=self.name, label=_LOSS_LABELS[self.loss] + suffix)
        return ObjectiveDescription(
            name=self.name, type=self.type, goal=f"Smallest error{suffix}", loss=loss, plotted=rmse, headline=rmse
        )

    def targets(self, columns: "TargetColumns") -> "tuple[Self, pd.Series]":
        """Find each row's number, which must be at most 1e12 in size."""
        column = columns.find(self.column)
        if column.kind != "number":
            cause = f"a regression needs numbers, but {column.name!r} is of kind {column.kind}: classify it instead"
            raise columns.build_error("column", cause)
        values = columns.values(column.name)
        if values.abs().max() > 1e12:  # its square must fit in float32 with room to spare
            raise columns.build_error("column", f"{column.name!r} has values over 1e12: give it in a larger unit")
        if self.loss != "squared_error" and values.min() < 0:
            cause = f"{self.loss!r} needs numbers of 0 or more, but {column.name!r} holds {values.min():g}"
            raise columns.build_error("loss", cause)
        update = {"column": column.name, "score_column": self._find_score_column(columns)}
        return self.model_copy(update=update), values
