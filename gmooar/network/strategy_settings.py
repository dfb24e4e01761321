"""The settings of the step strategy for a user's network. Times are shares of the run."""

from typing import Annotated, Literal

from pydantic import Field

from gmooar.schema.base import Spec
from gmooar.schema.strategies import SparseMoves, StrategySettings, Tchebycheff, WeightedSum


class BalancedSum(Spec):
    """A weighted sum in which each objective is divided by the norm of its gradient."""

    kind: Literal["balanced_sum"] = "balanced_sum"
    only_rises_until: float
    """Until this time the norms can only rise. Otherwise a penalty could hold all solutions at its best before the
    other objectives have learned to resist it."""
    until: float
    """When the norms freeze."""
    steps_a_probe: int
    """The steps between probes, for each objective. Early probes are closer, as the norms then change fast."""
    weight: float
    """The weight of one probe in the running geometric mean."""


class Scouting(Spec):
    """A short run on each objective alone, before training, which shows how wide the ranges can be."""

    steps: int
    """The most steps on one objective."""
    most_of_run: float
    """The most steps on all objectives together, as a share of the run's steps."""
    counts_until: float
    """Until this time the scouted ranges raise the smallest ranges."""


class ProbedRanges(Spec):
    """Normalizes each objective by the corners' losses, which are measured now and then."""

    until: float
    """When the estimates freeze."""
    growing_reference: float
    """The normalized stand-in for a reference point that is still growing, which would favour the ends."""
    weight: float
    """The weight of one probe in the estimates."""
    steps_a_probe: int
    """The steps between probes, for each objective."""
    fewest_probes: int | None = None
    """Shortens the interval so that it fits this many times into the run. With stale ranges, a short run's solutions
    would lie beyond the reference point, and no vector would move."""
    range_of_progress: float
    """A range is at least this share of how far its objective has fallen."""
    scouting: Scouting | None = None


class GradientNormalization(Spec):
    """Divides a step's gradient by the usual norm at its vector."""

    weight: float
    """The weight of one step in the running means."""
    most_boost: float
    """The most that a gradient is scaled up, relative to that of the steepest vector. A penalty that has been met has
    almost no gradient left, and must not push on."""
    longest: float
    """The largest norm after normalization, for a corner that had come to rest and is then disturbed."""


class FrozenBatchNorm(Spec):
    """Late in the run, batch norm trains as it is used: a batch's own statistics undo part of its vector's effect."""

    start: float
    """When batch norm switches to its running statistics."""
    rate: float
    """The factor on the learning rates from then, since a frozen batch norm does not absorb a large step."""


class PerBatchSettings(StrategySettings):
    """Each batch trains one vector."""

    strategy: Literal["per-batch"] = "per-batch"
    random_vectors: int
    """The number of fresh random vectors in each step's pool, beside the reference vectors."""
    corner_share: float
    """The share of the batches that train a corner."""
    moves: SparseMoves
    scalarizer: Annotated[BalancedSum | Tchebycheff | WeightedSum, Field(discriminator="kind")]
    ranges: ProbedRanges
    gradient_normalization: GradientNormalization | None
    frozen_batch_norm: FrozenBatchNorm
