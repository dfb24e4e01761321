"""What a language model and its adapters take from the recipe. This module imports no torch."""

from typing import ClassVar

from pydantic import Field

from gmooar.schema.base import Spec
from gmooar.schema.pretrained import UsedModel
from gmooar.schema.recipe import ConditionerSettings


class LanguageSettings(Spec):
    """Which base model a run tunes."""

    base: UsedModel | None = None
    """It has no default: a run adds the one that it found, and so resumes with the same."""


class AdaptersSettings(ConditionerSettings):
    """Each objective has a low-rank update of the base model, and one more is shared."""

    kind: ClassVar[str] = "adapters"
    gain: float = Field(gt=0)
    most_shared_gain: float = Field(gt=0)
    """The shared update learns from more rows, so it has a factor of as many objectives as share it, up to this."""
