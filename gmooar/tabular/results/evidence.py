"""The evidence about one solution of a table's model: intervals, rates by group and example rows."""

from pydantic import BaseModel, Field

from gmooar.io.datasets import Column, Row
from gmooar.schema.description import Metric
from gmooar.schema.results import Point, Prediction, Split

RATE = Metric(key="rate", label="Rate", unit="percent")
GAP = Metric(key="gap", label="Gap", unit="points")
AMOUNT = Metric(key="amount", label="Amount")


class Estimate(BaseModel):
    """A figure with its 95% interval."""

    value: float = Field(description="The figure as measured.")
    low: float = Field(description="The low end of its interval.")
    high: float = Field(description="The high end of its interval.")


class Group(BaseModel):
    """One group's rates under a classification.

    A rate is null when the group has no row to take it over. "Positive" means the favourable outcome.
    """

    name: str = Field(description="The group's name.")
    rows: int = Field(description="Its number of rows.")
    positives: int = Field(description="Its number of rows whose label is positive.")
    selection_rate: Estimate | None = Field(description="The share of its rows that are predicted positive.")
    true_positive_rate: Estimate | None = Field(description="The same among the rows whose label is positive.")
    false_positive_rate: Estimate | None = Field(description="The same among the rows whose label is negative.")
    mean_probability: float | None = Field(
        description="The mean predicted probability, which is near `positive_share` if the model is calibrated."
    )
    positive_share: float | None = Field(description="The share of its rows whose label is positive.")
    calibration_error: float | None = Field(
        description="The mean distance between those two, within ten bands of probability."
    )
    class_shares: dict[str, float] = Field({}, description="With over two classes, the share that is given each.")


class RegressionGroup(BaseModel):
    """One group's figures under a regression, in the units of the predicted column.

    A figure is null when the group has no row to take it over.
    """

    name: str = Field(description="The group's name.")
    rows: int = Field(description="Its number of rows.")
    mean_prediction: Estimate | None = Field(description="The mean of its predictions.")
    mean_label: float | None = Field(description="The mean of its true values.")
    rmse: Estimate | None = Field(description="The root mean squared error of its predictions.")


class CutOff(BaseModel):
    """The selection rate and the gap that the same ranking of the rows gives at another threshold."""

    selection_rate: float = Field(description="The share of all rows that get the favourable outcome.")
    gap: float = Field(description="The gap between groups at that share.")


class Example(BaseModel):
    """One row, with its prediction and the baseline's."""

    cells: Row = Field(description="The row's cells, by column.")
    prediction: Prediction = Field(description="What this solution predicts, by objective.")
    baseline: Prediction = Field(description="What each objective's most accurate model says, or the one `against`.")
    changed: bool = Field(description="Whether the prediction differs from the baseline's.")
    thumbnails: dict[str, str] = Field({}, description="By column of images, a data URL.")


class RowsEvidence(BaseModel):
    """One solution's figures on some rows, overall and by group, with example rows."""

    rows: int = Field(description="The number of rows that the figures are from.")
    headline: dict[str, Estimate] = Field(description="The main figures by their keys, with 95% intervals.")
    groups: dict[str, list[Group]] = Field(description="Each group's rates, by fairness objective.")
    regression_groups: dict[str, list[RegressionGroup]] = Field(
        {}, description="Each group's figures, by fairness objective of a regression."
    )
    cut_offs: dict[str, list[CutOff]] = Field(
        {}, description="The gap when each tenth of the rows is selected, by fairness objective."
    )
    changed: int = Field(description="How many rows' decisions differ from the baseline's.")
    examples: list[Example] = Field(description="Some of the rows, the changed ones first.")
    inputs: list[Column] = Field(description="The columns that the model reads.")
    warnings: list[str] = Field(description="What to know before relying on the figures.")


class Evidence(RowsEvidence):
    """One solution's figures on the validation or test split."""

    split: Split = Field(description="The rows that were scored.")
    point: Point = Field(description="The solution's objectives and metrics on those rows.")
