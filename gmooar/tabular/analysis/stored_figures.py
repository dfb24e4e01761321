"""The figures that let a table's model select and audit without its rows. They are worked out when it is saved."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self, get_args

import numpy as np
from pydantic import BaseModel

from gmooar.core.conditioned_model import ConditionedModel, marked
from gmooar.schema.results import Point, Split, Summary
from gmooar.tabular.analysis import bounds
from gmooar.tabular.analysis.drift import Histogram
from gmooar.tabular.problem import TabularProblem

_OUTPUTS_AT_ONCE = 1_000_000

Tallies = dict[str, bounds.Tally]
_TALLY_TYPES = {kind.__name__: kind for kind in (bounds.MeanRate, bounds.LeastRate, bounds.RateGap, bounds.RateRatio)}


class StoredTally(BaseModel):
    """The counts behind one measure's confidence bound, as JSON."""

    type: str
    arrays: dict[str, Any]

    @classmethod
    def from_tally(cls, tally: bounds.Tally) -> Self:
        """Turns a tally's arrays into lists."""
        arrays = {name: np.asarray(values).tolist() for name, values in dataclasses.asdict(tally).items()}
        return cls(type=type(tally).__name__, arrays=arrays)

    def to_tally(self) -> bounds.Tally:
        """Gives the tally that was stored."""
        arrays: dict[str, Any] = {name: np.array(values) for name, values in self.arrays.items() if values is not None}
        return _TALLY_TYPES[self.type](**arrays)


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
        points: One for each point.
        tallies: What `count_tallies` gave, if some rows were reserved for confidence bounds.
    """

    points: list[StoredPoint]
    tallies: tuple[dict[str, StoredTally], dict[str, StoredTally]] = ({}, {})

    @classmethod
    def compute(cls, problem: TabularProblem, family: ConditionedModel, summary: Summary) -> Self:
        """Scores every point of the curve on the held-out rows."""
        figures = cls(points=_score_curve(problem, family, summary))
        if summary.certifying_rows:
            ends, curve = count_tallies(family, summary.curve)
            figures.tallies = _store_tallies(ends), _store_tallies(curve)
        return figures

    def get_tallies(self) -> tuple[Tallies, Tallies]:
        """Gives what `count_tallies` gave when the model was saved."""
        ends, curve = ({key: each.to_tally() for key, each in stored.items()} for stored in self.tallies)
        return ends, curve


def count_tallies(family: ConditionedModel, curve: Sequence[Point]) -> tuple[Tallies, Tallies]:
    """Counts, by measure: the curve's ends on the rows that steered the run, and all its points on the others."""
    problem, vectors = family.problem, family.vectors([point.preference for point in curve])
    assert isinstance(problem, TabularProblem)
    return (
        problem.tallies(family.network, vectors[[0, -1]], slice(problem.early_stopping_rows)),
        problem.tallies(family.network, vectors, slice(problem.early_stopping_rows, None)),
    )


def _store_tallies(tallies: Tallies) -> dict[str, StoredTally]:
    return {key: StoredTally.from_tally(each) for key, each in tallies.items() if type(each) in _TALLY_TYPES.values()}


def _score_curve(problem: TabularProblem, family: ConditionedModel, summary: Summary) -> list[StoredPoint]:
    """Runs the network once for each point, since that takes most of the time."""
    inputs = problem.held.batch.inputs
    preferences = [point.preference for point in summary.curve]
    splits = {split: problem.held_positions(split) for split in get_args(Split)}
    like = family.vectors(preferences[:1])
    best = {
        split: problem.run_best_at_tasks(family.network, like, summary.curve, inputs[rows])
        for split, rows in splits.items()
    }
    at_once = max(_OUTPUTS_AT_ONCE // len(inputs), 1)
    stored = []
    for start in range(0, len(preferences), at_once):
        group = preferences[start : start + at_once]
        outputs = problem.outputs(family.network, family.vectors(group), inputs)
        scores = problem.scores(outputs[:, splits["test"]], problem.held_out("test").targets, further=True)
        on_test = marked(family.as_points(group, scores), summary.front("test").points)
        for point, own in zip(on_test, outputs.split(1), strict=True):
            warnings = [
                each
                for split, rows in splits.items()
                for each in problem.find_cautions(own[:, rows], best[split], split)
            ]
            stored.append(StoredPoint(test=point, warnings=warnings, scores=problem.compute_score_histograms(own)))
    return stored
