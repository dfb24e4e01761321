"""The records that training and a trained model return: snapshots, fronts and summaries."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, model_validator

from gmooar.errors import InputError, MissingDataError, OutOfRangeWarning, warn_caller
from gmooar.schema.algorithms import Algorithm
from gmooar.schema.description import Description, format_significant
from gmooar.schema.display import ShortTable
from gmooar.schema.loss_weights import WeightRanges
from gmooar.schema.preference import (
    Preference,
    describe_preference,
    find_preference,
    format_weight,
    format_weights,
    list_weights,
    normalize_preference,
)
from gmooar.schema.pretrained import UsedEncoder, UsedModel
from gmooar.schema.scaled_weights import ScaledWeights, estimate_weights

if TYPE_CHECKING:
    import pandas as pd

Split = Literal["validation", "test"]
Matrix = list[list[float]]

_MOST_WEIGHTS_SHOWN = 5
_SHOWN_NUMBERS = 6
_AT_AN_END = 0.9  # one objective's share of a position

Prediction = dict[str, dict[str, Any]]
"""By objective: `{"value"}`, or `{"label", "probabilities"}` with a `"score"` if a class is favourable."""

_MaybeUndefined = Annotated[
    float,
    BeforeValidator(lambda value: math.nan if value is None else value, json_schema_input_type=float | None),
    PlainSerializer(lambda value: None if math.isnan(value) else value, return_type=float | None),
]


class Output(BaseModel):
    """A short summary of one of a network's output tensors, for one row."""

    shape: list[int] = Field(description="The shape of the row's part of the tensor.")
    first: list[_MaybeUndefined] = Field(description="Its first few numbers.")
    largest_at: int = Field(description="The index of its largest number, in the flattened tensor.")

    @classmethod
    def summarize(cls, values: Any) -> Self:
        """Summarize `values`, which is a tensor or an array that is not empty."""
        flat = values.reshape(-1) * 1  # as numbers, since torch finds no largest among booleans
        # JSON has no infinity.
        first = [float(number) if math.isfinite(number) else math.nan for number in flat[:_SHOWN_NUMBERS].tolist()]
        return cls(shape=list(values.shape), first=first, largest_at=int(flat.argmax()))


RowOutputs = dict[str, Output]


class Rays(BaseModel):
    """The reference vectors as they act in the space of objectives."""

    origin: list[float] | None = Field(
        description="Where the rays start. Null for a weighted sum, whose vectors are drawn at their solutions."
    )
    directions: Matrix = Field(description="Each vector's direction from the origin.")


class Values(BaseModel):
    """Some solutions' objectives, and the same in terms that people read."""

    objectives: Matrix = Field(description="A row of objectives for each solution.")
    plotted: Matrix = Field(description="The same as they are plotted, such as an error rate in place of a loss.")


class Snapshot(BaseModel):
    """The solutions at one step, scored on a fixed sample of the validation split. Matrices are n x m."""

    seq: int = Field(description="Its position among the run's snapshots.")
    step: int = Field(description="The number of updates so far.")
    attempt: int = Field(
        default=1, description="Which attempt at the run made it. A server's run gets a new one when it resumes."
    )
    progress: float = Field(description="The share of the run that is done, from 0 to 1.")
    vectors: Matrix = Field(description="The reference vectors, one for each solution.")
    objectives: Matrix = Field(description="Each solution's objectives, of which lower is better.")
    plotted: Matrix = Field(description="The objectives in terms that people read, such as the error rate.")
    hypervolume: float = Field(description="The volume that the solutions dominate.")
    spread: float = Field(description="How unevenly the solutions lie: 0 when all nearest neighbours are equally far.")
    reference_point: list[float] | None = Field(
        None, description="The reference point of `hypervolume`, if the run's is still growing."
    )
    weights: Matrix | None = Field(None, description="The vectors' loss weights, if it trains on those in your units.")
    rays: Rays | None = Field(default=None, description="The vectors in the space of objectives, for drawing.")
    region: Values | None = Field(
        None, description="The solutions on the boundary of the region of interest, if there is one."
    )


