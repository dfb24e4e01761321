"""A goal, which selects one solution by what it must achieve, and the result of that selection."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StringConstraints, field_validator, model_validator

from gmooar import limits
from gmooar.schema.base import Spec, invalid
from gmooar.schema.description import Metric
from gmooar.schema.results import Point

Key = Annotated[str, StringConstraints(max_length=2 * limits.NAME_LENGTH)]
Bound = Annotated[float, Field(ge=-1e30, le=1e30)]
DEFAULT_CONFIDENCE = 0.9
MISTAKEN_GOAL = "mistaken_goal"
"""The code of the error for a goal that asks for the worst model, or has a limit outside its measure's range."""


class Goal(Spec):
    """What a solution must achieve. With nothing to optimise, it asks for the knee.

    A key is an objective's name or `<objective name>.<metric>`.
    """

    maximize: Key | None = None
    """The key of the measure to make as high as possible."""
    minimize: Key | None = None
    """The key of the measure to make as low as possible. Give this or `maximize`, and not both."""
    at_most: dict[Key, Bound] = {}
    """Upper limits, by key."""
    at_least: dict[Key, Bound] = {}
    """Lower limits, by key."""
    within: dict[Key, Annotated[Bound, Field(ge=0)]] = Field(
        default={}, description="How far a measure may fall short of the best that any preference reaches."
    )
    confidence: float = Field(
        DEFAULT_CONFIDENCE,
        ge=0,
        le=0.999,
        description="The limits that have bounds must hold in the population with this probability, from 0.5. "
        "With 0, every limit is judged as measured on validation.",
    )

    @field_validator("confidence", mode="before")
    @classmethod
    def _fill_confidence(cls, confidence: Any) -> Any:
        return DEFAULT_CONFIDENCE if confidence is None else confidence

    @field_validator("confidence")
    @classmethod
    def _refuse_low_confidence(cls, confidence: float) -> float:
        if 0 < confidence < 0.5:
            raise invalid(f"give a probability from 0.5 to 0.999, or 0 to judge limits as measured, not {confidence:g}")
        return confidence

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


def aim_for_best(metric: Metric) -> dict[str, Any]:
    """Return the field of a goal that asks for a `metric`'s best value, which is its lowest unless higher is better."""
    return {"maximize" if metric.better == "higher" else "minimize": metric.key}


class Selection(BaseModel):
    """The solution that was chosen for a goal, and whether it meets the goal's limits."""

    feasible: bool = Field(
        description="Whether `point` meets every limit: in the population for the keys in `bounds`, and on validation "
        "for the others. If none does, it is the nearest."
    )
    point: Point = Field(description="Chosen and scored on validation.")
    test: Point | None = Field(description="The same model on test. Null if it has no test figures.")
    met_on_test: bool | None = Field(
        description="Whether the limits are met on the test rows too. Null if there are no test figures."
    )
    rule: str = Field(description="The goal in words.")
    warnings: list[str] = Field(description="What to know before relying on the choice.")
    bounds: dict[str, float] = Field({}, description="The confidence bound at `point` of each limited key with one.")
    band: dict[str, list[float]] = Field(
        {},
        description="On a table, for each key of `bounds`, the bound at each point of the model's curve. It is empty "
        "for other kinds of problem.",
    )
    guarantee: str | None = Field(None, description="What is promised, and on what assumption, if anything is.")


def format_percent(confidence: float) -> str:
    """Format a `confidence` as a percentage, such as "95%" for 0.95."""
    return f"{100 * confidence:g}%"
