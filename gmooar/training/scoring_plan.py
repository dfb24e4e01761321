"""When a run is scored, and on how many rows, so that scoring stays a small part of its cost."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gmooar.schema.recipe import Scoring


class ScoringPlan(NamedTuple):
    snapshots: list[int]
    """The steps after which one is taken, from 0."""
    validations: set[int]
    """Those of them at which the state is scored on all the rows that may choose it."""
    sample_rows: int | None
    """None if the sample is the whole split."""
    near_tie: float
    guard_rows: int | None
    """Where validations are rare, every snapshot before the first is judged on this many rows.

    Otherwise a short run, whose only validation is at its end, would keep its last state even after a collapse.
    """


def scoring_plan(
    scoring: Scoring,
    rows: Mapping[str, int],
    steps: int,
    batch_size: int,
    vectors: int,
    early_stopping_rows: int | None,
) -> ScoringPlan:
    (fewest, most), (fewest_rows, most_rows) = scoring.snapshots, scoring.sample_rows
    affordable = scoring.scored_a_trained_row * steps * batch_size / vectors
    sample = min(max(int(affordable / most), fewest_rows), most_rows)
    count = min(max(int(affordable / sample), fewest), most)
    snapshots = sorted({round(steps * index / count) for index in range(count + 1)})
    validations = scoring.validations
    if scoring.epochs_a_validation is not None:
        epochs = steps * batch_size / rows.get("train", math.inf)
        validations = min(max(int(epochs / scoring.epochs_a_validation), 1), validations)
    chosen = {snapshots[round((len(snapshots) - 1) * turn / validations)] for turn in range(1, validations + 1)}
    # On a small split a chance gap of 0 would otherwise keep an early, untrained state for good.
    judged_on = early_stopping_rows or rows.get("validation") or math.inf
    near_tie = 0 if scoring.near_tie is None else max(judged_on**-0.5, scoring.near_tie)
    sample_rows = sample if sample < rows.get("validation", 0) else None
    always_validated = sample_rows is None and early_stopping_rows is None
    guard_rows = None
    if scoring.epochs_a_validation is not None and not always_validated:
        guard_rows = min(sample, early_stopping_rows or sample)
    return ScoringPlan(snapshots, chosen, sample_rows, near_tie, guard_rows)