class Step(BaseModel):
    """What one update of the weights saw, on its last batch."""

    step: int = Field(description="The number of updates so far, with this one.")
    loss: float = Field(
        description="The one number that the update lowered, at the method's own scale. A method that normalizes the "
        "objectives can make it negative, so follow progress by `losses`."
    )
    losses: dict[str, float] = Field(
        description="By objective, with the user's signs: the mean over the preferences that the batch trained. "
        "It is empty for a method that does not train on the objectives themselves."
    )
    learning_rate: float = Field(description="The rate of this update.")
    preference: list[float] | None = Field(
        description="The preference that the batch trained. Null if it trained several."
    )


class IntervalBasis(BaseModel):
    """How a measure's 95% interval was computed, from which a bound at any other confidence follows."""

    method: Literal["student", "student-of-log", "wilson"] = Field(
        description="Student's interval of a mean or of its logarithm, or Wilson's of a share."
    )
    groups: int = Field(description="The number of independent draws, such as prompts.")


class Point(BaseModel):
    """One solution: its preference and loss weights, and its objectives and metrics on one split."""

    preference: list[float] = Field(description="Its position on the slider, which sums to 1.")
    weights: dict[str, float] = Field({}, description="Its loss weights, by objective, in the losses' own units.")
    objectives: list[float] = Field(
        description="The objectives' values in their order. Lower is better, so a maximised one is negated."
    )
    metrics: dict[str, _MaybeUndefined] = Field(
        description="The metrics by key. One that is not defined is NaN in Python, and null in JSON."
    )
    intervals: dict[str, tuple[float, float]] = Field(
        {}, description="The low and high end of the 95% interval of each measure that has one, by its key."
    )
    interval_bases: dict[str, IntervalBasis] = Field({}, description="How each of the `intervals` was computed.")
    dominated: bool = Field(description="Whether a solution of the front is at least as good on all and better on one.")
    constant: bool = Field(
        False, description="Whether the model gives nearly all rows one answer, or is like a lottery."
    )
    piece: int = Field(0, description="On a curve with gaps, which of its pieces the point lies on.")


class Front(BaseModel):
    """The solutions of the reference vectors, scored on one split."""

    split: Split = Field(description="The rows on which the solutions were scored.")
    objective_names: list[str] = Field(description="The names, in the order of each point's `objectives`.")
    reference_point: list[float] = Field(description="The worst corner, from which the hypervolume is measured.")
    hypervolume: float = Field(description="The volume that the points dominate. Higher is better.")
    hypervolume_estimated: bool = Field(description="Whether the hypervolume is an estimate, as with many objectives.")
    spread: float = Field(description="How unevenly the points lie: 0 when all nearest neighbours are equally far.")
    points: list[Point] = Field(description="One point for each reference vector, dominated ones included.")

    def to_pandas(self) -> "pd.DataFrame":
        """Return a table with a row for each point.

        Its columns are each objective by name, each metric by its key, `weight.<name>` and `preference.<name>` for
        each objective, and `dominated`. A maximised objective has its own sign. A measure with an interval also has
        `low.<key>` and `high.<key>`.
        """
        import pandas as pd

        rows = []
        for point in self.points:
            weights = {f"weight.{name}": weight for name, weight in point.weights.items()}
            shares = zip(self.objective_names, point.preference, strict=True)
            preference = {f"preference.{name}": share for name, share in shares}
            row = self._name_figures(point) | weights | preference | {"dominated": point.dominated}
            for key, (low, high) in point.intervals.items():
                row |= {f"low.{key}": low, f"high.{key}": high}
            rows.append(row)
        return pd.DataFrame(rows)

    def _name_figures(self, point: Point) -> dict[str, float]:
        return dict(zip(self.objective_names, point.objectives, strict=True)) | point.metrics

    def tabulate(self, title: str, figures: Mapping[str, list[str]], with_weights: bool) -> ShortTable:
        """Make a table of the points, in order along the slider.

        Args:
            title: The line above it.
            figures: By heading, a cell for each of `points`.
            with_weights: Whether the first column has the loss weights, and not the preference.
        """
        shares = [", ".join(f"{share:.2f}" for share in point.preference) for point in self.points]
        places = self._format_weights() if with_weights else {"preference": shares}
        columns = {**places, **figures} if len(self.objective_names) <= _MOST_WEIGHTS_SHOWN else figures
        if any(point.dominated for point in self.points):
            columns = {**columns, "dominated": ["yes" if point.dominated else "no" for point in self.points]}
        order = sorted(range(len(self.points)), key=lambda index: self.points[index].preference, reverse=True)
        return ShortTable(title, {name: [cells[index] for index in order] for name, cells in columns.items()})

    def _tabulate_figures(self) -> ShortTable:
        rows = [self._name_figures(point) for point in self.points]
        keys = list(rows[0]) if rows else self.objective_names
        figures = {key: [format_significant(row.get(key, math.nan)) for row in rows] for key in keys}
        title = f"{len(rows)} solutions on {self.split}, with a hypervolume of {format_significant(self.hypervolume)}"
        if all(point.weights for point in self.points) and len(self.objective_names) <= _MOST_WEIGHTS_SHOWN:
            figures = self._format_weights() | figures
        return self.tabulate(title, figures, with_weights=False)

    def _format_weights(self) -> dict[str, list[str]]:
        cells = [", ".join(map(format_weight, point.weights.values())) for point in self.points]
        return {f"weights ({', '.join(self.objective_names)})": cells}

    def __repr__(self) -> str:
        return self._tabulate_figures().to_text()

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return self._tabulate_figures().to_html()


