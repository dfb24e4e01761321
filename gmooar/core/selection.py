"""Finds points of a trained family: by preference, or by a goal. Preferences here sum to 1."""

import math
from collections.abc import Sequence
from functools import partial
from typing import get_args

import torch

from gmooar.core.conditioned_model import ConditionedModel, marked
from gmooar.core.goals import Chooser
from gmooar.errors import InputError, MissingDataError
from gmooar.pareto.simplex import on_simplex, random_vectors
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.preference import format_preference
from gmooar.schema.results import Point, Split, Summary
from gmooar.tabular.analysis.guarantee import Guarantor
from gmooar.tabular.analysis.stored_figures import StoredFigures

_MOST_TASKS_REFINED = 4
_POINTS_KEPT = 8
_REMEDY = " For a limit that holds on new rows, give the goal a `confidence`."
_BY_CHANCE = " The test rows are a sample too, so their figure varies by chance."
_STORED_POINTS_ONLY = (
    "The model does not hold its rows, so this is the best of its stored points. With them, `select` also looks "
    "between those points, and may choose another."
)


class Selector:
    def __init__(
        self, summary: Summary, family: ConditionedModel | None, continuous: bool, stored: StoredFigures | None
    ) -> None:
        """Without `family`, the summary's points are all that it knows. Without the rows, it knows `stored` too."""
        self._summary, self._family, self._continuous = summary, family, continuous
        self._guarantor = Guarantor(summary, family, stored)
        self._stored = {tuple(each.test.preference): each for each in stored.points} if stored else {}
        self._most_accurate: dict[tuple[str, ...], list[Point]] = {}
        self._scored: dict[tuple[float | str, ...], Point] = {}

    def evaluate(self, preference: list[float], split: Split = "validation", rows: int | None = None) -> Point:
        front = self._summary.front(split).points
        known = [*front, *(self._summary.curve if split == "validation" else (s.test for s in self._stored.values()))]
        if self._family is None:
            return min(known, key=lambda point: math.dist(point.preference, preference))
        if not rows and (stored := [point for point in known if point.preference == preference]):
            return marked(stored, front)[0]
        if not self._family.problem.has_rows:
            raise MissingDataError("scoring a preference that is not on the stored curve")
        if rows or self._family.recipe.cheap_to_score:
            return self._family.points([preference], split, None if rows else front, rows)[0]
        # A choice, its report and its export each ask for the same point.
        if (point := self._scored.get(key := (*preference, split))) is None:
            (point,) = self._family.points([preference], split, front)
            self._scored = dict([*self._scored.items(), (key, point)][-_POINTS_KEPT:])
        return point.model_copy(deep=True)

    def select(self, goal: Goal) -> Selection:
        summary, family = self._summary, self._family
        # Without the code, only the solutions have test figures.
        solutions = summary.front("validation").points
        curve = summary.curve if family or summary.test is None else solutions
        chooser = Chooser(goal, summary.description, curve)
        obstacle = self._guarantor.why_not(goal, chooser.limits) if goal.confidence and chooser.limits else None
        if goal.confidence and chooser.limits and not obstacle:
            answer = partial(self._answer, chooser, _BY_CHANCE)
            return self._guarantor.selection(goal.confidence, chooser, answer)
        chosen = chooser.best(curve)
        sparse = len(chosen.preference) > 2 or not summary.rows
        searches_between = family is not None and family.recipe.cheap_to_score and self._continuous and sparse
        if family and searches_between and family.problem.has_rows:
            chosen = self._refined(family, chosen, chooser)
        selection = self._answer(chooser, _REMEDY * (summary.description.inputs == "rows" and not obstacle), chosen)
        if family and searches_between and not family.problem.has_rows:
            selection.warnings.append(_STORED_POINTS_ONLY)
        if obstacle:
            selection.feasible = False
            selection.warnings.insert(0, f"Nothing is promised about new rows: {obstacle}.")
        return selection

    def _answer(self, chooser: Chooser, after_a_miss: str, chosen: Point) -> Selection:
        point = self.evaluate(chosen.preference)
        selection = chooser.selection(point, None if self._summary.test is None else self._on_test, after_a_miss)
        selection.warnings += self._cautions(point)
        return selection

    def _on_test(self, point: Point) -> Point:
        return self.evaluate(point.preference, "test")

    def _cautions(self, point: Point) -> list[str]:
        if (family := self._family) is None:
            return []
        if stored := self._stored.get(tuple(point.preference)):
            return stored.warnings
        (vector,), curve = family.vectors([point.preference]), self._summary.curve
        return [
            said for split in get_args(Split) for said in family.problem.cautions(family.network, vector, curve, split)
        ]

    def _refined(self, family: ConditionedModel, chosen: Point, chooser: Chooser) -> Point:
        """Looks ever nearer around the best so far."""
        generator = torch.Generator().manual_seed(0)
        for reach in (0.3, 0.1, 0.03, 0.01):
            targets = random_vectors(24, len(chosen.preference), generator, sharpness=2)
            nearby = on_simplex(torch.tensor(chosen.preference).lerp(targets, reach))
            chosen = chooser.best([chosen, *family.points(nearby, "validation", self._summary.curve)])
        return chosen

    def selection_at(self, preference: list[float], by_goal: Selection | None) -> Selection:
        if by_goal is None:
            point, test = self._on_both_splits(preference)
            rule = "Chosen by its preference, with no rule."
            met_on_test = None if test is None else True
            warnings = self._cautions(point)
            return Selection(
                feasible=True, point=point, test=test, met_on_test=met_on_test, rule=rule, warnings=warnings
            )
        if math.dist(by_goal.point.preference, preference) > 1e-9:
            raise InputError(
                "goal", f"it selects the preference {format_preference(by_goal.point.preference)}, not this one"
            )
        return by_goal

    def _on_both_splits(self, preference: list[float]) -> tuple[Point, Point | None]:
        point = self.evaluate(preference)
        if self._summary.test is None:
            return point, None
        if self._family is None and self._summary.description.inputs == "none":
            return point, point  # a function has no splits
        test = self.evaluate(preference, "test")
        # Without the code, only the solutions have test figures, so the nearest of them stands for the preference.
        return point if self._family else self.evaluate(test.preference), test

    def find_scorable(self, preference: list[float]) -> list[float]:
        """Gives the preference itself or, without the rows, the nearest one whose figures are stored."""
        if self._family is not None and self._family.problem.has_rows:
            return preference
        stored = [*self._stored, *(point.preference for point in self._summary.validation.points)]
        return list(min(stored, key=lambda other: math.dist(other, preference)))

    def most_accurate(self, tasks: tuple[str, ...]) -> list[Point]:
        if tasks not in self._most_accurate:
            plotted = {objective.name: objective.plotted.key for objective in self._summary.description.objectives}
            self._most_accurate[tasks] = self._lowest([plotted[task] for task in tasks])
        return self._most_accurate[tasks]

    def _lowest(self, keys: Sequence[str]) -> list[Point]:
        """For each measure, what `select` gives. With many, its search is too slow, so the stored points serve."""
        curve, description = self._summary.curve, self._summary.description
        if all(point.constant for point in curve):
            return [min(curve, key=lambda point: description.measures(point)[key]) for key in keys]
        if len(keys) > _MOST_TASKS_REFINED:
            return [Chooser(Goal(minimize=key), description, curve).best(curve) for key in keys]
        return [self.select(Goal(minimize=key)).point for key in keys]
