"""How to present a problem to people: its objectives, their metrics, and the true front if it is known."""

import math
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

if TYPE_CHECKING:
    from gmooar.schema.results import Point


def significant(value: float, digits: int = 3) -> str:
    if math.isnan(value):
        return "no value"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if rounded == 0 or 10 ** (digits - 1) <= abs(rounded) < 1e9 else f"{rounded:#.{digits}g}"


class Metric(BaseModel):
    """A figure that people read. Its `key` indexes a point's `metrics` and can be used in `select`."""

    key: str
    label: str
    unit: Literal["percent", "points", "number"] = "number"
    better: Literal["lower", "higher"] | None = "lower"
    """None where neither way is, or it is not known."""
    explanation: str = ""

    @property
    def in_prose(self) -> str:
        label = self.label
        return label if label[:2].isupper() or label == self.key else label[0].lower() + label[1:]

    def format(self, value: float) -> str:
        """Three significant digits, with the unit."""
        if math.isnan(value):
            return significant(value)
        if self.unit == "number":
            return significant(value)
        return significant(100 * value) + ("%" if self.unit == "percent" else " points")


class ObjectiveDescription(BaseModel):
    name: str
    type: Literal["function", "loss", "classification", "regression", "fairness"] | str
    goal: str
    """What more weight buys, for the end of a slider: "Most accurate"."""
    loss: Metric
    """The minimised value in a point's `objectives`."""
    plotted: Metric
    """The loss in terms that people read; lower is better."""
    headline: Metric
    """The figure to quote."""
    beside: Metric | None = None
    """A figure that the headline would mislead without."""
    others: list[Metric] = []

    @property
    def metrics(self) -> list[Metric]:
        return [metric for metric in (self.headline, self.plotted, self.beside, *self.others, self.loss) if metric]


class Description(BaseModel):
    title: str
    objectives: list[ObjectiveDescription]
    inputs: str
    """A word for what a solution takes, such as "rows" or "prompts". It is "none" if the problem has no data."""
    bounds: list[tuple[float, float]] | None = None
    """Of a decision vector's variables, unless they are 0 and 1."""
    quick_rows: int | None = None
    """If a whole split takes too long to score while a slider moves, how many rows do not."""
    true_front: list[list[float]] | None = None

    @property
    def objective_names(self) -> list[str]:
        return [objective.name for objective in self.objectives]

    @property
    def has_data(self) -> bool:
        """Whether the objectives are measured on data, and so have splits and batches."""
        return self.inputs != "none"

    @property
    def keeps_rows(self) -> bool:
        """Whether a model keeps its validation and test rows in memory, and so can save them."""
        return self.inputs in ("rows", "prompts", "pictures")

    @property
    def quoted(self) -> list[Metric]:
        """The figures to show for a solution."""
        return list({m.key: m for o in self.objectives for m in (o.headline, o.beside) if m}.values())

    @property
    def reported(self) -> list[Metric]:
        """Those, and every other figure that does not repeat one of them."""
        return list({m.key: m for o in self.objectives for m in (o.headline, o.beside, *o.others) if m}.values())

    @property
    def metrics(self) -> dict[str, Metric]:
        """Everything that can be maximised, minimised or limited, by key."""
        return {metric.key: metric for objective in self.objectives for metric in objective.metrics}

    def measures(self, point: "Point") -> dict[str, float]:
        """A point's value for each key of `metrics`."""
        return point.metrics | {o.loss.key: value for o, value in zip(self.objectives, point.objectives, strict=True)}

    def plotted(self, point: "Point") -> list[float]:
        measures = self.measures(point)
        return [measures[objective.plotted.key] for objective in self.objectives]
