"""Answers a goal that has a `confidence`: the best model whose limits hold in the population."""

from collections.abc import Callable

import numpy as np

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.goals import Chooser, Limit
from gmooar.runtime.caching import shared_property
from gmooar.schema.description import format_significant
from gmooar.schema.goal import Goal, Selection, format_percent
from gmooar.schema.results import Point, Summary
from gmooar.tabular.analysis.bounds import RateCounts
from gmooar.tabular.analysis.certifying import Claims, certify, find_rows_factor
from gmooar.tabular.analysis.stored_figures import StoredFigures, count_curve_rates
from gmooar.tabular.problem import TabularProblem

_ANY_RISK = 0.5  # for asking only whether a bound exists


class Guarantor:
    """Selects a point of the curve whose limits hold with a given confidence.

    Args:
        summary: The model's stored points.
        conditioned: The network, or None if its code is not installed.
        stored: The stored figures of a model that was saved without its rows.
    """

    def __init__(self, summary: Summary, conditioned: ConditionedModel | None, stored: StoredFigures | None) -> None:
        self._summary, self._conditioned, self._stored = summary, conditioned, stored

    @shared_property
    def _counts(self) -> tuple[dict[str, RateCounts], dict[str, RateCounts]]:
        """By metric key: the counts of the curve's ends on the early-stopping rows, and of all points on the rest."""
        assert self._conditioned is not None
        return self._stored.get_counts() if self._stored else count_curve_rates(self._conditioned, self._summary.curve)

    def find_obstacle(self, goal: Goal, limits: list[Limit]) -> str | None:
        """Say why a `goal`'s `limits` can have no valid bound, or return None if they can."""
        if self._conditioned is None:
            return "the code of this model's method is not here"
        if not self._summary.certifying_rows:
            return "all of this model's validation rows steered its training. Train it again with the default preset"
        if goal.within:
            return "`within` is measured from a best value that is itself an estimate. Use `at_most` or `at_least`"
        for limit in limits:
            counts = self._counts[0].get(limit.metric.key)
            if counts is None or counts.compute_bounds(_ANY_RISK, limit.upper) is None:
                return f"{limit.metric.key} has no {'upper' if limit.upper else 'lower'} bound"
        return None

    def _make_claims(self, limit: Limit) -> Claims:
        """Return a limit's claims. The early-stopping rows say at which end of the curve each part is safest."""
        at_ends, along_curve = (by_key[limit.metric.key] for by_key in self._counts)
        favoured_last = limit.metric in self._summary.description.objectives[-1].metrics
        worsening = (at_ends.parts[1] - at_ends.parts[0]) * (1 if limit.upper else -1)
        if len(worsening) == 1 and limit.metric.better:  # its objective's weight is a surer guide than a few rows
            worsening = 0 * worsening
        safest_last = np.where(worsening == 0, favoured_last, worsening < 0)
        return Claims(along_curve, limit.bound, limit.upper, favoured_last, safest_last)

    def select(self, confidence: float, chooser: Chooser, make_selection: Callable[[Point], Selection]) -> Selection:
        """Select the best point that is shown to meet the limits or, if there is none, the one that comes nearest.

        Args:
            confidence: The least probability with which the limits must hold in the population.
            chooser: The goal's limits, and its ranking of points.
            make_selection: Turns the chosen point into a selection, to which the bounds are then added.
        """
        curve, limits = self._summary.curve, chooser.limits
        claims = [self._make_claims(limit) for limit in limits]
        ordered = len(curve[0].preference) == 2
        passed, limit_bounds = certify(claims, 1 - confidence, ordered)
        eligible = np.array([not point.constant for point in curve])
        slack = np.array(
            [(each.limit - bound) * (1 if each.upper else -1) for each, bound in zip(claims, limit_bounds, strict=True)]
        )
        candidates = [curve[index] for index in np.flatnonzero(passed & eligible)]
        feasible = bool(candidates)
        if feasible:
            index = curve.index(chooser.choose_best(candidates))
        else:
            index = int(np.where(eligible, slack.min(axis=0), -np.inf).argmax())
        selection = make_selection(curve[index])
        # A key with two limits shows the bound that is nearer to its own.
        loosest_first = np.argsort(-slack[:, index])
        band = {limits[each].metric.key: limit_bounds[each].tolist() for each in loosest_first}
        bounds = {key: values[index] for key, values in band.items()}
        selection = selection.model_copy(update={"feasible": feasible, "bounds": bounds, "band": band})
        if feasible:
            selection.guarantee = self._describe_guarantee(confidence, limits, bounds)
        else:
            factor = find_rows_factor(claims, 1 - confidence, ordered, eligible)
            selection.warnings.insert(0, self._describe_shortfall(confidence, factor))
        return selection

    def _describe_guarantee(self, confidence: float, limits: list[Limit], bounds: dict[str, float]) -> str:
        shown_bounds = ", ".join(dict.fromkeys(limit.metric.format(bounds[limit.metric.key]) for limit in limits))
        text = (
            f"With {format_percent(confidence)} confidence, this model has {' and '.join(map(str, limits))} "
            f"on new rows (bound: {shown_bounds}). That allows for the search over the curve, and rests on "
            f"{self._summary.certifying_rows:,} validation rows that had no part in training. It assumes that the "
            f"table's {self._independent_units} are independent, and that new ones come from the same population."
        )
        if self._summary.thresholds:
            text += " It also assumes that the cut-off was not moved to suit these rows."
        return text

    @property
    def _independent_units(self) -> str:
        """What the bounds assume to be independent, in words."""
        problem = self._conditioned and self._conditioned.problem
        assert isinstance(problem, TabularProblem)
        group = problem.fitted.spec.split.group
        return f"values of {group!r}" if group else "rows"

    def _describe_shortfall(self, confidence: float, factor: float | None) -> str:
        """Say that no model passed, and what would help. `factor` is how many times the rows it would take."""
        level = format_percent(confidence)
        start = f"No model is shown to meet the limits with {level} confidence, so nothing is promised."
        rows = self._summary.rows["validation"]
        if factor is not None:
            return (
                f"{start} It would take about {format_significant(factor * rows, 2)} validation rows, "
                f"and there are {rows:,}: add rows, or raise `split.validation`."
            )
        if any((counts.sizes == 0).any() for counts in self._counts[1].values()):
            return f"{start} A group or a class has no validation row to measure: merge it with another, or add rows."
        return f"{start} None meets them even as measured: loosen them, or add rows if {rows:,} for validation are few."
