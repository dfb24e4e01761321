"""Refuse an existing model's scores if they are reversed."""

import math

import pandas as pd

from gmooar.errors import InputError
from gmooar.tabular.objective_specs.base import TaskSpec
from gmooar.tabular.spec import TableSpec

_STANDARD_ERRORS = 2.5
"""How far below 0 a rank correlation must lie to show a reversed score. Noise does so once in 160 tables."""


def require_rising_scores(spec: TableSpec, frame: pd.DataFrame, targets: pd.DataFrame) -> None:
    """Check that no `score_column` clearly falls as its task's outcome becomes more favourable.

    Args:
        spec: The problem, with its columns and labels named as in the table.
        frame: The table's cells.
        targets: The training rows' targets, with a column for each objective.

    Raises:
        InputError: If a score is reversed.
    """
    for index, task in enumerate(spec.objectives):
        if not isinstance(task, TaskSpec) or not task.score_column:
            continue
        outcomes, favourable = targets[task.name].dropna(), dict(task.named_values).get("favourable")
        if task.column_of_classes:
            outcomes = outcomes == favourable
        scores = frame.loc[outcomes.index, task.score_column]
        if outcomes.nunique() < 2 or scores.nunique() < 2:
            continue
        correlation = scores.rank().corr(outcomes.rank())
        if correlation * math.sqrt(len(scores) - 1) < -_STANDARD_ERRORS:
            meaning = f"that {favourable!r} is likelier" if task.column_of_classes else f"a larger {task.column!r}"
            other_fix = ", or correct `favourable`" if task.column_of_classes else ""
            raise InputError(
                ("problem", "objectives", index, "score_column"),
                f"{task.score_column!r} is reversed: a higher score must mean {meaning}, but their rank correlation in "
                f"the training rows is {correlation:.2f}. Negate the scores, here and at prediction{other_fix}",
            )
