"""What a table problem and its conditioners take from the recipe. This module imports no torch."""

import math
from typing import Any, ClassVar, Self

from pydantic import Field

from gmooar import limits
from gmooar.conditioners.settings import FilmSettings
from gmooar.schema.base import Spec
from gmooar.schema.mlp import MlpShape
from gmooar.schema.pretrained import UsedEncoder
from gmooar.schema.recipe import ConditionerSettings

MOST_LEAVES = 30  # a tree's leaves are the bits of one int32


class TableNetwork(MlpShape):
    starts_constant: bool = False
    """Whether it starts as the best model that ignores its inputs."""
    units_an_output: int = 0
    most_units_for_outputs: int = Field(0, le=1024)

    def widened_for(self, outputs: int) -> Self:
        needed = min(self.units_an_output * outputs, self.most_units_for_outputs)
        return self.model_copy(update={"widths": [max(width, needed) for width in self.widths]})


class Bins(Spec):
    root_divisor: float
    fewest: int
    most: int

    def for_rows(self, rows: int) -> int:
        return min(max(round(math.sqrt(rows) / self.root_divisor), self.fewest), self.most)


class EncodingSettings(Spec):
    features_a_kind: int
    """Shared by all number columns, and likewise by all category columns."""
    bins: Bins | None = None
    """Without them, numbers and one-hot features are standardised."""
    embedding_length: float = 1
    rows_a_value: int | None = None
    """How many training rows must hold a category or a number for the model to store it.

    None, as in the paper's protocol and in recipes before format 3, takes all values as they stand.
    """


class Steering(Spec):
    share: float = Field(gt=0, lt=1)
    most: int = Field(ge=2)

    def of(self, rows: int) -> int:
        return min(max(round(self.share * rows), 2), self.most)


class Boosting(Spec):
    """The boosted trees whose logit is averaged with the network's."""

    share: float = Field(ge=0, le=1)
    """Of the averaged logit."""
    trees: int = Field(ge=1, le=1000)
    leaves: int = Field(ge=2, le=MOST_LEAVES)
    depth: int
    learning_rate: float
    rows_a_leaf: int
    l2: float
    columns_a_split: float
    rows_a_category: int
    """A rarer one is ranked as an unknown one is, or its rank would give its rows' labels away."""
    most_cells: int


class Challengers(Spec):
    """How large a problem the usual models are fitted on, to judge a front against."""

    most_cells: int
    most_outputs: int
    """Each takes a hundred trees."""


class PlainTraining(Spec):
    """A short run of the base model, on the tasks alone."""

    steps: int
    learning_rate: float
    batch_size: int


class WarmStart(PlainTraining):
    """A short run on the frozen embeddings, before the encoders learn."""

    weight_decay: float


class PilotSettings(PlainTraining):
    """A short run for each candidate weight decay."""

    weight_decays: list[float]
    judged_share: float
    """Of the training rows, held back to judge on."""

    def choose_weight_decay(self, problem: Any) -> float:
        """Gives the candidate with the lowest loss on the rows of a table problem that were held back."""
        from gmooar.tabular.pilot import choose_weight_decay

        return choose_weight_decay(problem, self)


class MultipliersSettings(ConditionerSettings):
    """A vector shifts one classifier's decisions by multipliers."""

    kind: ClassVar[str] = "multipliers"
    knots: int = Field(ge=2, le=1000)
    """At even steps of the fairness objective's weight, from 0 to 1."""


class TunedEncodersSettings(FilmSettings):
    """FiLM conditions the network, and low-rank updates condition the encoders."""

    kind: ClassVar[str] = "low-rank encoders"
    encoder_rank: int = Field(ge=1, le=limits.RANK)
    gain: float = Field(gt=0)


class TableSettings(Spec):
    network: TableNetwork
    encoding: EncodingSettings
    objectives: dict[str, dict[str, Any]] = {}
    """By type."""
    boosting: Boosting | None = None
    shifted: bool = False
    """Whether the network is a `ShiftedClassifier` even without `boosting`."""
    encoders: dict[str, UsedEncoder] = {}
    """By column. They have no default: a run adds those that it found, and so resumes with the same."""
    warm_start: WarmStart | None = None
    """Before fine-tuning, on the frozen embeddings: a random network's gradients would spoil the encoder."""
    challengers: Challengers | None = None
    steering: Steering | None = None
    """The validation rows that choose the best state. Without it, all do."""

    @property
    def is_shifted(self) -> bool:
        return self.shifted or self.boosting is not None
