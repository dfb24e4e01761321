"""The strict base class of the records that users fill in, and the type of their names."""

from collections.abc import Sequence
from typing import Annotated, Any, LiteralString, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints
from pydantic_core import PydanticCustomError

from gmooar import limits


class StrictRecord(BaseModel):
    """An immutable record that refuses unknown fields, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    def with_defaults(self, **defaults: Any) -> Self:
        """Return a copy in which each field that is None takes its value from `defaults`."""
        unset = {name for name in type(self).model_fields if getattr(self, name) is None}
        return self.model_copy(update={name: value for name, value in defaults.items() if name in unset})


def invalid(cause: str, *, code: LiteralString = "value_error", fields: Sequence[str] = ()) -> PydanticCustomError:
    """Build the error that a validator raises. Pydantic would add a prefix to a ValueError's message.

    Args:
        cause: The message.
        code: A name for the rule that is broken, which becomes the error's `type`.
        fields: If the mistake lies in some parts of the validated value, their dotted paths below it.
    """
    return PydanticCustomError(code, "{cause}", {"cause": cause, "fields": list(fields)})


def _require_storable(text: str) -> str:
    if "\0" in text:  # PostgreSQL refuses it
        raise invalid("must not hold a NUL character")
    return text


Name = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.NAME_LENGTH),
    AfterValidator(_require_storable),
]
