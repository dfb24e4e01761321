"""The settings of the step strategy for a user's function. Times are shares of the run."""

from typing import Annotated, Literal

from pydantic import Field

from gmooar.schema.strategies import CrowdingReseeding, Reseeding, RunningRanges, StrategySettings, Tchebycheff


class AnnealedRanges(RunningRanges):
    """Running ranges that are held wide at first."""

    wide_until: float
    """When the ranges start to narrow."""
    narrowing: float
    """The factor by which the smallest range falls between `wide_until` and `until`."""


class VolumeReseeding(Reseeding):
    """Swaps vectors for candidates that add more hypervolume."""

    kind: Literal["volume"] = "volume"
    swaps: int
    """The most vectors that one reseeding replaces."""


class ExpertsSettings(StrategySettings):
    """Every expert trains on many vectors, and the best expert answers each."""

    strategy: Literal["experts"] = "experts"
    random_vectors: int
    """The number of fresh random vectors in each step, beside the reference vectors and the corners."""
    scalarizer: Tchebycheff
    ranges: AnnealedRanges
    reseeding: Annotated[CrowdingReseeding | VolumeReseeding, Field(discriminator="kind")]
    restarts: list[float]
    """When the least useful half of the experts start anew."""
