"""When a run is scored, and on how many rows, so that scoring stays a small part of its cost."""

from typing import NamedTuple

from gmooar.problems.base import BaseProblem

_MOST_SNAPSHOTS = 80
_MOST_VALIDATIONS = 10
_MOST_SAMPLE_ROWS = 4_096
_SCORED_A_TRAINED_ROW = 0.3  # a tenth of the cost, since training on a row takes three times as long as scoring it


class ScoringPlan(NamedTuple):
    snapshots: list[int]
    """The steps after which one is taken, from 0."""
    validations: set[int]
    """Those of them at which the whole split is scored."""
    sample_rows: int | None
    """None if the sample is the whole split."""


def scoring_plan(problem: BaseProblem, steps: int, batch_size: int, vectors: int) -> ScoringPlan:
    effort = problem.effort
    affordable = _SCORED_A_TRAINED_ROW * steps * batch_size / vectors
    rows = min(max(int(affordable / _MOST_SNAPSHOTS), effort.fewest_sample_rows), _MOST_SAMPLE_ROWS)
    count = min(max(int(affordable / rows), effort.fewest_snapshots), _MOST_SNAPSHOTS)
    snapshots = sorted({round(steps * index / count) for index in range(count + 1)})
    validations = _MOST_VALIDATIONS
    if effort.epochs_a_validation is not None:
        epochs = steps * batch_size / problem.rows["train"]
        validations = min(max(int(epochs / effort.epochs_a_validation), 1), validations)
    chosen = {snapshots[round((len(snapshots) - 1) * turn / validations)] for turn in range(1, validations + 1)}
    return ScoringPlan(snapshots, chosen, rows if rows < problem.rows.get("validation", 0) else None)
