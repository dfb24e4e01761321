"""Finds a trained model's solutions, by preference or by a goal. Preferences here sum to 1."""

import math
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch

from gmooar.core.conditioned_model import ConditionedModel, mark_dominated
from gmooar.core.goals import Chooser, Limit, describe_as_measured
from gmooar.errors import InputError, MissingDataError
from gmooar.pareto.simplex import draw_random_vectors, to_preferences
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.preference import describe_preference, format_preference
from gmooar.schema.results import Point, Split, Summary, require_points

_POINTS_CACHED = 64
_HALVINGS = 7
_NARROWEST_GAP = 0.002  # between two preferences
_MOST_RIVALS = 3
_SEARCH_RADII = (0.3, 0.1, 0.03, 0.01)
_CANDIDATES_PER_RADIUS = 24
BY_CHANCE = " The test rows are a sample too, so their figure varies by chance."
"""What follows the warning about a limit that has a confidence bound, and is missed on test."""
_WITHIN_HAS_NO_BOUND = "`within` is measured from a best value that is itself an estimate"
_STORED_POINTS_ONLY = (
    "The model does not hold its rows, so this is the best of its stored points. With them, `select` also looks "
    "between those points, and may choose another."
)
_NEAREST = "This is the nearest stored point, and not the preference {asked}: the code to score that is not here."
_NOT_TESTED = (
    "This model has no test figures: only the front's solutions have stored ones, and the code to score others is not "
    "here. Where the model was trained, `evaluate(preference, 'test')` gives them."
)


