"""Chooses one point by a goal: the best of one measure under limits on others, or the knee."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gmooar.errors import InputError
from gmooar.spec.choice import Goal, Selection
from gmooar.spec.description import Description, Metric
from gmooar.spec.results import Point

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Limit:
    metric: Metric
    bound: float
    upper: bool

    def excess(self, measures: dict[str, float]) -> float:
        """How far the limit is overstepped; 0 when it is met."""
        over = (measures[self.metric.key] - self.bound) * (1 if self.upper else -1)
        return over if over > _ROUNDING * abs(self.bound) else 0.0

    def __str__(self) -> str:
        return f"{_in_prose(self.metric)} at {'most' if self.upper else 'least'} {self.metric.format(self.bound)}"


def _in_prose(metric: Metric) -> str:
    label = metric.label
    return label if label[:2].isupper() or label == metric.key else label[0].lower() + label[1:]


class Chooser:
    """A goal made concrete on one curve, which fixes each measure's best value and its range."""

    def __init__(self, goal: Goal, description: Description, curve: Sequence[Point]) -> None:
        metrics = description.metrics
        for field, value in goal:
            for key in [value] if isinstance(value, str) else value or []:
                if key not in metrics:
                    raise InputError(field, f"there is no measure {key!r}; there are {', '.join(metrics)}")
        useful = [point for point in curve if not point.constant]
        if not useful:
            raise InputError(
                "select",
                "every model on this front gives nearly everyone the same answer, so none is suggested. "
                "Add more telling columns or, for a rare outcome, move the objective's `threshold`",
            )
        self._goal, self._description = goal, description
        front = [description.measures(point) for point in [p for p in useful if not p.dominated] or useful]
        everywhere = [description.measures(point) for point in useful]
        self._best = {
            key: (max if metric.better == "higher" else min)(measures[key] for measures in everywhere)
            for key, metric in metrics.items()
        }
        self._range = {key: float(np.ptp([measures[key] for measures in front])) or 1.0 for key in metrics}
        self.limits = [Limit(metrics[key], bound, upper=True) for key, bound in goal.at_most.items()]
        self.limits += [Limit(metrics[key], bound, upper=False) for key, bound in goal.at_least.items()]
        for key, slack in goal.within.items():
            if metrics[key].better is None:
                raise InputError("within", f"which way {key!r} is better is not known: use `at_least` or `at_most`")
            upper = metrics[key].better == "lower"
            self.limits.append(Limit(metrics[key], self._best[key] + (slack if upper else -slack), upper))

    def best(self, points: Sequence[Point]) -> Point:
        """The nearest to meeting the limits, then the best by the goal, then the most balanced. Never a constant."""

        def rank(point: Point) -> tuple[float, float, bool, list[float]]:
            measures = self._description.measures(point)
            excess = sum(limit.excess(measures) / self._range[limit.metric.key] for limit in self.limits)
            aim = 0.0
            if key := self._goal.minimize or self._goal.maximize:
                aim = measures[key] if self._goal.minimize else -measures[key]
            plotted = [objective.plotted.key for objective in self._description.objectives]
            # The worst first: by plain distance, the ends of a concave front are as near as its middle.
            shortfalls = [abs(measures[key] - self._best[key]) / self._range[key] for key in plotted]
            return excess, aim, point.dominated, sorted(shortfalls, reverse=True)

        return min((point for point in points if not point.constant), key=rank)

    def selection(self, point: Point, test: Point) -> Selection:
        missed, missed_on_test = self._missed(point), self._missed(test)
        warnings = [f"No model meets the limits, and this is the nearest. You asked for {miss}." for miss in missed]
        if not missed:
            warnings += [f"Met on validation, but missed on test. You asked for {miss}." for miss in missed_on_test]
        return Selection(
            feasible=not missed,
            point=point,
            test=test,
            met_on_test=not missed_on_test,
            rule=self._rule(),
            warnings=warnings,
        )

    def _missed(self, point: Point) -> list[str]:
        """Each limit that `point` oversteps, with the value that it has instead."""
        measures = self._description.measures(point)
        return [
            f"{limit}: it has {limit.metric.format(measures[limit.metric.key])}"
            for limit in self.limits
            if limit.excess(measures)
        ]

    def _rule(self) -> str:
        metrics = self._description.metrics
        if key := self._goal.minimize or self._goal.maximize:
            aim = f"The {'lowest' if self._goal.minimize else 'highest'} {_in_prose(metrics[key])}"
        else:
            aim = "The knee: the model whose worst measure is nearest to its best, each scaled to its range"
        limits = " with " + " and ".join(map(str, self.limits)) if self.limits else ""
        slack = "".join(f" (near the best, {metrics[k].format(self._best[k])})" for k in self._goal.within)
        return f"{aim}{limits}{slack}, chosen on validation."