class Refinement(BaseModel):
    """One solution's figures on validation, before and after it was trained further at its own loss weights."""

    before: Point = Field(description="The solution as it was frozen.")
    after: Point = Field(description="The solution after the further training.")
    steps: int = Field(description="The number of further updates.")

    @property
    def losses(self) -> tuple[float, float]:
        """The weighted sum of the objectives, before and after."""
        weights = self.before.weights.values()
        before, after = (sum(map(operator.mul, weights, point.objectives)) for point in (self.before, self.after))
        return before, after

    @property
    def gain(self) -> float:
        """The fall in the weighted sum, as a share of the size of its terms. It is negative if the sum rose."""
        before, after = self.losses
        size = sum(map(operator.mul, self.before.weights.values(), map(abs, self.before.objectives)))
        return (before - after) / (size or 1)

    def __str__(self) -> str:
        before, after = (format_significant(loss, 4) for loss in self.losses)
        return (
            f"Refined at {format_weights(self.before.weights)} for {self.steps:,} steps: on validation, the weighted "
            f"loss went from {before} to {after} ({-self.gain:+.1%}).{'' if self.gain >= 0 else ' It is not kept.'}"
        )


class Challenger(BaseModel):
    """A conventional model that learned only the tasks, from the same rows. Its points have no preference."""

    name: str = Field(description="The kind of model.")
    validation: Point = Field(description="Its figures on the validation rows.")
    test: Point = Field(description="Its figures on the test rows.")


ALL_CONSTANT = (
    "Every model on this front gives nearly everyone the same answer. Add more telling columns or, "
    "for a rare outcome, give the objective a `selection_rate` in place of any `threshold`."
)


