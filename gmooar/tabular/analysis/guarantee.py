"""Answers a goal that has a `confidence`: the best model whose limits hold in the population."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.goals import Chooser, Limit
from gmooar.runtime.caching import shared_property
from gmooar.schema.description import format_significant
from gmooar.schema.goal import Goal, format_percent
from gmooar.schema.results import Point, Summary
from gmooar.tabular.analysis.bounds import RateCounts
from gmooar.tabular.analysis.certifying import Certificate, Claims, certify, find_rows_factor
from gmooar.tabular.analysis.joint_test import CountedLimit, certify_jointly
from gmooar.tabular.analysis.measuring import count_rates
from gmooar.tabular.analysis.stored_figures import CountsByKey, StoredFigures, count_curve_rates
from gmooar.tabular.problem import TabularProblem

_ANY_RISK = 0.5  # for asking only whether a bound exists
_MOST_VALIDATION = 0.8  # of the rows outside the test split, so that some are left to train on


class Guarantor:
    """Tests limits on a model's solutions, and words what follows.

    Args:
        summary: The model's stored points.
        conditioned: The network, or None if its code is not installed.
        stored: The stored figures of a model that was saved without its rows.
    """

    def __init__(self, summary: Summary, conditioned: ConditionedModel | None, stored: StoredFigures | None) -> None:
        self._summary, self._conditioned, self._stored = summary, conditioned, stored

    @property
    def _problem(self) -> TabularProblem:
        assert self._conditioned is not None
        return cast(TabularProblem, self._conditioned.problem)

    @property
    def is_joint(self) -> bool:
        """Whether limits get the joint test, which can judge any solution, and not only those of the curve."""
        return self._problem.certifies_jointly

    @shared_property
    def _counts(self) -> tuple[CountsByKey, CountsByKey]:
        """What `count_curve_rates` returns."""
        assert self._conditioned is not None
        return self._stored.get_counts() if self._stored else count_curve_rates(self._conditioned, self._summary.curve)

    def find_obstacle(self, limit: Limit) -> str | None:
        """Say why a `limit` can have no valid bound, or return None if it can."""
        if self._conditioned is None:
            return "the code of this model's method is not here"
        if not self._summary.certifying_rows:
            return "all of this model's validation rows steered its training. Train it again with the default preset"
        counts = self._counts[1].get(limit.metric.key)
        if counts is None or counts.compute_bounds(_ANY_RISK, limit.upper) is None:
            return f"{limit.metric.key} has no {'upper' if limit.upper else 'lower'} bound"
        return None

    def certify_curve(self, limits: Sequence[Limit], risk: float, factor: float = 1) -> Certificate:
        """Test some `limits` at each point of the curve, at a `risk`, as if there were `factor` times the rows."""
        counts = {limit.metric.key: self._counts[1][limit.metric.key].scale(factor) for limit in limits}
        if self.is_joint:
            return _certify_jointly(limits, counts, risk)
        claims = [self._make_claims(limit, counts[limit.metric.key]) for limit in limits]
        return certify(claims, risk, ordered=len(self._summary.curve[0].preference) == 2)

    def certify_points(self, limits: Sequence[Limit], risk: float, points: Sequence[Point]) -> Certificate:
        """Test some `limits` at any `points`, at a `risk`. This needs the joint test, and the model's rows."""
        assert self._conditioned is not None
        vectors = self._conditioned.vectors([point.preference for point in points])
        counts = count_rates(self._problem, self._conditioned.network, vectors, slice(None))
        return _certify_jointly(limits, counts, risk)

    def _make_claims(self, limit: Limit, along_curve: RateCounts) -> Claims:
        """Return a limit's claims. The early-stopping rows say at which end of the curve each part is safest."""
        at_ends = self._counts[0][limit.metric.key]
        favoured_last = limit.metric in self._summary.description.objectives[-1].metrics
        worsening = (at_ends.parts[1] - at_ends.parts[0]) * (1 if limit.upper else -1)
        if len(worsening) == 1 and limit.metric.better:  # its objective's weight is a surer guide than a few rows
            worsening = 0 * worsening
        safest_last = np.where(worsening == 0, favoured_last, worsening < 0)
        return Claims(along_curve, limit.bound, limit.upper, favoured_last, safest_last)

    def describe_guarantee(self, confidence: float, limits: Sequence[Limit], bounds: Mapping[str, float]) -> str:
        """Say what is promised of `limits` that passed with these `bounds` at a `confidence`, and on what grounds."""
        shown_bounds = ", ".join(dict.fromkeys(limit.metric.format(bounds[limit.metric.key]) for limit in limits))
        rows = f"{self._summary.certifying_rows:,} validation rows that had no part in training"
        if self._problem.is_cross_fitted:
            rows = f"{self._summary.certifying_rows:,} rows, each scored by a model that was trained without it"
        is_exact = not self.is_joint and all(self._counts[1][limit.metric.key].is_exact for limit in limits)
        group = self._problem.fitted.spec.split.group
        text = (
            f"With {format_percent(confidence)} confidence, this model has {' and '.join(map(str, limits))} "
            f"on new rows (bound: {shown_bounds}). That is {'exact' if is_exact else 'approximate'}, and rests on "
            f"{rows}. Only the limit is promised: it allows for the search over the curve, and the bound does not. "
            "The promise assumes that the table's "
            f"{f'values of {group!r}' if group else 'rows'} are independent, and that new ones come from the same "
            "population."
        )
        if self._summary.thresholds:
            text += " It also assumes that the threshold was not moved to suit these rows."
        return text

    def describe_shortfall(
        self, confidence: float, limits: Sequence[Limit], eligible: Sequence[bool], met_as_measured: bool
    ) -> str:
        """Say that no model passed, and what would help.

        Args:
            confidence: The confidence that was asked for.
            limits: The limits that have bounds.
            eligible: Whether each point of the curve could be chosen, if it passed.
            met_as_measured: Whether some model meets all of the goal's limits on validation.
        """
        level = format_percent(confidence)
        start = f"No model is shown to meet the limits with {level} confidence, so nothing is promised."
        rows = self._summary.rows["validation"]
        if not met_as_measured:
            return (
                f"{start} None meets them even as measured: loosen them, or add rows if {rows:,} are few to judge by."
            )
        start += " Some meet them as measured, and a `confidence` of 0 chooses among those."

        def passes(factor: float, risk: float) -> bool:
            return bool((self.certify_curve(limits, risk, factor).passed & np.array(eligible)).any())

        factor = find_rows_factor(passes, 1 - confidence)
        if factor is None:
            if any((self._counts[1][limit.metric.key].sizes == 0).any() for limit in limits):
                remedy = "add rows, leave the group out of `compare`, or give it another's name in the file"
                return f"{start} A group or a class has no row to certify on: {remedy}."
            return f"{start} They do so too narrowly for more rows to be likely to help: loosen the limits."
        if self._problem.is_cross_fitted:
            table_rows = rows + self._summary.rows["test"]
            needed = format_significant(factor * table_rows, 2)
            return f"{start} It would take a table of about {needed} rows, and this one has {table_rows:,}."
        fits = factor * rows <= _MOST_VALIDATION * (rows + self._summary.rows["train"])
        return (
            f"{start} It would take about {format_significant(factor * rows, 2)} validation rows, "
            f"and there are {rows:,}: add rows, or {'raise `split.validation`' if fits else 'loosen the limits'}."
        )


