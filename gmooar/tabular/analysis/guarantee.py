"""Answers a goal that has a `confidence`: the best model whose limits hold in the population."""

from collections.abc import Callable

import numpy as np

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.goals import Chooser, Limit
from gmooar.runtime.caching import shared_property
from gmooar.schema.description import significant
from gmooar.schema.goal import Goal, Selection, percent
from gmooar.schema.results import Point, Summary
from gmooar.tabular.analysis.bounds import Tally
from gmooar.tabular.analysis.certifying import Claims, certified, factor_needed
from gmooar.tabular.analysis.stored_figures import StoredFigures, count_tallies
from gmooar.tabular.problem import TabularProblem

_RISK_OF_NO_MATTER = 0.5


class Guarantor:
    def __init__(self, summary: Summary, family: ConditionedModel | None, stored: StoredFigures | None) -> None:
        self._summary, self._family, self._stored = summary, family, stored

    @shared_property
    def _tallies(self) -> tuple[dict[str, Tally], dict[str, Tally]]:
        """By key: the curve's ends on the steering rows, and all its points on the other validation rows."""
        assert self._family is not None
        return self._stored.get_tallies() if self._stored else count_tallies(self._family, self._summary.curve)

    def why_not(self, goal: Goal, limits: list[Limit]) -> str | None:
        """Why no bound is valid for a goal, if so."""
        if self._family is None:
            return "the code of this model's method is not here"
        if not self._summary.certifying_rows:
            return "all of this model's validation rows steered its training. Train it again with the default preset"
        if goal.within:
            return "`within` is measured from a best value that is itself an estimate. Use `at_most` or `at_least`"
        for limit in limits:
            tally = self._tallies[0].get(limit.metric.key)
            if tally is None or tally.bounds(_RISK_OF_NO_MATTER, limit.upper) is None:
                return f"{limit.metric.key} has no {'upper' if limit.upper else 'lower'} bound"
        return None

    def _claims(self, limit: Limit) -> Claims:
        ends, tally = (tallies[limit.metric.key] for tallies in self._tallies)
        favoured_last = limit.metric in self._summary.description.objectives[-1].metrics
        rise = (ends.parts[1] - ends.parts[0]) * (1 if limit.upper else -1)
        if len(rise) == 1 and limit.metric.better:  # surer than what a few rows say
            rise = 0 * rise
        return Claims(tally, limit.bound, limit.upper, favoured_last, np.where(rise == 0, favoured_last, rise < 0))

    def selection(self, confidence: float, chooser: Chooser, answer: Callable[[Point], Selection]) -> Selection:
        curve, limits = self._summary.curve, chooser.limits
        claims, ordered = [self._claims(limit) for limit in limits], len(curve[0].preference) == 2
        certificate = certified(claims, 1 - confidence, ordered)
        eligible = np.array([not point.constant for point in curve])
        slack = np.array(
            [(c.limit - b) * (1 if c.upper else -1) for c, b in zip(claims, certificate.bounds, strict=True)]
        )
        if feasible := bool((passed := certificate.passed & eligible).any()):
            index = curve.index(chooser.best([curve[index] for index in np.flatnonzero(passed)]))
        else:
            index = int(np.where(eligible, slack.min(axis=0), -np.inf).argmax())
        selection = answer(curve[index])
        # A key with two limits shows the bound that is nearer to its own.
        band = {limits[each].metric.key: certificate.bounds[each].tolist() for each in np.argsort(-slack[:, index])}
        bounds = {key: values[index] for key, values in band.items()}
        selection = selection.model_copy(update={"feasible": feasible, "bounds": bounds, "band": band})
        if feasible:
            selection.guarantee = self._guarantee(confidence, limits, bounds)
        else:
            selection.warnings.insert(
                0, self._shortfall(confidence, factor_needed(claims, 1 - confidence, ordered, eligible))
            )
        return selection

    def _guarantee(self, confidence: float, limits: list[Limit], bounds: dict[str, float]) -> str:
        found = ", ".join(dict.fromkeys(limit.metric.format(bounds[limit.metric.key]) for limit in limits))
        return (
            f"With {percent(confidence)} confidence, this model has {' and '.join(map(str, limits))} on new rows "
            f"(bound: {found}). That allows for the search over the curve, and rests on "
            f"{self._summary.certifying_rows:,} validation rows that had no part in training. It assumes that the "
            f"table's {self._independent} are independent, and that new ones come from the same population."
            + " It also assumes that the cut-off was not moved to suit these rows."
            * bool(self._summary.thresholds)
        )

    @property
    def _independent(self) -> str:
        problem = self._family and self._family.problem
        assert isinstance(problem, TabularProblem)
        return f"values of {group!r}" if (group := problem.fitted.spec.split.group) else "rows"

    def _shortfall(self, confidence: float, factor: float | None) -> str:
        said = f"No model is shown to meet the limits with {percent(confidence)} confidence, so nothing is promised."
        rows = self._summary.rows["validation"]
        if factor is not None:
            return (
                f"{said} It would take about {significant(factor * rows, 2)} validation rows, and there are {rows:,}: "
                "add rows, or raise `split.validation`."
            )
        if any((tally.sizes == 0).any() for tally in self._tallies[1].values()):
            return f"{said} A group or a class has no validation row to measure: merge it with another, or add rows."
        return f"{said} None meets them even as measured: loosen them, or add rows if {rows:,} for validation are few."
