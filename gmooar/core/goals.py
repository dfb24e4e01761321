"""Chooses one point by a goal: the best of one measure under limits on others, or the knee."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gmooar.errors import InputError
from gmooar.pareto.dominance import find_dominated
from gmooar.schema.description import Description, Metric
from gmooar.schema.goal import MISTAKEN_GOAL, Goal, Selection
from gmooar.schema.results import Point

_ROUNDING = 1e-9
NO_MODEL_MEETS = "No model meets the limits, and this is the nearest"


@dataclass(frozen=True)
class Limit:
    """A bound on one measure.

    Attributes:
        metric: The measure.
        bound: The value that it must not pass.
        upper: Whether the bound is an upper one.
    """

    metric: Metric
    bound: float
    upper: bool

    def compute_excess(self, measures: dict[str, float]) -> float:
        """Compute how far a point's `measures` pass the bound: 0 if the limit is met, and infinity for NaN."""
        value = measures[self.metric.key]
        over = value - self.bound if self.upper else self.bound - value
        if math.isnan(over):
            return math.inf
        return over if over > _ROUNDING * abs(self.bound) else 0.0

    def __str__(self) -> str:
        return f"{self.metric.prose_label} at {'most' if self.upper else 'least'} {self.metric.format(self.bound)}"


def build_fixed_limits(goal: Goal, description: Description) -> list[Limit]:
    """Validate a goal, and build its `at_most` and `at_least` limits, which unlike `within` need no curve.

    Args:
        goal: The goal.
        description: The model's objectives and measures.

    Raises:
        InputError: If the goal names an unknown measure, asks for a measure's worst value, or has a limit outside its
            measure's range.
    """
    metrics = description.metrics
    for field, value in goal.model_dump(exclude={"confidence"}).items():
        keys = [value] if isinstance(value, str) else list(value or {})
        for key in keys:
            if key not in metrics:
                raise InputError(field, f"there is no measure {key!r}; there are {', '.join(metrics)}")
    _refuse_worst_aim(goal, description)
    _refuse_limits_out_of_range(goal, description)
    limits = [Limit(metrics[key], bound, upper=True) for key, bound in goal.at_most.items()]
    return limits + [Limit(metrics[key], bound, upper=False) for key, bound in goal.at_least.items()]


def _refuse_worst_aim(goal: Goal, description: Description) -> None:
    """Refuse to maximize a measure of which lower is better, or the reverse, and name one that was likely meant."""
    key = goal.maximize or goal.minimize
    field, opposite, asked = ("maximize", "minimize", "higher") if goal.maximize else ("minimize", "maximize", "lower")
    if not key or description.metrics[key].better in (asked, None):
        return
    metric = description.metrics[key]
    siblings = [
        each for objective in description.objectives if metric in objective.metrics for each in objective.metrics
    ]
    likely = next((each.key for each in siblings if each.better == asked), None)
    named = repr(key) if metric.label == key else f"{key!r} ({metric.prose_label})"
    remedy = f"{field} {likely!r}, or {opposite} {key!r}" if likely else f"{opposite} it"
    cause = f"{metric.better} is better for {named}, so this would choose the worst model: {remedy}"
    raise InputError(field, cause, code=MISTAKEN_GOAL)


def _refuse_limits_out_of_range(goal: Goal, description: Description) -> None:
    """Refuse a limit on a fraction that every model meets, or none can, such as 5 for a gap of 5 points."""
    for field, bounds in (("at_most", goal.at_most), ("at_least", goal.at_least), ("within", goal.within)):
        for key, bound in bounds.items():
            # An upper limit of exactly 1 limits nothing, and is most likely meant as 1%.
            if key not in description.fractions or 0 <= bound < 1 or (bound == 1 and field == "at_least"):
                continue
            unit = description.metrics[key].unit
            cause = f"{key!r} is a fraction from 0 to 1, so {bound:g} is no limit on it"
            if (2 if unit == "number" else 1) <= bound < 100:
                words = "%" if unit != "points" else " point" if bound == 1 else " points"
                cause += f": for {bound:g}{words}, write {bound / 100:g}"
            raise InputError(field, cause, code=MISTAKEN_GOAL)