class Summary(BaseModel):
    """All that is known about a trained model without running it."""

    description: Description = Field(description="The problem's title, objectives and metrics.")
    validation: Front = Field(description="The front on the validation rows.")
    test: Front | None = Field(description="The front on the test rows. Null if the problem has no test data.")
    curve: list[Point] = Field(
        description="Many preferences on validation, `dominated` among themselves. With two objectives they are in "
        "order and about equally far apart."
    )
    region: list[Point] = Field(description="On validation, the boundary of the region of interest, if there is one.")
    notes: list[str] = Field(description="Warnings about the data and the front.")
    rows: dict[str, int] = Field(description="The size of each split.")
    certifying_rows: int = Field(0, description="The validation rows on which a goal's `confidence` rests.")
    cross_fitted: bool = Field(False, description="Whether the validation rows are the training rows, out of fold.")
    algorithm: Algorithm | None = Field(None, description="What trained it. Null if that was the spec's method.")
    parameters: int = Field(description="The number of parameters of the conditioned network.")
    steps: int = Field(description="The number of updates that the run took.")
    best_step: int = Field(description="The step whose state the model holds.")
    seconds: float = Field(description="How long the run took.")
    training_seconds: float = Field(
        description="The part of `seconds` that was spent on steps, and not on loading or scoring."
    )
    device: str = Field(description="The device that it trained on.")
    processes: int = Field(1, description="How many trained it at its end, each on such a device.")
    challengers: list[Challenger] = Field(
        default=[], description="Conventional models of the same rows, for comparison."
    )
    encoders: dict[str, UsedEncoder] = Field({}, description="By column, the pretrained model that reads it.")
    base_model: UsedModel | None = Field(None, description="The language model that its adapters change.")
    prompts: list[str] = Field([], description="A few of a language model's held-out prompts, to try it on.")
    trained_thresholds: dict[str, float] = Field(
        {}, description="The thresholds that it was trained for, by objective, where they can be moved."
    )
    thresholds: dict[str, float] = Field({}, description="The thresholds that were moved after training, by objective.")
    weight_map: WeightRanges | ScaledWeights | None = Field(
        None,
        description="The loss weights along the slider: those of training, or else estimated from the curve.",
    )

    @model_validator(mode="after")
    def _fill_weights(self) -> Self:
        """Give every stored point its `weights`, in place."""
        if self.weight_map is None:
            best = [point for point in self.curve if not point.dominated]
            preferences, objectives = [point.preference for point in best], [point.objectives for point in best]
            self.weight_map = estimate_weights(preferences, objectives, len(self.description.objectives))
        self.to_weights([1.0] * len(self.description.objectives))  # a map that does not fit the objectives fails here
        for points in (self.curve, self.region, *(front.points for front in self.fronts)):
            for point in points:
                point.weights = point.weights or self.to_weights(point.preference)
        return self

    @property
    def has_trained_weights(self) -> bool:
        """Whether it was trained over ranges of loss weights, by which its solutions are then shown."""
        return isinstance(self.weight_map, WeightRanges)

    def to_weights(self, preference: Preference) -> dict[str, float]:
        """Return the loss weights, by name, that a `preference` stands for. Those of a dict are its own.

        Raises:
            InputError: If the preference is invalid.
        """
        assert self.weight_map is not None
        names = self.description.objective_names
        if isinstance(preference, Mapping):
            return dict(zip(names, list_weights(preference, names, self.weight_map), strict=True))
        weights = self.weight_map.to_weights(normalize_preference(preference, names))
        return {name: float(f"{weight:.12g}") for name, weight in zip(names, weights, strict=True)}

    def to_preference(self, preference: Preference) -> list[float]:
        """Return the position on the slider, which sums to 1, that a `preference` in either form stands for.

        Raises:
            InputError: If the preference is invalid.

        Warns:
            OutOfRangeWarning: If the model was not trained for the loss weights in a dict, or they lie beyond every
                slope of a table's front.
        """
        position, fault = self.find_preference(preference)
        if fault:
            warn_caller(fault, OutOfRangeWarning)
        return position

    def find_preference(self, preference: Preference) -> tuple[list[float], str | None]:
        """Return what `to_preference` returns for a `preference`, and in place of a warning its message or None."""
        assert self.weight_map is not None
        names = self.description.objective_names
        if not isinstance(preference, Mapping):
            return normalize_preference(preference, names), None
        found, fault = find_preference(list_weights(preference, names, self.weight_map), names, self.weight_map)
        # A stored point's own weights must give that very point, whatever was lost in rounding.
        stored = (*self.validation.points, *self.curve)
        same = next((point for point in stored if math.dist(point.preference, found) < 1e-9), None)
        if fault is None and self.description.inputs == "rows":
            fault = self._explain_weights_beyond_front(self.to_weights(preference), found, same)
        return found if same is None else list(same.preference), fault

    def _explain_weights_beyond_front(
        self, weights: dict[str, float], position: list[float], stored: Point | None
    ) -> str | None:
        """Say so if `weights` lie beyond every slope of the front, and their `position` is at its end.

        A table's losses differ so much in scale that a position which is mistaken for weights often does that. The
        own weights of the `stored` point at that position, if there is one, are no mistake.
        """
        if stored is not None and stored.weights == weights:
            return None
        front = [point for point in self.curve if not point.dominated]
        index = position.index(max(position))
        if not front or position[index] < _AT_AN_END or not all(weights.values()):  # a zero asks for an end
            return None
        least = min(front, key=lambda point: sum(map(operator.mul, weights.values(), point.objectives)))
        is_end = least.objectives[index] == min(point.objectives[index] for point in front)
        if not is_end and position[index] <= max(point.preference[index] for point in front):
            return None
        return (
            f"The loss weights {format_weights(weights)} lie beyond every slope of the front, so they give its end, at "
            f"the position {describe_preference(position)}. A dict is loss weights: for a position, give a list."
        )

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
        require_points(front)
        return front


def require_points(front: Front) -> None:
    """Raise MissingDataError if `front` has no points, because a threshold was moved without the data to score it."""
    if not front.points:
        raise MissingDataError("a figure at a moved threshold")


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
