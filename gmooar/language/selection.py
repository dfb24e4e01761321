"""What selection adds for a language model: limits that hold on new rows, with the goal's confidence."""

import math
from collections.abc import Sequence

from gmooar.core.goals import Chooser, Limit
from gmooar.core.intervals import compute_bound
from gmooar.core.selection import BY_CHANCE, Selector
from gmooar.schema.goal import Goal, Selection, format_percent
from gmooar.schema.results import Point, Summary


class _BoundedChooser(Chooser):
    """A goal that judges some of its limits by their one-sided confidence bounds.

    Those limits share the risk equally. The solutions do not: they are scored on the same rows, and those near a limit
    are nearly the same model, so they share their sampling error.

    Args:
        goal: The goal, with a confidence.
        summary: The model's stored points.
        bounded: The goal's limits that have bounds.
    """

    def __init__(self, goal: Goal, summary: Summary, bounded: Sequence[Limit]) -> None:
        super().__init__(goal, summary.description, summary.curve)
        self._bounded, self._risk = bounded, (1 - goal.confidence) / len(bounded)

    def compute_bound(self, limit: Limit, point: Point) -> float:
        """Compute the confidence bound of a `limit`'s measure at a `point`, which is NaN if that has no interval."""
        key = limit.metric.key
        if key not in point.intervals:
            return math.nan
        value = self._description.measures(point)[key]
        return compute_bound(value, point.intervals[key], point.interval_bases[key], self._risk, limit.upper)

    def compute_excess(self, limit: Limit, point: Point) -> float:
        """Compute how far the bound at a `point` misses a `limit` or, if that has none, how far the measure does."""
        if limit not in self._bounded:
            return super().compute_excess(limit, point)
        return limit.compute_excess({limit.metric.key: self.compute_bound(limit, point)})


class LanguageSelector(Selector):
    """A `Selector` for a language model, whose points have an interval for every measure."""

    def _find_obstacle(self, limit: Limit) -> str | None:
        """Say why a limit can have no valid bound, or return None if it can."""
        if not any(limit.metric.key in point.intervals for point in self._summary.curve):
            return f"this model's stored points have no interval for {limit.metric.key}"
        if not self._summary.certifying_rows:
            return "this model was scored on the prompts that it trained on"
        return None

    def _certify(self, goal: Goal, as_measured: Chooser, limits: list[Limit]) -> Selection:
        """Select the best point whose bounds meet the `limits` or, if there is none, the nearest."""
        chooser, level = _BoundedChooser(goal, self._summary, limits), format_percent(goal.confidence)
        selection = self._search(chooser, BY_CHANCE)
        bounds = [(limit, chooser.compute_bound(limit, selection.point)) for limit in limits]
        # A key with two limits shows the bound that is nearer to its own.
        for limit, bound in sorted(bounds, key=lambda pair: -abs(pair[0].bound - pair[1])):
            if math.isfinite(bound):
                selection.bounds[limit.metric.key] = bound
        shown = ", ".join(limit.metric.format(bound) for limit, bound in bounds)
        selection.feasible = not any(chooser.compute_excess(limit, selection.point) for limit in chooser.limits)
        if selection.feasible:
            selection.guarantee = (
                f"With {level} confidence, this model has {' and '.join(map(str, limits))} on new rows (bound: "
                f"{shown}). That is approximate, and rests on {self._summary.certifying_rows:,} validation rows, which "
                "also chose the solution. It assumes that new rows come from the same population."
            )
        elif any(as_measured.is_met(point) for point in (selection.point, *self._summary.curve)):
            selection.warnings.insert(
                0,
                f"No model is shown to meet the limits with {level} confidence (bound: {shown}), so nothing is "
                "promised. Some meet them as measured: hold out more rows, or choose among those with a `confidence` "
                "of 0.",
            )
        return selection
