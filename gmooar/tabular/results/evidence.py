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

    value: float
    low: float
    high: float


class Group(BaseModel):
    """One group's rates under a classification.

    A rate is null when the group has no row to take it over. "Positive" means the favourable outcome.
    """

    name: str
    rows: int
    positives: int
    selection_rate: Estimate | None
    true_positive_rate: Estimate | None
    false_positive_rate: Estimate | None
    mean_probability: float | None = Field(description="Near `positive_share` if the model is calibrated here.")
    positive_share: float | None
    calibration_error: float | None = Field(description="Their mean distance within ten bands of probability.")
    class_shares: dict[str, float] = Field({}, description="With over two classes, the share that is given each.")


class RegressionGroup(BaseModel):
    """One group's figures under a regression, in the units of the predicted column.

    A figure is null when the group has no row to take it over.
    """

    name: str
    rows: int
    mean_prediction: Estimate | None
    mean_label: float | None
    rmse: Estimate | None


class CutOff(BaseModel):
    """The selection rate and the gap that the same ranking of the rows gives at another threshold."""

    selection_rate: float
    gap: float


class Example(BaseModel):
    """One row, with its prediction and the baseline's."""

    cells: Row
    prediction: Prediction
    baseline: Prediction = Field(description="What each objective's most accurate model says, or the one `against`.")
    changed: bool
    thumbnails: dict[str, str] = Field({}, description="By column of images, a data URL.")


class RowsEvidence(BaseModel):
    """One solution's figures on some rows, overall and by group, with example rows."""

    rows: int
    headline: dict[str, Estimate] = Field(description="By metric key, with 95% intervals.")
    groups: dict[str, list[Group]] = Field(description="By fairness objective.")
    regression_groups: dict[str, list[RegressionGroup]] = Field({}, description="The same, `of` a regression.")
    cut_offs: dict[str, list[CutOff]] = Field({}, description="By fairness objective, at each tenth of the rows.")
    changed: int = Field(description="How many rows' decisions differ from the baseline's.")
    examples: list[Example] = Field(description="Some of the rows, the changed ones first.")
    inputs: list[Column] = Field(description="The columns that the model reads.")
    warnings: list[str]


class Evidence(RowsEvidence):
    """One solution's figures on the validation or test split."""

    split: Split
    point: Point
