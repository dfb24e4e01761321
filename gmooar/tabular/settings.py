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
    """The shape of a table's MLP.

    Attributes:
        starts_constant: Whether the last bias starts at the outputs of the best model that ignores its inputs.
        units_an_output: The least width of a hidden layer, for each output.
        most_units_for_outputs: The most that this rule widens a layer to.
    """

    starts_constant: bool = False
    units_an_output: int = 0
    most_units_for_outputs: int = Field(0, le=1024)

    def widen_for(self, outputs: int) -> Self:
        """Return a copy whose hidden layers are wide enough for this many `outputs`."""
        needed = min(self.units_an_output * outputs, self.most_units_for_outputs)
        return self.model_copy(update={"widths": [max(width, needed) for width in self.widths]})


class Bins(Spec):
    """How many bins encode a column of numbers.

    Attributes:
        root_divisor: What the square root of the number of rows is divided by.
        fewest: The lower limit on the result.
        most: The upper limit.
    """

    root_divisor: float
    fewest: int
    most: int

    def count_for(self, rows: int) -> int:
        """Return the number of bins for this many training `rows`."""
        return min(max(round(math.sqrt(rows) / self.root_divisor), self.fewest), self.most)


class EncodingSettings(Spec):
    """How a table's cells become features.

    Attributes:
        features_a_kind: The budget of features that all number columns share. Category columns share one as large.
        bins: How many bins encode a number. Without them, numbers and one-hot features are standardised.
        embedding_length: The length that a column's embeddings are scaled to.
        rows_a_value: How many training rows must hold a category or a number for the model to store it. None, as in
            the paper's protocol and in recipes before format 3, takes all values as they stand.
    """

    features_a_kind: int
    bins: Bins | None = None
    embedding_length: float = 1
    rows_a_value: int | None = None


class EarlyStoppingRows(Spec):
    """How many validation rows choose the best state. The others are reserved for confidence bounds.

    Attributes:
        share: Their share of the validation rows.
        most: The upper limit on their number.
    """

    share: float = Field(gt=0, lt=1)
    most: int = Field(ge=2)

    def count_for(self, rows: int) -> int:
        """Return their number, which is at least 2, for this many validation `rows`."""
        return min(max(round(self.share * rows), 2), self.most)


class Boosting(Spec):
    """The boosted trees whose outputs are averaged with the network's.

    Attributes:
        share: The trees' weight in the average.
        trees: The number of boosting rounds.
        leaves: The most leaves in a tree.
        depth: The greatest depth of a tree.
        learning_rate: The shrinkage of each tree.
        rows_a_leaf: The fewest rows in a leaf.
        l2: The L2 penalty on the leaves' values.
        columns_a_split: The share of the columns that each split considers.
        rows_a_category: The fewest rows that give a category its own rank. A rarer one is ranked as an unknown one is,
            or its rank would reveal its rows' labels.
        most_cells: The most rows times columns to fit on.
        patience: If given, boosting stops after this many rounds without a gain on some rows that are held back.
    """

    share: float = Field(ge=0, le=1)
    trees: int = Field(ge=1, le=1000)
    leaves: int = Field(ge=2, le=MOST_LEAVES)
    depth: int
    learning_rate: float
    rows_a_leaf: int
    l2: float
    columns_a_split: float
    rows_a_category: int
    most_cells: int
    patience: int | None = None


class Challengers(Spec):
    """Size limits for the challengers: the standard linear and tree models that a front is compared with.

    Attributes:
        most_cells: The most rows times columns to fit on.
        most_outputs: With more outputs, no challenger is fitted, since each output takes a hundred trees.
    """

    most_cells: int
    most_outputs: int


class BaseModelTraining(Spec):
    """A short run of the base model, on the tasks alone."""

    steps: int
    learning_rate: float
    batch_size: int


class WarmStart(BaseModelTraining):
    """A short run before training, such as on the frozen embeddings before the encoders learn."""

    weight_decay: float


class PilotSettings(BaseModelTraining):
    """A short run for each candidate weight decay.

    Attributes:
        weight_decays: The candidates.
        judged_share: The share of the training rows that is held back to compare them on.
    """

    weight_decays: list[float]
    judged_share: float

    def choose_weight_decay(self, problem: Any) -> float:
        """Return the candidate with the lowest loss on the held-back rows of a table `problem`."""
        from gmooar.tabular.pilot import choose_weight_decay

        return choose_weight_decay(problem, self)


class MultipliersSettings(ConditionerSettings):
    """The settings of the conditioner that shifts one scorer's decisions by Lagrange multipliers."""

    kind: ClassVar[str] = "multipliers"
    knots: int = Field(ge=2, le=1000)
    """About how many solutions' multipliers are stored."""


class TunedEncodersSettings(FilmSettings):
    """FiLM conditions the network, and low-rank updates condition the encoders."""

    kind: ClassVar[str] = "low-rank encoders"
    encoder_rank: int = Field(ge=1, le=limits.RANK)
    gain: float = Field(gt=0)


class TableSettings(Spec):
    """The `problem` part of a table's recipe.

    Attributes:
        network: The shape of the MLP.
        encoding: How cells become features.
        objectives: Further settings for each type of objective.
        boosting: The trees of a scorer's classifications, if they have any.
        regression_boosting: Those of its regressions.
        shifted: Whether the network is a scorer with a decision layer even without `boosting`.
        folds: How many members the scorer has, each of which leaves out one fold of the training rows.
        cross_fitted: Whether the validation rows join those folds, and validation is on all of them, out of fold.
        holds_labels_shares: Whether a classification holds its labels' shares where its plain decision would be
            nearly constant, or where it has over two classes and a gap.
        volume_pilot: For a penalized network, the short run that finds out whether a decision would be nearly constant.
        reports_accurate_end: Whether a penalized network's probabilities are those of its most accurate solution.
        encoders: The pretrained encoder of each column. They have no default: a run adds those that it found, and so
            resumes with the same.
        warm_start: Training on the frozen embeddings before fine-tuning, since a random network's gradients would
            spoil the encoder.
        challengers: Size limits for the challengers, or None to fit none.
        steering: How many validation rows choose the best state. Without it, all do.
    """

    network: TableNetwork
    encoding: EncodingSettings
    objectives: dict[str, dict[str, Any]] = {}
    boosting: Boosting | None = None
    regression_boosting: Boosting | None = None
    shifted: bool = False
    folds: int = Field(1, ge=1, le=10)
    cross_fitted: bool = False
    holds_labels_shares: bool = False
    volume_pilot: WarmStart | None = None
    reports_accurate_end: bool = False
    encoders: dict[str, UsedEncoder] = {}
    warm_start: WarmStart | None = None
    challengers: Challengers | None = None
    steering: EarlyStoppingRows | None = None

    @property
    def is_shifted(self) -> bool:
        """Whether the network is a scorer with a decision layer."""
        return self.shifted or self.boosting is not None
