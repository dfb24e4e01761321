"""What a language model and its adapters take from the recipe. This module imports no torch."""

import datetime
from typing import ClassVar

from pydantic import Field

from gmooar.schema.base import Spec
from gmooar.schema.pretrained import UsedModel
from gmooar.schema.recipe import ConditionerSettings


class LanguageSettings(Spec):
    """What a run records as it finds it, so that it resumes with the same tokens. Each is None until then."""

    base: UsedModel | None = None
    """The base model and its revision."""
    date: datetime.date | None = None
    """The day that a chat template prints as today."""


class AdaptersSettings(ConditionerSettings):
    """Each objective has a low-rank update of the base model, and one more is shared."""

    kind: ClassVar[str] = "adapters"
    gain: float = Field(gt=0)
    most_shared_gain: float = Field(gt=0)
    """The cap on the shared update's factor. That is the number of objectives that share the update, since it learns
    from the rows of them all."""
