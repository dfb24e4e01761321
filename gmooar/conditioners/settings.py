"""The settings of the conditioners that several kinds of problem use. This module imports no torch."""

from typing import ClassVar

from pydantic import Field

from gmooar.schema.recipe import ConditionerSettings


class FilmSettings(ConditionerSettings):
    """A small generator turns the vector into a scale and a shift for each channel."""

    kind: ClassVar[str] = "film"
    generator_width: int = Field(ge=0, le=1024)
    """Its hidden units. With 0 it is linear."""
    input_scale: float
    """The generator reads the vector's offset from the even one, times this and the root of the objectives."""
    starts_as_plain: bool
    """Whether every solution starts as the base model."""
    layers_at_full_gain: float | None = Field(None, gt=0)
    """With more layers than this, scales and shifts shrink in proportion, since their effects compound."""


class LowRankSettings(ConditionerSettings):
    """Each objective has a low-rank update of the weights, and the vector mixes them."""

    kind: ClassVar[str] = "low-rank"
    gain: float = Field(gt=0)
    """The factor on an update, times the root of the rank. Above 1, it learns faster than the shared weight."""
