"""The algorithms that can run in place of the method that a spec asks for."""

from pydantic import BaseModel, ConfigDict, Field


class Algorithm(BaseModel):
    """The algorithm that trained a model, where that was not the method that its spec names."""

    model_config = ConfigDict(frozen=True)
    title: str = Field(description="Its name on a page.")
    description: str = Field(description="One sentence on what it is.")
    advantage: str | None = Field(
        None, description="What it has that other methods lack, such as boosted trees. A comparison warns of it."
    )


FAIR_DECISION = Algorithm(
    title="Fair decision (trees and multipliers)",
    description="Boosted trees and a small network score each row once, and Lagrange multipliers, solved for each "
    "preference, shift the decisions to narrow the gap.",
    advantage="boosted trees",
)
FAIR_DECISION_ON_A_SCORE = Algorithm(
    title="Fair decision (your score and multipliers)",
    description="Your score is calibrated without changing its ranking, and Lagrange multipliers, solved for each "
    "preference, shift the decisions to narrow the gap.",
)
FAIR_DECISION_WITHOUT_TREES = Algorithm(
    title="Fair decision (multipliers)",
    description="A small network scores each row once, and Lagrange multipliers, solved for each preference, shift "
    "the decisions to narrow the gap.",
)
