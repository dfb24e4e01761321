"""What a user's function and its experts take from the recipe. This module imports no torch."""

from typing import ClassVar

from pydantic import Field

from gmooar.schema.base import Spec
from gmooar.schema.mlp import MlpShape
from gmooar.schema.recipe import ConditionerSettings


class FunctionSettings(MlpShape):
    """The network that gives a design, and how designs are kept within their bounds and constraints."""

    largest_logit: float
    """Logits are clamped to this magnitude, which keeps a variable just off its bounds."""
    inward_slope: float
    """The least slope of the sigmoid for a gradient that pulls a variable away from its nearer bound."""
    penalty: float = 0
    """The weight of a design's distance outside the constraints, in units of each objective's spread."""


class Ranking(Spec):
    """The arguments of the smooth Tchebycheff by which an expert is the best."""

    smoothing: float = Field(gt=0)
    utopia: float
    augmentation: float


class ExpertsConditionerSettings(ConditionerSettings):
    """Several small networks each propose a design for a vector, and the best one answers."""

    kind: ClassVar[str] = "experts"
    count: int = Field(ge=2, le=64)
    width: int = Field(ge=1, le=256)
    generator_width: int
    input_scale: float
    ranking: Ranking
