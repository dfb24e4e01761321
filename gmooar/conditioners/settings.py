"""The settings of the conditioners that several kinds of problem use. This module imports no torch."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from gmooar.schema.loss_weights import Range
from gmooar.schema.recipe import ConditionerSettings

_WIDE_RANGE = 2_000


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
    knots: int = Field(4, ge=3, le=16)
    """The number of the spline's control points along each range."""
    full_budget: int = Field(500_000, ge=0, le=250_000_000)
    """Matrices get an offset and a gain for each entry, the smallest first, until these hold so many numbers.
    The others get low-rank offsets."""
    gain_factor: float = Field(2, gt=0)
    """The factor on the log gains. Under Adam, it is how fast they learn beside the weights."""
    low_rank_gain: float = Field(4, gt=0)
    """A low-rank offset is multiplied by `low_rank_gain / sqrt(rank)`."""


def choose_knots(ranges: Sequence[Range | None] | None) -> int:
    """Choose the number of knots for the loss weights' `ranges`: more if one is wide, or is left for training to find.

    Such a range may end in a collapse, which spoils the solutions that share its knots.
    """
    is_wide = any(each is None or each[1] > _WIDE_RANGE * each[0] for each in ranges or [])
    return 5 if is_wide else 4
