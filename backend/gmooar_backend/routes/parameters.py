"""Parameters that several routes take."""

from typing import Annotated, Any, TypeVar

from fastapi import Depends, Form, Header, Query, Request
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, TypeAdapter, ValidationError

from gmooar import limits
from gmooar.errors import InputError, format_error
from gmooar.io.datasets import ReadOptions
from gmooar.schema import preference
from gmooar.schema.base import Name
from gmooar.schema.goal import Goal
from gmooar_backend.services import Services

M = TypeVar("M", bound=BaseModel)


class Body(BaseModel):
    """The base of request bodies, which refuse unknown fields."""

    model_config = ConfigDict(extra="forbid")


def parse_json(model: type[M], text: str, field: str) -> M:
    """Parse JSON that came in a form field or a query parameter.

    Args:
        model: The pydantic model to validate against.
        text: The JSON.
        field: The name under which an error is reported.

    Raises:
        InputError: If the text does not fit the model.
    """
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise InputError(field, format_error(error)) from None


async def _get_services(request: Request) -> Services:
    return request.app.state.services


def _parse_read_options(options: Annotated[str, Form(description="ReadOptions, as JSON.")] = "{}") -> ReadOptions:
    return parse_json(ReadOptions, options, "options")


def _parse_preference(
    text: Annotated[str, Query(alias="preference", examples=["0.7,0.3", "rate=1,mse=100"])],
) -> preference.Preference:
    return preference.parse_preference(text)


async def _get_thresholds(
    threshold: Annotated[
        list[str] | None,
        Query(
            max_length=limits.OBJECTIVES, description="Moves a threshold: 0.7 or, with several, approved=0.7 for each."
        ),
    ] = None,
) -> tuple[str, ...]:
    return tuple(threshold or ())


def _parse_goal(
    goal: Annotated[str | None, Query(description="What `select` was asked, as JSON.")] = None,
) -> Goal | None:
    return parse_json(Goal, goal, "goal") if goal else None


QueryThresholds = Annotated[tuple[str, ...], Depends(_get_thresholds)]
QueryGoal = Annotated[Goal | None, Depends(_parse_goal)]
Backend = Annotated[Services, Depends(_get_services)]
Options = Annotated[ReadOptions, Depends(_parse_read_options)]
QueryPreference = Annotated[preference.Preference, Depends(_parse_preference)]
_Position = Annotated[list[Annotated[float, Field(strict=True)]], Field(max_length=limits.OBJECTIVES)]
_Weights = Annotated[dict[Name, Annotated[float, Field(strict=True)]], Field(max_length=limits.OBJECTIVES)]
_POSITION: TypeAdapter[list[float]] = TypeAdapter(_Position)
_WEIGHTS: TypeAdapter[dict[str, float]] = TypeAdapter(_Weights)


def _validate_preference(value: Any) -> preference.Preference:
    """Validate a value as the one form that it has, since a union would report the errors of both."""
    return _WEIGHTS.validate_python(value) if isinstance(value, dict) else _POSITION.validate_python(value)


Preference = Annotated[
    preference.Preference, PlainValidator(_validate_preference, json_schema_input_type=_Position | _Weights)
]
Limit = Annotated[int, Query(ge=1, le=limits.SNAPSHOTS)]
Offset = Annotated[int, Query(ge=0, le=2**31 - 1)]
IdempotencyKey = Annotated[
    str | None,
    Header(max_length=limits.NAME_LENGTH, pattern="^[ -~]+$", description="A repeat with the same key queues nothing."),
]
IdQuery = Annotated[str | None, Query(pattern="^[0-9a-f]{12}$")]
