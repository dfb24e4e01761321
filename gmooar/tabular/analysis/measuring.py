"""Counts and scores on a table's held-out rows, which confidence bounds and audits start from."""

import pandas as pd
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.tabular.analysis.bounds import RateCounts
from gmooar.tabular.analysis.drift import Histogram, compute_histogram
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.statistics import get_weights

_ROWS_COUNTED_AT_ONCE = 2_048


def count_rates(problem: TabularProblem, network: Conditioner, vectors: Tensor, rows: slice) -> dict[str, RateCounts]:
    """Return the counts behind each metric that can have a confidence bound, by key.

    Args:
        problem: The table, with its held-out rows.
        network: The conditioned network.
        vectors: One preference for each solution, shape (vectors, objectives).
        rows: The validation rows to count on.
    """
    inputs, targets = problem.held_out("validation").take(rows)
    whole_split = problem.fitted.pair_targets(problem.held_out("validation").targets.double())
    totals: dict[str, RateCounts] = {}
    chunks = zip(inputs.split(_ROWS_COUNTED_AT_ONCE), targets.double().split(_ROWS_COUNTED_AT_ONCE), strict=True)
    for chunk_inputs, chunk_targets in chunks:
        outputs = problem.outputs(network, vectors, chunk_inputs)
        pairs = problem.fitted.pair_targets(chunk_targets)
        for (objective, target), (_, whole) in zip(pairs, whole_split, strict=True):
            for key, counts in objective.count_rates(outputs, target, whole).items():
                totals[key] = totals[key] + counts if key in totals else counts
    return totals


def compute_scores(problem: TabularProblem, outputs: Tensor) -> dict[str, pd.Series]:
    """Return the score of each of a `problem`'s tasks for each row, from one solution's `outputs`."""
    return {task.name: pd.Series(task.scores(outputs)[0].amax(dim=1).double().numpy()) for task in problem.tasks}


def compute_score_histograms(problem: TabularProblem, outputs: Tensor) -> dict[str, Histogram]:
    """Summarize the scores of a `problem`'s tasks, from one solution's `outputs` on all the held-out rows."""
    weights = get_weights(problem.fitted, problem.held)
    return {
        name: compute_histogram("number", scores, weights) for name, scores in compute_scores(problem, outputs).items()
    }
