"""The strict base class of the records that users fill in, and the type of their names."""

import difflib
from collections.abc import Sequence
from typing import Annotated, Any, LiteralString, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from gmooar import limits


class StrictRecord(BaseModel):
    """An immutable record that refuses unknown fields, infinities and NaN."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_field(cls, given: Any) -> Any:
        """Refuse an unknown field that is spelled nearly like one that was not given, and name that one."""
        if not isinstance(given, dict) or cls.model_config.get("extra") != "forbid":
            return given
        fields = cls.model_fields
        for name in given:
            if name in fields or not isinstance(name, str) or len(name) > limits.NAME_LENGTH:
                continue
            nearest = difflib.get_close_matches(name.lower(), fields.keys() - given.keys(), n=1, cutoff=0.7)
            if nearest:
                error = invalid(f"there is no such field: did you mean `{nearest[0]}`?", code="extra_forbidden")
                raise ValidationError.from_exception_data(
                    cls.__name__, [{"type": error, "loc": (name,), "input": given[name]}]
                )
        return given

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
