"""What a table problem takes from the recipe."""

import math
from typing import Any, Self

from pydantic import Field

from gmooar.core.mlp import MlpShape
from gmooar.schema.base import Spec
from gmooar.schema.pretrained import UsedEncoder
from gmooar.tabular.analysis.challengers import Challengers
from gmooar.tabular.plain_training import PlainTraining
from gmooar.tabular.postprocessing.boosting import Boosting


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


class WarmStart(PlainTraining):
    weight_decay: float


class TableSettings(Spec):
    network: TableNetwork
    encoding: EncodingSettings
    objectives: dict[str, dict[str, Any]] = {}
    """By type."""
    boosting: Boosting | None = None
    shifted: bool = False
    """Whether the network is a `ShiftedClassifier` even without `boosting`."""
    encoders: dict[str, UsedEncoder] = {}
    """By column. No rule gives them: a run adds those that it found, and so resumes with the same."""
    warm_start: WarmStart | None = None
    """Before fine-tuning, on the frozen embeddings: a random network's gradients would spoil the encoder."""
    challengers: Challengers | None = None
    steering: Steering | None = None
    """The validation rows that choose the best state. Without it, all do."""

    @property
    def is_shifted(self) -> bool:
        return self.shifted or self.boosting is not None
