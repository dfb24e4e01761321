"""Chooses one point by a goal: the best of one measure under limits on others, or the knee."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gmooar.errors import InputError
from gmooar.schema.description import Description, Metric
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.results import Point

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Limit:
    metric: Metric
    bound: float
    upper: bool

    def excess(self, measures: dict[str, float]) -> float:
        """How far the limit is overstepped; 0 when it is met. A measure that has no value meets none."""
        over = (measures[self.metric.key] - self.bound) * (1 if self.upper else -1)
        return math.inf if math.isnan(over) else over if over > _ROUNDING * abs(self.bound) else 0.0

    def __str__(self) -> str:
        return f"{self.metric.in_prose} at {'most' if self.upper else 'least'} {self.metric.format(self.bound)}"


def fixed_limits(goal: Goal, metrics: Mapping[str, Metric]) -> list[Limit]:
    """Those that need no curve. Raises InputError if the goal names an unknown measure anywhere."""
    for field, value in goal.model_dump(exclude={"confidence"}).items():
        for key in [value] if isinstance(value, str) else value or []:
            if key not in metrics:
                raise InputError(field, f"there is no measure {key!r}; there are {', '.join(metrics)}")
    limits = [Limit(metrics[key], bound, upper=True) for key, bound in goal.at_most.items()]
    return limits + [Limit(metrics[key], bound, upper=False) for key, bound in goal.at_least.items()]


def mistaken_units(goal: Goal, metrics: Mapping[str, Metric]) -> list[str]:
    """A share lies between 0 and 1, so a limit of 3 was surely meant in hundredths."""
    beyond = [(key, value) for key, value in (*goal.at_most.items(), *goal.within.items()) if value >= 1]
    beyond += [(key, value) for key, value in goal.at_least.items() if value > 1]
    return [
        f"{value:g} for {key} means {metrics[key].format(value)}. "
        f"In a goal, {metrics[key].format(value / 100)} is written {value / 100:g}."
        for key, value in beyond
        if metrics[key].unit != "number"
    ]


def _cost(value: float, higher_is_better: bool) -> float:
    return math.inf if math.isnan(value) else -value if higher_is_better else value


class Chooser:
    """A goal made concrete on one curve, which fixes each measure's best value and its range."""

    def __init__(self, goal: Goal, description: Description, curve: Sequence[Point]) -> None:
        metrics = description.metrics
        self._fixed = fixed_limits(goal, metrics)
        useful = [point for point in curve if not point.constant]
        if not useful:
            raise InputError(
                "select",
                "every model on this front gives nearly everyone the same answer, so none is suggested. "
                "Add more telling columns or, for a rare outcome, set the objective's `threshold` near the share "
                "of rows that have the favourable one",
            )
        self._goal, self._description = goal, description
        metrics = {key: metrics[key] for key in (*goal.measures, *(o.plotted.key for o in description.objectives))}
        front = [description.measures(point) for point in [p for p in useful if not p.dominated] or useful]
        everywhere = [description.measures(point) for point in useful]
        self._best_points = {
            key: useful[np.argmin([_cost(each[key], metric.better == "higher") for each in everywhere])]
            for key, metric in metrics.items()
        }
        self._best = {key: description.measures(point)[key] for key, point in self._best_points.items()}
        defined = {key: [each[key] for each in front if not math.isnan(each[key])] or [0] for key in metrics}
        self._range = {key: max(values) - min(values) or 1.0 for key, values in defined.items()}
        if (aim := goal.minimize or goal.maximize) and math.isnan(self._best[aim]):
            raise InputError("minimize" if goal.minimize else "maximize", f"{aim!r} has no value for any model")
        if unknown := [key for key in goal.within if metrics[key].better is None]:
            raise InputError("within", f"which way {unknown[0]!r} is better is not known: use `at_least` or `at_most`")
        self.limits = self._limits(self._best)

    def _limits(self, best: Mapping[str, float]) -> list[Limit]:
        goal, metrics = self._goal, self._description.metrics
        limits = list(self._fixed)
        for key, slack in goal.within.items():
            upper = metrics[key].better == "lower"
            limits.append(Limit(metrics[key], best[key] + (slack if upper else -slack), upper))
        return limits

    def best(self, points: Sequence[Point]) -> Point:
        """The nearest to meeting the limits, then the best by the goal, then the most balanced. Never a constant."""

        def rank(point: Point) -> tuple[float, float, bool, list[float]]:
            measures = self._description.measures(point)
            excess = sum(limit.excess(measures) / self._range[limit.metric.key] for limit in self.limits)
            key = self._goal.minimize or self._goal.maximize
            aim = _cost(measures[key], bool(self._goal.maximize)) if key else 0
            plotted = [objective.plotted.key for objective in self._description.objectives]
            # The worst first: by plain distance, the ends of a concave front are as near as its middle.
            shortfalls = [abs(measures[key] - self._best[key]) / self._range[key] for key in plotted]
            return excess, aim, point.dominated, sorted(shortfalls, reverse=True)

        return min((point for point in points if not point.constant), key=rank)

    def selection(self, point: Point, on_test: Callable[[Point], Point] | None, after_a_miss: str = "") -> Selection:
        """Checks a chosen point against the limits, on validation and on test.

        On test, `within` is measured from what validation's best model scores there, since a split moves all alike.

        Args:
            point: The chosen point, with its validation figures.
            on_test: Scores a point on test. None if there is no test data.
            after_a_miss: Ends the warning about a limit that is met on validation and missed on test.
        """
        missed, test, missed_on_test = self._missed(point, self.limits), None, []
        if on_test is not None:
            test, measures = on_test(point), self._description.measures
            best_on_test = {key: measures(on_test(self._best_points[key]))[key] for key in self._goal.within}
            missed_on_test = self._missed(test, self._limits(best_on_test))
        warnings = mistaken_units(self._goal, self._description.metrics)
        warnings += [f"No model meets the limits, and this is the nearest. You asked for {miss}." for miss in missed]
        if not missed:
            warnings += [
                f"Met on validation, but missed on test. You asked for {miss}.{after_a_miss}" for miss in missed_on_test
            ]
        return Selection(
            feasible=not missed,
            point=point,
            test=test,
            met_on_test=None if test is None else not missed_on_test,
            rule=self._rule(),
            warnings=warnings,
        )

    def _missed(self, point: Point, limits: Sequence[Limit]) -> list[str]:
        """Each limit that `point` oversteps, with the value that it has instead."""
        measures = self._description.measures(point)
        return [
            f"{limit}: it has {limit.metric.format(measures[limit.metric.key])}"
            for limit in limits
            if limit.excess(measures)
        ]

    def _rule(self) -> str:
        metrics = self._description.metrics
        if key := self._goal.minimize or self._goal.maximize:
            aim = f"The {'lowest' if self._goal.minimize else 'highest'} {metrics[key].in_prose}"
        else:
            aim = "The knee: the model whose worst measure is nearest to its best, each scaled to its range"
        limits = " with " + " and ".join(map(str, self.limits)) if self.limits else ""
        slack = "".join(f" (near the best, {metrics[k].format(self._best[k])})" for k in self._goal.within)
        return f"{aim}{limits}{slack}, chosen on validation."
