"""When a run is scored, and on how many rows, so that scoring stays a small part of its cost."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gmooar.schema.recipe import Scoring


class ScoringPlan(NamedTuple):
    """The steps at which a run is scored, and the numbers of rows.

    Attributes:
        snapshots: The steps after which a snapshot is taken, starting with 0.
        validations: The snapshot steps at which the state is also scored on all the early-stopping rows.
        sample_rows: The number of rows that a snapshot is scored on, or None for the whole validation split.
        near_tie: The relative difference in hypervolume that chance could explain.
        guard_rows: Where validations are rare, the number of rows on which each snapshot before the first validation is
            judged, and otherwise None. Without this, a short run whose only validation is at its end would keep its
            last state even after a collapse.
    """

    snapshots: list[int]
    validations: set[int]
    sample_rows: int | None
    near_tie: float
    guard_rows: int | None


def plan_scoring(
    scoring: Scoring,
    rows: Mapping[str, int],
    steps: int,
    batch_size: int,
    vectors: int,
    early_stopping_rows: int | None,
) -> ScoringPlan:
    """Plan a run's snapshots and validations within its budget for scoring.

    Args:
        scoring: The recipe's budget, and its bounds on the snapshots and their rows.
        rows: The number of rows in each split.
        steps: The number of steps in the run.
        batch_size: The number of rows that one step trains on.
        vectors: The number of vectors that each snapshot scores.
        early_stopping_rows: How many validation rows may choose the best state, or None if all may.
    """
    min_snapshots, max_snapshots = scoring.snapshots
    min_rows, max_rows = scoring.sample_rows
    row_budget = scoring.scored_a_trained_row * steps * batch_size / vectors
    sample = min(max(int(row_budget / max_snapshots), min_rows), max_rows)
    count = min(max(int(row_budget / sample), min_snapshots), max_snapshots)
    snapshots = sorted({round(steps * index / count) for index in range(count + 1)})
    validations = scoring.validations
    if scoring.epochs_a_validation is not None:
        epochs = steps * batch_size / rows.get("train", math.inf)
        validations = min(max(int(epochs / scoring.epochs_a_validation), 1), validations)
    last = len(snapshots) - 1
    validation_steps = {snapshots[round(last * number / validations)] for number in range(1, validations + 1)}
    # On a small split a chance gap of 0 would otherwise keep an early, untrained state for good.
    judged_on = early_stopping_rows or rows.get("validation") or math.inf
    near_tie = 0 if scoring.near_tie is None else max(judged_on**-0.5, scoring.near_tie)
    sample_rows = sample if sample < rows.get("validation", 0) else None
    always_validated = sample_rows is None and early_stopping_rows is None
    guard_rows = None
    if scoring.epochs_a_validation is not None and not always_validated:
        guard_rows = min(sample, early_stopping_rows or sample)
    return ScoringPlan(snapshots, validation_steps, sample_rows, near_tie, guard_rows)
