"""Why a table's model answers as it does. A score is the favourable class's probability, or a predicted number."""

from collections.abc import Callable

from pydantic import BaseModel, Field

from gmooar.formatting import listed
from gmooar.schema.description import Metric
from gmooar.tabular.results.evidence import AMOUNT, GAP

_NOTICED = 0.03  # of the leading column's importance
_CHANGED = 0.15  # of the column's own


class Importance(BaseModel):
    """How far the score moves, on average, when a column's cell is swapped for another row's."""

    column: str
    chosen: float
    most_accurate: float
    along: list[float] = Field(description="At each preference of the path.")


class Importances(BaseModel):
    preference: list[float]
    path: list[list[float]] = Field(
        description="With two objectives, preferences from one end of the curve to the other."
    )
    tasks: dict[str, list[Importance]] = Field(description="The most important column first.")
    probabilities: list[str] = Field(description="The tasks whose score is one.")

    def unit(self, task: str) -> Metric:
        return GAP if task in self.probabilities else AMOUNT

    def leading(self, task: str, count: int) -> list[Importance]:
        """Those that matter most anywhere, since a column that was given up no longer leads here."""
        ranked = sorted(self.tasks[task], key=lambda each: -max(each.chosen, each.most_accurate, *each.along))
        return sorted(ranked[:count], key=lambda each: -each.chosen)

    def summary(self, task: str) -> str:
        """Which columns it gives up and which it takes up, in a sentence."""
        columns = sorted(self.tasks[task], key=lambda each: -abs(each.chosen - each.most_accurate))
        least = _NOTICED * max(each.most_accurate for each in columns)

        def moved(ends: Callable[[Importance], tuple[float, float]]) -> str:
            names = [c.column for c in columns for low, high in [ends(c)] if high - low > max(least, _CHANGED * high)]
            return listed(names, 4)

        less, more = moved(lambda c: (c.chosen, c.most_accurate)), moved(lambda c: (c.most_accurate, c.chosen))
        changes = [f"{way} on {names}" for way, names in (("less", less), ("more", more)) if names]
        return f"Beside the most accurate model, it relies {', and '.join(changes) or 'on the columns much alike'}."


class Reasons(BaseModel):
    """The effects add up to `score` less `baseline`."""

    measure: str
    is_probability: bool
    score: float
    baseline: float = Field(description="The mean score of some typical rows.")
    effects: dict[str, float] = Field(description="By column, the largest in size first.")


RowReasons = dict[str, Reasons]
"""By task."""
