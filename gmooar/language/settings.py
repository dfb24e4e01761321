"""What a language model and its adapters take from the recipe. This module imports no torch."""

from typing import ClassVar

from pydantic import Field

from gmooar.schema.base import Spec
from gmooar.schema.pretrained import UsedModel
from gmooar.schema.recipe import ConditionerSettings


class LanguageSettings(Spec):
    """Which base model a run tunes."""

    base: UsedModel | None = None
    """None until a run records the revision that it found, so that it resumes with the same one."""


class AdaptersSettings(ConditionerSettings):
    """Each objective has a low-rank update of the base model, and one more is shared."""

    kind: ClassVar[str] = "adapters"
    gain: float = Field(gt=0)
    most_shared_gain: float = Field(gt=0)
    """The cap on the shared update's factor. That is the number of objectives that share the update, since it learns
    from the rows of them all."""
