"""Why a table's model answers as it does. A score is the value that the threshold applies to, or a predicted number."""

from pydantic import BaseModel, Field

from gmooar.formatting import format_list
from gmooar.schema.description import Metric
from gmooar.tabular.results.evidence import AMOUNT, GAP

# A change in a column's importance is worth a mention if it exceeds both of these shares.
_SHARE_OF_LEADING_IMPORTANCE = 0.03
_SHARE_OF_OWN_IMPORTANCE = 0.15


class Importance(BaseModel):
    """How far the score moves, on average, when a column's cell is swapped for another row's."""

    column: str = Field(description="The column's name.")
    chosen: float = Field(description="Its importance at the given preference.")
    most_accurate: float = Field(description="Its importance in the task's most accurate model.")
    along: list[float] = Field(description="Its importance at each preference of the path.")


class Importances(BaseModel):
    """The permutation importance of each column for each task, at one preference and along the curve."""

    preference: list[float] = Field(description="The position of the slider that was explained.")
    path: list[list[float]] = Field(
        description="With two objectives, preferences from one end of the curve to the other."
    )
    tasks: dict[str, list[Importance]] = Field(
        description="The columns' importances by task, the most important first."
    )
    probabilities: list[str] = Field(
        description="The tasks whose score runs from 0 to 1: a probability, or one adjusted for fairness."
    )

    def unit(self, task: str) -> Metric:
        """Return the metric that formats the importances of a `task`."""
        return GAP if task in self.probabilities else AMOUNT

    def leading(self, task: str, count: int) -> list[Importance]:
        """Return the `count` columns that matter most to a `task`, in order of their importance at this preference.

        They are picked by their highest importance at any preference, so that a column which this solution has given up
        still shows.
        """
        ranked = sorted(self.tasks[task], key=lambda each: -max(each.chosen, each.most_accurate, *each.along))
        return sorted(ranked[:count], key=lambda each: -each.chosen)

    def summary(self, task: str) -> str:
        """Say in a sentence which columns a `task` relies on less, and which more, than in the most accurate model."""
        columns = sorted(self.tasks[task], key=lambda each: -abs(each.chosen - each.most_accurate))
        least_change = _SHARE_OF_LEADING_IMPORTANCE * max(each.most_accurate for each in columns)

        def clearly_exceeds(high: float, low: float) -> bool:
            return high - low > max(least_change, _SHARE_OF_OWN_IMPORTANCE * high)

        less = format_list([each.column for each in columns if clearly_exceeds(each.most_accurate, each.chosen)], 4)
        more = format_list([each.column for each in columns if clearly_exceeds(each.chosen, each.most_accurate)], 4)
        changes = [f"{way} on {names}" for way, names in (("less", less), ("more", more)) if names]
        return f"Beside the most accurate model, it relies {', and '.join(changes) or 'on the columns much alike'}."


class Reasons(BaseModel):
    """Each column's effect on one row's score. The effects add up to `score` less `baseline`."""

    measure: str = Field(description="What the score is, in words.")
    is_probability: bool = Field(description="Whether the score is a probability, which an adjusted score is not.")
    includes_shift: bool = Field(
        False,
        description="Whether the score is adjusted to narrow a gap. A column's effect then includes its part in that "
        "shift, which can outweigh what the column says about the outcome.",
    )
    score: float = Field(description="The row's score.")
    baseline: float = Field(description="The mean score of some typical rows.")
    effects: dict[str, float] = Field(description="Each column's effect, the largest in size first.")
    effects_without_shift: dict[str, float] | None = Field(
        None,
        description="Each column's effect on the probability or value before the shift, the largest in size first. "
        "What remains of its entry in `effects` is due to the shift. Null if the model keeps no unshifted prediction.",
    )


RowReasons = dict[str, Reasons]
"""One row's reasons, by task name."""
