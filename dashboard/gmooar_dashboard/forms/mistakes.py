"""What is wrong with a filled-in form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gmooar_dashboard.forms.answers import Path


@dataclass(frozen=True)
class Mistake:
    """One thing to put right.

    Attributes:
        paths: The fields at fault. There are none if it is about the whole form.
        message: What to do about it.
        is_omission: Whether a question is merely unanswered, which is no fault until Train is pressed.
        stand_ins: Values, by field, with which the rest of the form can be checked. Any other field at fault is
            emptied for that.
    """

    paths: Sequence[Path]
    message: str
    is_omission: bool = False
    stand_ins: Mapping[Path, Any] = field(default_factory=dict)
