"""What selection adds for a table: confidence bounds, stored test figures, warnings and the most accurate solution."""

from collections.abc import Sequence
from functools import partial
from typing import cast, get_args

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.goals import Chooser
from gmooar.core.selection import Selector
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.results import Point, Split, Summary
from gmooar.tabular.analysis.guarantee import Guarantor
from gmooar.tabular.analysis.stored_figures import StoredFigures
from gmooar.tabular.problem import TabularProblem

_MOST_TASKS_REFINED = 4
_BY_CHANCE = " The test rows are a sample too, so their figure varies by chance."


class TableSelector(Selector):
    """A `Selector` for a table's model, which can also answer goals with a confidence.

    Args:
        summary: The model's stored points.
        conditioned: The network, or None if its code is not installed.
        continuous: Whether preferences between the stored ones have solutions of their own.
        has_data: Whether the held-out rows are at hand.
        figures: What replaces those rows in a model that was saved without them.
    """

    _hint_after_a_miss = " For a limit that holds on new rows, give the goal a `confidence`."

    def __init__(
        self,
        summary: Summary,
        conditioned: ConditionedModel | None,
        continuous: bool,
        has_data: bool,
        figures: StoredFigures | None,
    ) -> None:
        super().__init__(summary, conditioned, continuous, has_data)
        self._guarantor = Guarantor(summary, conditioned, figures)
        self._stored = {tuple(each.test.preference): each for each in figures.points} if figures else {}
        self._most_accurate: dict[tuple[str, ...], list[Point]] = {}

    def find_most_accurate(self, tasks: tuple[str, ...]) -> list[Point]:
        """Return the solution with the lowest validation error for each of the `tasks`, which are names."""
        if tasks not in self._most_accurate:
            plotted = {objective.name: objective.plotted.key for objective in self._summary.description.objectives}
            self._most_accurate[tasks] = self._find_lowest([plotted[task] for task in tasks])
        return self._most_accurate[tasks]

    def _find_lowest(self, keys: Sequence[str]) -> list[Point]:
        """Return the solution that minimizes each metric. For many, `select` is too slow, so stored points are used."""
        curve, description = self._summary.curve, self._summary.description
        if all(point.constant for point in curve):
            return [min(curve, key=lambda point: description.measures(point)[key]) for key in keys]
        if len(keys) > _MOST_TASKS_REFINED:
            return [Chooser(Goal(minimize=key), description, curve).choose_best(curve) for key in keys]
        return [self.select(Goal(minimize=key)).point for key in keys]

    def _get_stored_curve(self, split: Split) -> list[Point]:
        return self._summary.curve if split == "validation" else [each.test for each in self._stored.values()]

    def _select_with_confidence(self, goal: Goal, chooser: Chooser) -> Selection:
        assert goal.confidence is not None
        obstacle = self._guarantor.find_obstacle(goal, chooser.limits)
        if obstacle:
            return self._select_without_guarantee(chooser, obstacle)
        return self._guarantor.select(goal.confidence, chooser, partial(self._make_selection, chooser, _BY_CHANCE))

    def _find_warnings(self, point: Point) -> list[str]:
        conditioned = self._conditioned
        if conditioned is None:
            return []
        stored = self._stored.get(tuple(point.preference))
        if stored is not None:
            return stored.warnings
        table = cast(TabularProblem, conditioned.problem)
        (vector,) = conditioned.vectors([point.preference])
        return [
            warning
            for split in get_args(Split)
            for warning in table.find_warnings(conditioned.network, vector, self._summary.curve, split)
        ]
