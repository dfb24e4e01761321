"""The figures that let a table's model select and audit without its rows. They are worked out when it is saved."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self, get_args

import numpy as np
from pydantic import BaseModel

from gmooar.core.conditioned_model import ConditionedModel, mark_dominated
from gmooar.schema.results import Point, Split, Summary
from gmooar.tabular.analysis import bounds
from gmooar.tabular.analysis.drift import Histogram
from gmooar.tabular.analysis.false_fairness import find_warnings_in_outputs, run_best_at_tasks
from gmooar.tabular.analysis.measuring import compute_score_histograms, count_rates
from gmooar.tabular.problem import TabularProblem

_OUTPUTS_AT_ONCE = 1_000_000

CountsByKey = dict[str, bounds.RateCounts]
_COUNT_TYPES = {
    kind.__name__: kind
    for kind in (
        bounds.MeanRate,
        bounds.LeastRate,
        bounds.RateGap,
        bounds.RateRatio,
        bounds.MeanGap,
        bounds.RootMeanGap,
    )
}


class StoredCounts(BaseModel):
    """The counts behind one metric's confidence bound, as JSON.

    Attributes:
        type: The name of their class.
        arrays: Its fields, as nested lists.
    """

    type: str
    arrays: dict[str, Any]

    @classmethod
    def from_counts(cls, counts: bounds.RateCounts) -> Self:
        """Turn the arrays of `counts` into lists."""
        arrays = {name: np.asarray(values).tolist() for name, values in dataclasses.asdict(counts).items()}
        del arrays["jeffreys"]  # a test's choice, and no count
        return cls(type=type(counts).__name__, arrays=arrays)

    def to_counts(self) -> bounds.RateCounts:
        """Rebuild the counts that were stored."""
        arrays: dict[str, Any] = {name: np.array(values) for name, values in self.arrays.items() if values is not None}
        return _COUNT_TYPES[self.type](**arrays)


class StoredPoint(BaseModel):
    """What is known of one point of the curve, beside its validation figures.

    Attributes:
        test: Its figures on test.
        warnings: How its figures on either split flatter it, if they do.
        scores: By task, the histogram of its scores on the held-out rows.
    """

    test: Point
    warnings: list[str]
    scores: dict[str, Histogram]


class StoredFigures(BaseModel):
    """Aggregates for each point of the curve, in the curve's order.

    Attributes:
        points: The figures of each point.
        tallies: What `count_curve_rates` returned, if some rows were reserved for confidence bounds.
    """

    points: list[StoredPoint]
    tallies: tuple[dict[str, StoredCounts], dict[str, StoredCounts]] = ({}, {})

    @classmethod
    def compute(cls, problem: TabularProblem, conditioned: ConditionedModel, summary: Summary) -> Self:
        """Score every point of a `summary`'s curve with the `conditioned` network, on a `problem`'s held-out rows."""
        figures = cls(points=_score_curve(problem, conditioned, summary))
        if summary.certifying_rows:
            ends, curve = count_curve_rates(conditioned, summary.curve)
            figures.tallies = _store_counts(ends), _store_counts(curve)
        return figures

    def get_counts(self) -> tuple[CountsByKey, CountsByKey]:
        """Return what `count_curve_rates` returned when the model was saved."""
        ends, curve = self.tallies
        return _load_counts(ends), _load_counts(curve)


def count_curve_rates(conditioned: ConditionedModel, curve: Sequence[Point]) -> tuple[CountsByKey, CountsByKey]:
    """Count the rates behind the confidence bounds of a `conditioned` network's `curve`.

    Returns:
        By metric key: the counts of the curve's two ends on the early-stopping rows, and those of all its points on
        the other validation rows. The joint test needs no ends, and counts on all validation rows.
    """
    problem, vectors = conditioned.problem, conditioned.vectors([point.preference for point in curve])
    assert isinstance(problem, TabularProblem)
    if problem.certifies_jointly:
        return {}, count_rates(problem, conditioned.network, vectors, slice(None))
    return (
        count_rates(problem, conditioned.network, vectors[[0, -1]], slice(problem.early_stopping_rows)),
        count_rates(problem, conditioned.network, vectors, slice(problem.early_stopping_rows, None)),
    )


def _store_counts(counts: CountsByKey) -> dict[str, StoredCounts]:
    return {key: StoredCounts.from_counts(each) for key, each in counts.items() if type(each) in _COUNT_TYPES.values()}


def _load_counts(stored: dict[str, StoredCounts]) -> CountsByKey:
    return {key: each.to_counts() for key, each in stored.items()}


def _score_curve(problem: TabularProblem, conditioned: ConditionedModel, summary: Summary) -> list[StoredPoint]:
    """Compute each point's stored figures. The network, which takes most of the time, runs once for each point."""
    inputs = problem.held.batch.inputs
    preferences = [point.preference for point in summary.curve]
    splits = {split: problem.held_positions(split) for split in get_args(Split)}
    like = conditioned.vectors(preferences[:1])
    best = {split: run_best_at_tasks(problem, conditioned.network, like, summary.curve, split) for split in splits}
    at_once = max(_OUTPUTS_AT_ONCE // len(inputs), 1)
    stored = []
    for start in range(0, len(preferences), at_once):
        group = preferences[start : start + at_once]
        outputs = problem.outputs(conditioned.network, conditioned.vectors(group), inputs)
        by_split = {split: outputs[:, rows] for split, rows in splits.items()}
        if problem.is_cross_fitted:  # validation's figures are out of fold
            validation = problem.held_out("validation").inputs
            by_split["validation"] = problem.outputs(conditioned.network, conditioned.vectors(group), validation)
        scores = problem.scores(by_split["test"], problem.held_out("test").targets, with_slow_metrics=True)
        on_test = mark_dominated(conditioned.make_points(group, scores), summary.front("test").points)
        for index, point in enumerate(on_test):
            warnings = []
            for split, split_outputs in by_split.items():
                warnings += find_warnings_in_outputs(problem, split_outputs[index, None], best[split], split)
            histograms = compute_score_histograms(problem, outputs[index, None])
            stored.append(StoredPoint(test=point, warnings=warnings, scores=histograms))
    return stored
