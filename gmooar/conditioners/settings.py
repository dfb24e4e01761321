"""The settings of the conditioners that several kinds of problem use. This module imports no torch."""

from typing import ClassVar

from pydantic import Field

from gmooar.schema.loss_weights import Range
from gmooar.schema.recipe import ConditionerSettings


class SliderSettings(ConditionerSettings):
    """The settings of a conditioner whose vector may stand for loss weights."""

    weight_ranges: list[Range | None] | None = None
    """Each objective's range as the user gave it, or None for one that training finds. Without the list, the vector
    does not stand for loss weights."""


class FilmSettings(SliderSettings):
    """The settings of FiLM, in which a small generator turns the vector into a scale and a shift for each channel."""

    kind: ClassVar[str] = "film"
    generator_width: int = Field(ge=0, le=1024)
    """The generator's number of hidden units. With 0, the generator is linear."""
    input_scale: float
    """With m objectives, the generator's input is `input_scale * sqrt(m) * (vector - 1 / m)`."""
    starts_as_plain: bool
    """Whether every solution starts as the base model."""
    layers_at_full_gain: float | None = Field(None, gt=0)
    """With more layers than this, scales and shifts shrink in proportion, since their effects compound."""


class LowRankSettings(ConditionerSettings):
    """The settings of low-rank conditioning, in which the vector mixes one update of the weights for each objective."""

    kind: ClassVar[str] = "low-rank"
    gain: float = Field(gt=0)
    """An update is multiplied by `gain / sqrt(rank)`. Above 1, it learns faster than the shared weight."""


class OffsetsSettings(SliderSettings):
    """The settings of conditioning by offsets of the weights, which are interpolated along each loss weight's range."""

    kind: ClassVar[str] = "offsets"
    knots: int = Field(3, ge=2, le=16)
    """The number of offsets along each range."""
    full_budget: int = Field(500_000, ge=0, le=250_000_000)
    """Matrices get an offset for each entry, the smallest first, until these hold so many numbers. The others get
    low-rank offsets."""
    scale: float = Field(0.6, gt=0)
    """The factor on all offsets. Under Adam, it is how fast they learn beside the shared weights."""
    row_factor: float = Field(2.5, gt=0)
    """A further factor on the rows' gains."""
    low_rank_gain: float = Field(6, gt=0)
    """A low-rank offset is further multiplied by `low_rank_gain / sqrt(rank)`."""
