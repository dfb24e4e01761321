"""GMOOAR's part of a recipe."""

from typing import Annotated

from pydantic import Field

from gmooar.methods.levelling import Levelling
from gmooar.methods.lower_level import BestExpert, OnPath, Scalarised
from gmooar.methods.normalisation import AmongVectors, Annealed, NoNormalisation, Probed, Running
from gmooar.methods.reference_vectors import VectorSettings
from gmooar.methods.reseeding import ByCrowding, ByVolume
from gmooar.methods.sampling import AlongCurve, Joint, Learned, PerBatch, PerRow, PerText, RoundRobin
from gmooar.methods.scalarisation import BalancedSum, CosinePenalised, RawSum, Tchebycheff, WeightedSum
from gmooar.methods.settling import FrozenStatistics, WeightAverage
from gmooar.schema.base import Spec

_BY_KIND = Field(discriminator="kind")


class PerObjective(Spec):
    weight_floor: list[float]
    """Added to each objective's weight in the loss."""
    smallest_range: list[float]
    """Differences below this are noise, which normalising must not blow up."""
    ideal_is_zero: list[bool]


class Parts(Spec):
    sampler: Annotated[Learned | AlongCurve | Joint | PerRow | PerBatch | PerText | RoundRobin, _BY_KIND]
    normalisation: Annotated[NoNormalisation | Running | Annealed | Probed | AmongVectors, _BY_KIND]
    scalariser: Annotated[WeightedSum | RawSum | BalancedSum | Tchebycheff | CosinePenalised, _BY_KIND]
    loss: Annotated[Scalarised | BestExpert | OnPath, _BY_KIND]
    vectors: VectorSettings
    per_objective: PerObjective
    reseeding: Annotated[ByCrowding | ByVolume, _BY_KIND] | None = None
    average: WeightAverage | None = None
    frozen_statistics: FrozenStatistics | None = None
    levelling: Levelling | None = None
