"""The records that training and a trained model return: snapshots, fronts and summaries."""

import math
import operator
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer

from gmooar.errors import InputError, MissingDataError
from gmooar.schema.algorithms import Algorithm
from gmooar.schema.description import Description, format_significant
from gmooar.schema.pretrained import UsedEncoder, UsedModel

Split = Literal["validation", "test"]
Matrix = list[list[float]]

Prediction = dict[str, dict[str, Any]]
"""By objective: `{"value"}`, or `{"label", "probabilities"}` with a `"score"` if a class is favourable."""

_MaybeUndefined = Annotated[
    float,
    BeforeValidator(lambda value: math.nan if value is None else value, json_schema_input_type=float | None),
    PlainSerializer(lambda value: None if math.isnan(value) else value, return_type=float | None),
]


class Output(BaseModel):
    """A short summary of one of a network's output tensors, for one row."""

    shape: list[int]
    first: list[_MaybeUndefined] = Field(description="Its first few numbers.")
    largest_at: int = Field(description="Counted through all of its numbers.")


RowOutputs = dict[str, Output]


class Rays(BaseModel):
    """The reference vectors as they act in the space of objectives."""

    origin: list[float] | None = Field(
        description="Null for a weighted sum, whose vectors are drawn at their solutions."
    )
    directions: Matrix


class Values(BaseModel):
    """Some solutions' objectives, and the same in terms that people read."""

    objectives: Matrix
    plotted: Matrix


class Snapshot(BaseModel):
    """The solutions at one step, scored on a fixed sample of the validation split. Matrices are n x m."""

    seq: int
    step: int
    attempt: int = 1
    progress: float
    vectors: Matrix
    objectives: Matrix
    plotted: Matrix = Field(description="The objectives in terms that people read, such as the error rate.")
    hypervolume: float
    spread: float = Field(description="How unevenly the solutions lie: 0 when all nearest neighbours are equally far.")
    reference_point: list[float] | None = Field(None, description="Of its hypervolume, if the run's is still growing.")
    rays: Rays | None = None
    region: Values | None = Field(None, description="Of the vectors on the boundary of the region of interest.")


class Point(BaseModel):
    """One solution: its preference, and its objectives and metrics on one split."""

    preference: list[float]
    objectives: list[float]
    metrics: dict[str, _MaybeUndefined] = Field(description="Null, or NaN in Python, where one is not defined.")
    dominated: bool = Field(description="Whether a solution of the front is at least as good on all and better on one.")
    constant: bool = Field(False, description="Whether the model gives (nearly) every row the same answer.")
    piece: int = Field(0, description="On a curve with gaps, which of its pieces the point lies on.")


class Front(BaseModel):
    """The solutions of the reference vectors, scored on one split."""

    split: Split
    objective_names: list[str]
    reference_point: list[float]
    hypervolume: float
    hypervolume_estimated: bool
    spread: float
    points: list[Point]


class Challenger(BaseModel):
    """A conventional model that learned only the tasks, from the same rows. Its points have no preference."""

    name: str
    validation: Point
    test: Point


ALL_CONSTANT = (
    "Every model on this front gives nearly everyone the same answer. Add more telling columns or, "
    "for a rare outcome, give the objective a `selection_rate` in place of any `threshold`."
)


class Summary(BaseModel):
    """All that is known about a trained model without running it."""

    description: Description
    validation: Front
    test: Front | None = Field(description="Null if the problem has no test data.")
    curve: list[Point] = Field(
        description="Many preferences on validation, `dominated` among themselves. With two objectives they are in "
        "order and about equally far apart."
    )
    region: list[Point] = Field(description="On validation, the boundary of the region of interest, if there is one.")
    notes: list[str] = Field(description="Warnings about the data and the front.")
    rows: dict[str, int] = Field(description="The size of each split.")
    certifying_rows: int = Field(0, description="The validation rows that had no part in training, for `confidence`.")
    cross_fitted: bool = Field(False, description="Whether the validation rows are the training rows, out of fold.")
    algorithm: Algorithm | None = Field(None, description="What trained it. Null if that was the spec's method.")
    parameters: int
    steps: int
    best_step: int
    seconds: float
    training_seconds: float = Field(description="Of `seconds`, those spent on steps and not on loading or scoring.")
    device: str
    processes: int = Field(1, description="How many trained it at its end, each on such a device.")
    challengers: list[Challenger] = []
    encoders: dict[str, UsedEncoder] = Field({}, description="By column, the pretrained model that reads it.")
    base_model: UsedModel | None = Field(None, description="The language model that its adapters change.")
    prompts: list[str] = Field([], description="A few of a language model's held-out prompts, to try it on.")
    trained_thresholds: dict[str, float] = Field({}, description="Of the objectives whose cut-off can be moved.")
    thresholds: dict[str, float] = Field({}, description="The cut-offs that were moved after training, by objective.")

    @property
    def pretrained_models(self) -> list[UsedModel]:
        """The pretrained models that it runs, whose weights a saved model does not hold."""
        return [used for used in (*self.encoders.values(), self.base_model) if used is not None]

    @property
    def hardware(self) -> str:
        """The device that trained the model, and the number of processes if there were several."""
        return self.device if self.processes == 1 else f"{self.device}, in {self.processes} processes"

    @property
    def fronts(self) -> list[Front]:
        """The front on validation and, if there is test data, on test."""
        return [self.validation] if self.test is None else [self.validation, self.test]

    def front(self, split: Split) -> Front:
        """Return the front on a `split`, which is "validation" or "test".

        Raises:
            InputError: If the problem has no such split.
            MissingDataError: If the front has no points, because a threshold was moved without the data to score it.
        """
        if split not in get_args(Split):
            raise InputError("split", f"it must be 'validation' or 'test', not {split!r}")
        front = self.validation if split == "validation" else self.test
        if front is None:
            raise InputError("split", "the model has no test figures, since it was fitted without a `test` loader")
        if not front.points:
            raise MissingDataError("a figure at a moved cut-off")
        return front


def explain_zero_hypervolume(objectives: Matrix, reference_point: Sequence[float], names: Sequence[str]) -> str:
    """Explain why some solutions have a hypervolume of 0, as the end of a sentence.

    Args:
        objectives: The solutions' objective values, shape (solutions, objectives).
        reference_point: The point from which the hypervolume is measured.
        names: The objectives' names.
    """
    if any(all(map(operator.lt, point, reference_point)) for point in objectives):
        return "the solutions enclose too little to measure."
    best_values = [min(column) for column in zip(*objectives, strict=True)]
    beyond = [
        f"{name} is at best {format_significant(best)}, against {format_significant(bound)}"
        for name, best, bound in zip(names, best_values, reference_point, strict=True)
        if best >= bound
    ]
    detail = f" ({'; '.join(beyond[:3])})" if beyond else ""
    return (
        f"no solution beats the reference point on every objective{detail}. "
        "Longer training, or a reference point further out, would give it a size."
    )


class RowPredictions(list[Prediction]):
    """A list with one prediction for each row of a table.

    Attributes:
        warnings: What seemed wrong with the rows.
    """

    warnings: list[str]
