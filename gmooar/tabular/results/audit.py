"""The records of an audit: how a chosen solution does on a later file."""

from typing import Literal

from pydantic import BaseModel, Field

from gmooar.tabular.results.evidence import RowsEvidence


class LimitCheck(BaseModel):
    """Whether one limit of the goal holds on the audited file."""

    key: str = Field(description="The measure that is limited.")
    value: float | None = Field(description="The measure on the file. Null if the file cannot tell, as without labels.")
    holds: bool | None = Field(description="Whether that value meets the limit. Null if there is no value.")
    within_chance: bool | None = Field(description="Whether the limit lies inside its 95% interval, if it has one.")
    verdict: str = Field(description="All of this in a sentence.")


class Drift(BaseModel):
    """How far a column has moved from the held-out rows, on which the model was chosen and tested."""

    column: str = Field(description="The column's name.")
    psi: float = Field(description="The population stability index.")
    level: Literal["stable", "moderate", "major"] = Field(
        description="`moderate` from an index of 0.1 and `major` from 0.25, unless chance explains it."
    )
    change: str = Field(description="The band or category whose share moved most.")


class Audit(RowsEvidence):
    """One solution's figures on a later file, with its limits checked and the file's drift measured."""

    preference: list[float] = Field(description="The position of the slider that was audited.")
    labelled: bool = Field(description="Whether the file has labels.")
    measures: dict[str, float] = Field(description="The measures that the file can tell, by key.")
    on_test: dict[str, float] = Field(description="The same measures on the test split.")
    limits: list[LimitCheck] = Field(description="A check of each limit of the goal.")
    holds: bool | None = Field(
        description="False if a limit is broken. Else null if one cannot be told, or none is set."
    )
    drift: list[Drift] = Field(description="The drift of each column that was read, the largest first.")
    score_drift: list[Drift] = Field(description="The drift of each task's score.")