def describe_as_measured(limits: Sequence[Limit], reason: str) -> str:
    """Say that some `limits` were judged without a confidence bound, and for what `reason`."""
    listed = " and ".join(map(str, limits))
    return f"Judged as measured on validation, with no promise about new rows: {listed}. The reason is that {reason}."


def _to_cost(value: float, higher_is_better: bool) -> float:
    """Convert a measure to a number for which lower is better, with NaN the worst."""
    if math.isnan(value):
        return math.inf
    return -value if higher_is_better else value


def _drop_beaten(points: Sequence[Point], description: Description) -> list[Point]:
    """Keep the points that no other dominates in the plotted measures, which need not order them as the losses do."""
    costs = torch.tensor([description.costs(point) for point in points], dtype=torch.float64)
    return [point for point, is_beaten in zip(points, find_dominated(costs).tolist(), strict=True) if not is_beaten]


class Chooser:
    """A goal applied to one curve, which fixes each measure's best value and its range.

    Args:
        goal: The goal.
        description: The model's objectives and measures.
        curve: The candidate points, scored on validation.

    Attributes:
        limits: All the goal's limits, with those of `within` turned into bounds.

    Raises:
        InputError: If every point is a constant predictor, or the goal does not fit the measures.
    """

    def __init__(self, goal: Goal, description: Description, curve: Sequence[Point]) -> None:
        metrics = description.metrics
        self._fixed = build_fixed_limits(goal, description)
        useful = [point for point in curve if not point.constant]
        if not useful:
            raise InputError(
                "select",
                "every model on this front gives nearly everyone the same answer, so none is suggested. "
                "Add more telling columns or, for a rare outcome, give the objective a `selection_rate` in place of "
                "any `threshold`",
            )
        self._goal, self._description = goal, description
        self._plotted = [objective.plotted for objective in description.objectives]
        front = _drop_beaten(useful, description)
        front_measures = [description.measures(point) for point in front]
        useful_measures = [description.measures(point) for point in useful]
        self._best_points: dict[str, Point] = {}
        self._best: dict[str, float] = {}
        self._range: dict[str, float] = {}
        for key in dict.fromkeys([*goal.measures, *(metric.key for metric in self._plotted)]):
            costs = [_to_cost(measures[key], metrics[key].better == "higher") for measures in useful_measures]
            best_index = int(np.argmin(costs))
            self._best_points[key] = useful[best_index]
            self._best[key] = useful_measures[best_index][key]
            values = [measures[key] for measures in front_measures if not math.isnan(measures[key])]
            self._range[key] = (max(values, default=0) - min(values, default=0)) or 1.0

        aim = goal.minimize or goal.maximize
        if aim and math.isnan(self._best[aim]):
            raise InputError("minimize" if goal.minimize else "maximize", f"{aim!r} has no value for any model")
        unknown = [key for key in goal.within if metrics[key].better is None]
        if unknown:
            raise InputError("within", f"which way {unknown[0]!r} is better is not known: use `at_least` or `at_most`")
        self.limits = self._build_limits(self._best)

    def _build_limits(self, best: Mapping[str, float]) -> list[Limit]:
        """Build all the goal's limits, measuring `within` from the best value of each measure."""
        goal, metrics = self._goal, self._description.metrics
        limits = list(self._fixed)
        for key, slack in goal.within.items():
            upper = metrics[key].better == "lower"
            limits.append(Limit(metrics[key], best[key] + (slack if upper else -slack), upper))
        return limits

    def choose_best(self, points: Sequence[Point]) -> Point:
        """Return the best of `points`, which is never a constant predictor.

        Points are ranked by how nearly they meet the limits, then by the goal's measure, and then by how balanced their
        plotted measures are, so that no other beats the best on all of those. Dominance in the losses breaks ties.
        """
        return min((point for point in points if not point.constant), key=self._rank)

    def compute_excess(self, limit: Limit, point: Point) -> float:
        """Compute how far a `point` misses a `limit` in the search. Here it is judged as measured."""
        return limit.compute_excess(self._description.measures(point))

    def _rank(self, point: Point) -> tuple[float, float, list[float], bool]:
        measures = self._description.measures(point)
        excess = sum(self.compute_excess(limit, point) / self._range[limit.metric.key] for limit in self.limits)
        key = self._goal.minimize or self._goal.maximize
        aim = _to_cost(measures[key], bool(self._goal.maximize)) if key else 0
        # The worst shortfall decides: by Euclidean distance, a concave front's ends are as near as its middle.
        shortfalls = [
            _to_cost(measures[metric.key] - self._best[metric.key], metric.better == "higher") / self._range[metric.key]
            for metric in self._plotted
        ]
        return excess, aim, sorted(shortfalls, reverse=True), point.dominated

    def find_rivals(self, best: Point, points: Sequence[Point]) -> list[Point]:
        """Return those `points` between which and the `best` of them a better solution may lie.

        They meet a limit that `best` misses or, if it misses none, would beat it but for the limits.
        """
        missed = [limit for limit in self.limits if self.compute_excess(limit, best)]
        useful = [point for point in points if not point.constant]
        if missed:
            return [point for point in useful if not all(self.compute_excess(limit, point) for limit in missed)]
        return [point for point in useful if self._rank(point)[1:] < self._rank(best)[1:]]

    def make_selection(
        self, point: Point, on_test: Callable[[Point], Point] | None, after_a_miss: str = ""
    ) -> Selection:
        """Check a chosen point against the limits, on validation and on test, and return it as a selection.

        On test, `within` is measured from the test score of the point that is best on validation, since a change of
        split shifts all points alike.

        Args:
            point: The chosen point, with its validation figures.
            on_test: Scores a point on test. None if there is no test data.
            after_a_miss: Text to append to the warning about a limit that is met on validation and missed on test.
        """
        missed = self._describe_misses(point, self.limits)
        test, missed_on_test = None, []
        if on_test is not None:
            test, measures = on_test(point), self._description.measures
            best_on_test = {key: measures(on_test(self._best_points[key]))[key] for key in self._goal.within}
            missed_on_test = self._describe_misses(test, self._build_limits(best_on_test))
        warnings = [f"{NO_MODEL_MEETS}. You asked for {miss}." for miss in missed]
        if not missed:
            warnings += [
                f"Met on validation, but missed on test. You asked for {miss}.{after_a_miss}" for miss in missed_on_test
            ]
        return Selection(
            feasible=not missed,
            point=point,
            test=test,
            met_on_test=None if test is None else not missed_on_test,
            rule=self._describe_rule(),
            warnings=warnings,
        )

    def is_met(self, point: Point) -> bool:
        """Tell whether a `point` meets every limit, as measured."""
        return not self._describe_misses(point, self.limits)

    def _describe_misses(self, point: Point, limits: Sequence[Limit]) -> list[str]:
        """Describe each limit that `point` misses, with the value that it has."""
        measures = self._description.measures(point)
        return [
            f"{limit}: it has {limit.metric.format(measures[limit.metric.key])}"
            for limit in limits
            if limit.compute_excess(measures)
        ]

    def _describe_rule(self) -> str:
        metrics = self._description.metrics
        key = self._goal.minimize or self._goal.maximize
        if key:
            aim = f"The {'lowest' if self._goal.minimize else 'highest'} {metrics[key].prose_label}"
        else:
            aim = "The knee: the model whose worst measure is nearest to its best, each scaled to its range"
        limits = " with " + " and ".join(map(str, self.limits)) if self.limits else ""
        slack = "".join(f" (near the best, {metrics[k].format(self._best[k])})" for k in self._goal.within)
        return f"{aim}{limits}{slack}, chosen on validation."