def _certify_jointly(limits: Sequence[Limit], counts: CountsByKey, risk: float) -> Certificate:
    return certify_jointly([CountedLimit(counts[each.metric.key], each.bound, each.upper) for each in limits], risk)


def compute_slack(limits: Sequence[Limit], certificate: Certificate) -> np.ndarray:
    """Compute how far each bound of a `certificate` lies inside its one of `limits`, shape (limits, models)."""
    pairs = zip(limits, certificate.limit_bounds, strict=True)
    return np.array([(limit.bound - bounds) * (1 if limit.upper else -1) for limit, bounds in pairs])


class CertifyingChooser(Chooser):
    """A goal that prefers any point which is shown to meet its limits.

    Args:
        goal: The goal, with a confidence.
        summary: The model's stored points.
        guarantor: The model's tests.
        bounded: The goal's limits that have bounds.

    Attributes:
        along_curve: The outcome of testing those limits at each stored point.
    """

    def __init__(self, goal: Goal, summary: Summary, guarantor: Guarantor, bounded: Sequence[Limit]) -> None:
        super().__init__(goal, summary.description, summary.curve)
        self._guarantor, self._bounded, self._risk = guarantor, bounded, 1 - goal.confidence
        self._positions = {tuple(point.preference): index for index, point in enumerate(summary.curve)}
        self.along_curve = guarantor.certify_curve(bounded, self._risk)

    def certify(self, points: Sequence[Point]) -> Certificate:
        """Test the limits at some `points`. Any that is not stored needs the joint test, and the model's rows."""
        if any(tuple(point.preference) not in self._positions for point in points):
            return self._guarantor.certify_points(self._bounded, self._risk, points)
        indices = [self._positions[tuple(point.preference)] for point in points]
        return Certificate(self.along_curve.passed[indices], [each[indices] for each in self.along_curve.limit_bounds])

    def is_eligible(self, point: Point) -> bool:
        """Tell whether a `point` is no constant predictor, and meets the limits that are judged as measured."""
        measures = self._description.measures(point)
        unbounded = [limit for limit in self.limits if limit not in self._bounded]
        return not point.constant and not any(limit.compute_excess(measures) for limit in unbounded)

    def choose_best(self, points: Sequence[Point]) -> Point:
        """Return the best of the `points` that pass or, if none does, the one whose bounds come nearest."""
        certificate = self.certify(points)
        useful = [index for index, point in enumerate(points) if not point.constant]
        passed = [points[index] for index in useful if certificate.passed[index]]
        if passed:
            return super().choose_best(passed)
        least_slack = compute_slack(self._bounded, certificate).min(axis=0)
        return points[max(useful, key=lambda index: (self.is_met(points[index]), least_slack[index]))]