class Selector:
    """The scoring of preferences and the search for goals. A kind with confidence bounds or warnings subclasses it.

    Args:
        summary: The model's stored points.
        conditioned: The trained network, or None if its code is not available. The nearest stored point is then used.
        continuous: Whether preferences between the stored ones have solutions of their own.
        has_data: Whether the rows to score new preferences on are available.
    """

    _hint_after_a_miss: ClassVar[str] = ""
    """Text to append to the warning about a limit that is met on validation and missed on test."""

    def __init__(
        self, summary: Summary, conditioned: ConditionedModel | None, continuous: bool, has_data: bool
    ) -> None:
        self._summary = summary
        self._conditioned = conditioned
        self._continuous = continuous
        self._has_data = has_data
        self._cache: dict[tuple[float | str, ...], Point] = {}

    def evaluate(self, preference: list[float], split: Split = "validation", rows: int | None = None) -> Point:
        """Return the figures of a preference's solution, which are stored or else computed now.

        Args:
            preference: One weight for each objective, summing to 1.
            split: The split to score on.
            rows: The size of a fixed sample of the split, or None for all of it.

        Raises:
            MissingDataError: If the figures are not stored, and the rows are not available.
        """
        point = self._find_point(preference, split, rows)
        # A loaded model may have been given code that lacks some of the metrics that it was saved with.
        lacking = [key for key in self._summary.front(split).points[0].metrics if key not in point.metrics]
        metrics = point.metrics | dict.fromkeys(lacking, math.nan)
        return point.model_copy(update={"weights": self._summary.to_weights(point.preference), "metrics": metrics})

    def _find_point(self, preference: list[float], split: Split, rows: int | None) -> Point:
        front = self._summary.front(split).points
        known = [*front, *self._get_stored_curve(split)]
        if self._conditioned is None:
            return min(known, key=lambda point: math.dist(point.preference, preference))
        stored = [point for point in known if point.preference == preference]
        if stored and not rows:
            return mark_dominated(stored, front)[0]
        if not self._has_data:
            raise MissingDataError("scoring a preference that is not on the stored curve")
        if rows or self._conditioned.recipe.cheap_to_score:
            return self._conditioned.points([preference], split, None if rows else front, rows)[0]
        # A choice, its report and its export each ask for the same point.
        key = (*preference, split)
        point = self._cache.get(key)
        if point is None:
            (point,) = self._conditioned.points([preference], split, front)
            entries = [*self._cache.items(), (key, point)]
            self._cache = dict(entries[-_POINTS_CACHED:])
        return point.model_copy(deep=True)

    def select(self, goal: Goal) -> Selection:
        """Choose the solution that best meets `goal` on validation."""
        require_points(self._summary.validation)
        chooser = Chooser(goal, self._summary.description, self._summary.curve)
        if goal.confidence and chooser.limits and self._summary.description.has_data:
            return self._select_with_confidence(goal, chooser)
        return self._search(chooser, self._hint_after_a_miss)

    def selection_at(self, preference: list[float], by_goal: Selection | None) -> Selection:
        """Return a preference's solution as a selection.

        Args:
            preference: One weight for each objective, summing to 1.
            by_goal: The selection of the goal that chose the preference, if one did. It is checked and returned.

        Raises:
            InputError: If `by_goal` is at another preference.
        """
        if by_goal is None:
            point = self.evaluate(preference)
            test = self._evaluate_on_test(point) if self._is_tested(point) else None
            warnings = self._explain_missing_test(test) + self._find_warnings(point)
            if math.dist(point.preference, preference) > 1e-9:
                warnings.insert(0, _NEAREST.format(asked=describe_preference(preference)))
            return Selection(
                feasible=True,
                point=point,
                test=test,
                met_on_test=None if test is None else True,
                rule="Chosen by its preference, with no rule.",
                warnings=warnings,
            )
        if math.dist(by_goal.point.preference, preference) > 1e-9:
            selected = format_preference(by_goal.point.preference)
            raise InputError("goal", f"it selects the preference {selected}, not this one")
        return by_goal

    # What a kind of problem may override.

    def _get_stored_curve(self, split: Split) -> list[Point]:
        """Return the points of the curve whose figures on a split are stored."""
        return self._summary.curve if split == "validation" else []

    def _find_warnings(self, point: Point) -> list[str]:
        """Return warnings about ways in which a solution's figures look better than it is."""
        return []

    def _find_obstacle(self, limit: Limit) -> str | None:
        """Say why a limit can have no confidence bound, or return None if it can. `_certify` then gets it."""
        return "this kind of model has no confidence bounds"

    def _certify(self, goal: Goal, as_measured: Chooser, limits: list[Limit]) -> Selection:
        """Select the best point that is shown to meet the bounded `limits` or, if there is none, the nearest."""
        raise NotImplementedError

    # The search.

    def _select_with_confidence(self, goal: Goal, chooser: Chooser) -> Selection:
        """Certify the limits that have bounds, and judge the others as measured."""
        fixed_count = len(goal.at_most) + len(goal.at_least)  # those of `within` come last
        by_obstacle: dict[str | None, list[Limit]] = {}
        for index, limit in enumerate(chooser.limits):
            obstacle = self._find_obstacle(limit) if index < fixed_count else _WITHIN_HAS_NO_BOUND
            by_obstacle.setdefault(obstacle, []).append(limit)
        if None in by_obstacle:
            selection = self._certify(goal, chooser, by_obstacle[None])
        else:
            selection = self._search(chooser, after_a_miss="")
        selection.warnings += [describe_as_measured(limits, cause) for cause, limits in by_obstacle.items() if cause]
        return selection

    def _search(self, chooser: Chooser, after_a_miss: str) -> Selection:
        """Take the best stored point and, where the curve is sparse, search between it and the others."""
        chosen, conditioned = chooser.choose_best(self._summary.curve), self._conditioned
        search: Callable[[Point, Chooser], Point] | None = None
        if conditioned is not None and self._continuous:
            if not conditioned.recipe.cheap_to_score:
                search = self._bisect if chooser.find_rivals(chosen, self._summary.curve) else None
            elif len(chosen.preference) > 2 or not self._summary.rows:  # any other cheap curve is dense
                search = partial(self._search_at_random, conditioned)
        if search is not None and self._has_data:
            chosen = search(chosen, chooser)
        selection = self._make_selection(chooser, after_a_miss, chosen)
        if search is not None and not self._has_data:
            selection.warnings.append(_STORED_POINTS_ONLY)
        return selection

    def _bisect(self, chosen: Point, chooser: Chooser) -> Point:
        """Improve a point with few scorings, by halving the gaps to the nearest points beyond a limit."""
        points = list(self._summary.curve)
        for _ in range(_HALVINGS):
            place = chosen.preference
            rivals = sorted(chooser.find_rivals(chosen, points), key=lambda point: math.dist(point.preference, place))
            scored = [point.preference for point in points]
            for rival in rivals[: min(len(place) - 1, _MOST_RIVALS)]:
                halfway = [(one + other) / 2 for one, other in zip(place, rival.preference, strict=True)]
                if math.dist(place, rival.preference) > _NARROWEST_GAP and halfway not in scored:
                    points.append(self.evaluate(halfway))
            chosen = chooser.choose_best(points)
        return chosen

    def _search_at_random(self, conditioned: ConditionedModel, chosen: Point, chooser: Chooser) -> Point:
        """Improve a point by random search, in ever smaller neighbourhoods of the best preference so far."""
        generator = torch.Generator().manual_seed(0)
        for radius in _SEARCH_RADII:
            targets = draw_random_vectors(_CANDIDATES_PER_RADIUS, len(chosen.preference), generator, sharpness=2)
            nearby = to_preferences(torch.tensor(chosen.preference).lerp(targets, radius))
            chosen = chooser.choose_best([chosen, *conditioned.points(nearby, "validation", self._summary.curve)])
        return chosen

    def _make_selection(self, chooser: Chooser, after_a_miss: str, chosen: Point) -> Selection:
        point = self.evaluate(chosen.preference)
        selection = chooser.make_selection(
            point, self._evaluate_on_test if self._is_tested(point) else None, after_a_miss
        )
        selection.warnings += self._explain_missing_test(selection.test) + self._find_warnings(point)
        return selection

    def _is_tested(self, point: Point) -> bool:
        """Tell whether a point's own test figures can be had. Without the code, only the stored ones exist."""
        if self._summary.test is None:
            return False
        return self._conditioned is not None or self._evaluate_on_test(point).preference == point.preference

    def _evaluate_on_test(self, point: Point) -> Point:
        if self._conditioned is None and not self._summary.description.has_data:
            return point  # without data, the splits do not differ
        return self.evaluate(point.preference, "test")

    def _explain_missing_test(self, test: Point | None) -> list[str]:
        return [_NOT_TESTED] if test is None and self._summary.test is not None else []
