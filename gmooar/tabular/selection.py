"""What selection adds for a table: confidence bounds, stored test figures, warnings and the most accurate solution."""

from collections.abc import Sequence
from typing import cast, get_args

import numpy as np

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.goals import NO_MODEL_MEETS, Chooser, Limit
from gmooar.core.selection import BY_CHANCE, Selector
from gmooar.schema.goal import Goal, Selection, aim_for_best
from gmooar.schema.preference import describe_preference
from gmooar.schema.results import Point, Split, Summary
from gmooar.tabular.analysis.false_fairness import find_warnings
from gmooar.tabular.analysis.guarantee import CertifyingChooser, Guarantor, compute_slack
from gmooar.tabular.analysis.stored_figures import StoredFigures
from gmooar.tabular.problem import TabularProblem

_MOST_TASKS_REFINED = 4


class TableSelector(Selector):
    """A `Selector` for a table's model, which can also answer goals with a confidence.

    Args:
        summary: The model's stored points.
        conditioned: The network, or None if its code is not installed.
        continuous: Whether preferences between the stored ones have solutions of their own.
        has_data: Whether the held-out rows are at hand.
        figures: What replaces those rows in a model that was saved without them.
    """

    _hint_after_a_miss = " For a limit that holds on new rows, leave the goal's `confidence` at its default."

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

    def select(self, goal: Goal) -> Selection:
        """Choose the solution that best meets `goal`. The most accurate on an existing score is that score as it is."""
        selection = super().select(goal)
        index = self._find_aim_on_existing_score(goal)
        if index is None:
            return selection
        unadjusted = max(self._summary.curve, key=lambda point: point.preference[index])
        kept = self.selection_at(unadjusted.preference, None)
        kept.rule = "The existing score as it is, with no adjustment for any group."
        description = self._summary.description
        if description.plotted(selection.point)[index] < description.plotted(kept.point)[index]:
            headline = description.objectives[index].headline
            best = headline.format(description.measures(selection.point)[headline.key])
            where = describe_preference(selection.point.preference)
            kept.warnings.append(
                f"On validation, the preference [{where}] has a better {headline.prose_label}, {best}. It changes "
                "the score's ranking, and its lead may be chance."
            )
        return kept

    def _find_aim_on_existing_score(self, goal: Goal) -> int | None:
        """Return the index of a task with a `score_column`, if the goal asks for its best headline and no more."""
        if goal.limited or self._conditioned is None:
            return None
        tasks = cast(TabularProblem, self._conditioned.problem).fitted.spec.tasks
        with_scores = {task.name for task in tasks if task.score_column}
        for index, objective in enumerate(self._summary.description.objectives):
            best_headline = goal.maximize if objective.headline.better == "higher" else goal.minimize
            is_aim = goal.minimize == objective.plotted.key or best_headline == objective.headline.key
            if is_aim and objective.name in with_scores:
                return index
        return None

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
        goals = [Goal(**aim_for_best(description.metrics[key])) for key in keys]
        if len(keys) > _MOST_TASKS_REFINED:
            return [Chooser(goal, description, curve).choose_best(curve) for goal in goals]
        return [self.select(goal).point for goal in goals]

    def _get_stored_curve(self, split: Split) -> list[Point]:
        return self._summary.curve if split == "validation" else [each.test for each in self._stored.values()]

    def _find_obstacle(self, limit: Limit) -> str | None:
        return self._guarantor.find_obstacle(limit)

    def _certify(self, goal: Goal, as_measured: Chooser, limits: list[Limit]) -> Selection:
        """Select the best point that is shown to meet the bounded `limits` or, if there is none, the nearest."""
        guarantor, curve = self._guarantor, self._summary.curve
        chooser = CertifyingChooser(goal, self._summary, guarantor, limits)
        if guarantor.is_joint:
            selection = self._search(chooser, BY_CHANCE)
        else:  # the test holds only for the stored points
            selection = self._make_selection(chooser, BY_CHANCE, chooser.choose_best(curve))
        met_as_measured = selection.feasible or self._search(as_measured, after_a_miss="").feasible
        if met_as_measured:
            selection.warnings = [each.replace(NO_MODEL_MEETS, "Missed on validation") for each in selection.warnings]

        certificate = chooser.certify([selection.point])
        # A key with two limits shows the bound that is nearer to its own.
        for index in np.argsort(-compute_slack(limits, certificate)[:, 0]):
            selection.bounds[limits[index].metric.key] = float(certificate.limit_bounds[index][0])
            selection.band[limits[index].metric.key] = chooser.along_curve.limit_bounds[index].tolist()
        selection.feasible = bool(certificate.passed[0]) and chooser.is_eligible(selection.point)
        if selection.feasible:
            selection.guarantee = guarantor.describe_guarantee(goal.confidence, limits, selection.bounds)
        else:
            eligible = [chooser.is_eligible(point) for point in curve]
            shortfall = guarantor.describe_shortfall(goal.confidence, limits, eligible, met_as_measured)
            selection.warnings.insert(0, shortfall)
        return selection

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
            for warning in find_warnings(table, conditioned.network, vector, self._summary.curve, split)
        ]
