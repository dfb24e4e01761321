"""A goal, which selects one solution by what it must achieve, and the result of that selection."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StringConstraints, model_validator

from gmooar import limits
from gmooar.schema.base import Spec, invalid
from gmooar.schema.results import Point

Key = Annotated[str, StringConstraints(max_length=2 * limits.NAME_LENGTH)]
Bound = Annotated[float, Field(ge=-1e30, le=1e30)]


class Goal(Spec):
    """What a solution must achieve. With nothing to optimise, it asks for the knee.

    A key is an objective's name or `<objective name>.<metric>`.
    """

    maximize: Key | None = None
    minimize: Key | None = None
    at_most: dict[Key, Bound] = {}
    at_least: dict[Key, Bound] = {}
    within: dict[Key, Annotated[Bound, Field(ge=0)]] = Field(
        default={}, description="How far a measure may fall short of the best that any preference reaches."
    )
    confidence: float | None = Field(
        None, ge=0.5, le=0.999, description="If given, the limits must hold in the population with this probability."
    )

    @model_validator(mode="after")
    def _refuse_two_aims(self) -> Self:
        if self.maximize is not None and self.minimize is not None:
            raise invalid("give maximize or minimize, not both")
        return self

    @property
    def limited(self) -> bool:
        """Whether the goal sets any limit, in `at_most`, `at_least` or `within`."""
        return bool(self.at_most or self.at_least or self.within)

    @property
    def measures(self) -> set[str]:
        """The keys that the goal optimises or limits."""
        return {key for key in (self.maximize, self.minimize, *self.at_most, *self.at_least, *self.within) if key}


GoalLike = Goal | Mapping[str, Any]


class Selection(BaseModel):
    """The solution that was chosen for a goal, and whether it meets the goal's limits."""

    feasible: bool = Field(
        description="Whether `point` meets every limit: on validation or, with `confidence`, in the population. "
        "If none does, it is the nearest."
    )
    point: Point = Field(description="Chosen and scored on validation.")
    test: Point | None = Field(description="The same model on test. Null if the problem has no test data.")
    met_on_test: bool | None = Field(description="Null if the problem has no test data.")
    rule: str
    warnings: list[str]
    bounds: dict[str, float] = Field({}, description="With `confidence`, each limited key's bound at `point`.")
    band: dict[str, list[float]] = Field({}, description="The same at each point of the model's curve.")
    guarantee: str | None = Field(None, description="What is promised, and on what assumption, if anything is.")


def format_percent(confidence: float) -> str:
    """Format a `confidence` as a percentage, such as "95%" for 0.95."""
    return f"{100 * confidence:g}%"
