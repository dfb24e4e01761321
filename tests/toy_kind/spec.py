"""The spec of a kind of problem that the product does not know: split money between assets, for return and risk."""

from typing import ClassVar, Literal

from pydantic import Field

from gmooar.schema.base import ProblemSpec
from gmooar.schema.description import Description, Metric, ObjectiveDescription


class PortfolioSpec(ProblemSpec):
    """Splits money between assets, of which the better paying ones are riskier."""

    title: ClassVar[str] = "Portfolio"
    implementation: ClassVar[str] = "tests.toy_kind.problem:PortfolioProblem"
    defaults_function: ClassVar[str] = "tests.toy_kind.defaults:choose_defaults"
    kind: Literal["portfolio"] = "portfolio"
    assets: int = Field(4, ge=2, le=20, description="How many assets there are.")

    def describe(self):
        metrics = [Metric(key="shortfall", label="Shortfall"), Metric(key="variance", label="Variance")]
        objectives = [
            ObjectiveDescription(name=m.key, type="money", goal=f"Lowest {m.key}", loss=m, plotted=m, headline=m)
            for m in metrics
        ]
        return Description(title=f"Portfolio of {self.assets} assets", objectives=objectives, inputs="markets")
