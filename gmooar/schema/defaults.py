"""The record of a run's defaults, which each kind of problem fills in with a function in its `defaults.py`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from gmooar.schema.base import Spec, SpecDefaults, Training
from gmooar.schema.recipe import SCHEDULES, ConditionerSettings, FallingSchedule, Optimiser, Scoring, StepSchedule

if TYPE_CHECKING:
    from gmooar.io.table import Table

_S = TypeVar("_S", bound=Spec)

_SGD_LEARNING_RATE = 0.05


def with_changes(record: _S, **changes: Any) -> _S:
    """Copy a `record` with `changes` to some fields. Unlike `model_copy`, this validates their names and values."""
    return type(record)(**(dict(record) | changes))


@dataclass(frozen=True)
class DataFacts:
    """What a default may depend on, beside the spec.

    Attributes:
        rows: The training rows: an estimate while a spec is checked, and the true count once the data is split.
        objectives: How many objectives there are.
        table: The user's table, if the problem has one.
    """

    rows: float
    objectives: int
    table: "Table | None" = None


@dataclass(frozen=True)
class ObjectiveFacts:
    """What is known of each objective once the problem is built, in the objectives' order.

    Attributes:
        loss_scales: How large the objective is before training.
        ideal_is_zero: Whether its best value is known to be 0, as a gap's is.
    """

    loss_scales: list[float]
    ideal_is_zero: list[bool]


class RateBySize(Spec):
    """A learning rate that falls from `most` to `least` as a network grows beyond `up_to_weights`."""

    most: float
    up_to_weights: int
    least: float

    def compute(self, weights: int) -> float:
        """Compute the rate for a network with this number of `weights`, to two significant digits.

        The rate that a layer tolerates is inversely proportional to its width, which is about the root of its size.
        """
        rate = max(self.most * min(self.up_to_weights / weights, 1) ** 0.5, self.least)
        return float(f"{rate:.2g}")


class Pilot(Protocol):
    """Short runs before training, which choose the weight decay."""

    def choose_weight_decay(self, problem: Any) -> float:
        """Choose the weight decay for a `problem`, which is of the kind whose defaults supplied this pilot."""


@dataclass(frozen=True)
class Defaults:
    """Every value that a run takes unless its spec says otherwise.

    Attributes:
        spec: What fills in the fields that the spec leaves out. The other attributes become the recipe.
        problem: The problem's settings, as its class's `Settings` reads them.
        conditioner: The kind of conditioner, and its settings.
        method: Makes the method's settings. A kind gives GMOOAR's, and any other method replaces them.
        optimiser: How the weights step.
        schedule: How the learning rates change.
        scoring: How much scoring the run can afford.
        conditioned_layers: The start and stop of the slice of the problem's layers that the conditioner changes.
        precision: The dtype of a trained model. None leaves it as it was trained.
        cheap_to_score: Whether `select` may search between the stored points.
        pilot: If given, it chooses the optimiser's weight decay.
        learning_rate_by_size: Gives the learning rate where `spec` has none, once the network is built.
        row_bytes: The least that a row's activations take under one vector, as measured; 0 if it is not known.
        vectors_share_a_batch: Whether one step holds a batch's activations for all solutions at once.
    """

    spec: SpecDefaults
    problem: Spec
    conditioner: ConditionerSettings
    method: Callable[[ObjectiveFacts], Spec] | None
    optimiser: Optimiser
    schedule: FallingSchedule | StepSchedule
    scoring: Scoring
    conditioned_layers: tuple[int | None, int | None] = (None, None)
    precision: Literal["float32", "float64"] | None = None
    cheap_to_score: bool = False
    pilot: Pilot | None = None
    learning_rate_by_size: RateBySize | None = None
    row_bytes: int = 0
    vectors_share_a_batch: bool = False

    def with_spec(self, **changes: Any) -> "Defaults":
        """Return a copy with `changes` to some fields of `spec`."""
        return replace(self, spec=with_changes(self.spec, **changes))

    def with_learning_rate(self, learning_rate: float) -> "Defaults":
        """Return a copy with a fixed `learning_rate`, which does not depend on the network's size."""
        training = with_changes(self.spec.training, learning_rate=learning_rate)
        return replace(self.with_spec(training=training), learning_rate_by_size=None)

    def with_user_choices(self, training: Training) -> "Defaults":
        """Return a copy that follows the optimizer, scheduler, weight decay and clipping in a spec's `training`."""
        defaults, optimiser = self, self.optimiser
        if training.optimizer:
            optimiser = with_changes(optimiser, kind=training.optimizer, muon_rate=0, offset_decay=0)
        if training.optimizer == "sgd":
            defaults = defaults.with_learning_rate(_SGD_LEARNING_RATE)
        if training.max_grad_norm:
            optimiser = with_changes(optimiser, max_grad_norm=training.max_grad_norm)
        if training.weight_decay is not None:
            optimiser = with_changes(optimiser, weight_decay=training.weight_decay)
            defaults = replace(defaults, pilot=None)
        schedule = SCHEDULES[training.scheduler] if training.scheduler else self.schedule
        return replace(defaults, optimiser=optimiser, schedule=schedule)


def choose_training(
    rows: float,
    *,
    steps: int,
    batches_an_epoch: int,
    batch_size: tuple[int, int],
    epochs: tuple[int, int],
    learning_rate: float,
    vector_learning_rate: float,
) -> Training:
    """Fit a run's batch size and number of epochs to the size of its data.

    A small table needs many epochs to make enough steps, and a huge one is learned in a few.

    Args:
        rows: The number of training rows.
        steps: About how many steps to take.
        batches_an_epoch: About how many batches to cut the rows into. The batch size is rounded to a power of two.
        batch_size: The smallest and the largest batch size.
        epochs: The fewest and the most epochs.
        learning_rate: The weights' learning rate, which is returned unchanged.
        vector_learning_rate: The reference vectors' learning rate, which is returned unchanged.
    """
    rows = max(rows, 1)
    size = min(max(2 ** round(math.log2(rows / batches_an_epoch)), batch_size[0]), batch_size[1])
    passes = round(min(max(steps * size / rows, epochs[0]), epochs[1]))
    return Training(
        epochs=passes, batch_size=size, learning_rate=learning_rate, vector_learning_rate=vector_learning_rate
    )
