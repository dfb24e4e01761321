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
        stand_ins: By field, values with which the rest of the form can be checked. A field at fault that has none
            is emptied for that.
    """

    paths: Sequence[Path]
    message: str
    is_omission: bool = False
    stand_ins: Mapping[Path, Any] = field(default_factory=dict)

    @property
    def replacements(self) -> dict[Path, Any]:
        """The values that take the mistake out of the form, for every field that it involves."""
        return dict.fromkeys(self.paths) | dict(self.stand_ins)
