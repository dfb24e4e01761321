"""The accuracy of our fronts within a true gap, beside post-processing that is blind to the group."""

from collections.abc import Sequence
from functools import partial
from typing import get_args

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import list_training_rows, measure_cpu, print_head, print_row, train
from benchmarks.fairness.draws import build_parser, list_curve, list_seeds, predict_all
from benchmarks.fairness.populations import Draw, population
from benchmarks.fairness.rival import PostProcessing
from gmooar.tabular.objective_specs.fairness import Criterion
from gmooar.tabular.preprocessing.design import build_design

GAPS = (0.01, 0.03, 0.05, 1)
TABLES = ("Adult", "census", "mortgages", "census, five groups")


def _judge(decisions: np.ndarray, draw: Draw, criterion: str) -> list[float]:
    """Return the smallest gap, and the best accuracy within each of `GAPS` or NaN.

    Constant models do not count.
    """
    population, rows = draw.population, draw.others
    rates, share = decisions.mean(axis=1), population.good.mean()
    decisions = decisions[np.minimum(rates, 1 - rates) > 0.15 * min(share, 1 - share)]
    accuracies, gaps = population.accuracies(decisions, rows), population.gaps(decisions, rows, criterion)
    return [gaps.min(), *(accuracies[gaps <= gap].max() if gaps.min() <= gap else np.nan for gap in GAPS)]


def _compare(draw: Draw, criterion: str) -> tuple[list[float], list[float], float]:
    """Return our figures, the rival's, and our processor time over its."""
    spec, table = draw.population.spec(criterion), draw.table
    (model, _), our_seconds = measure_cpu(partial(train, {"problem": spec, "seed": draw.seed}, table))
    training_rows = draw.uploaded[list_training_rows(model, build_design(spec, table).splits)]
    rival, its_seconds = measure_cpu(partial(PostProcessing, draw.population, criterion, training_rows, draw.seed))
    ours = predict_all(model, list_curve(model), draw.population.inputs.iloc[draw.others]) == 1
    theirs = rival.front(draw.others)
    return _judge(ours, draw, criterion), _judge(theirs, draw, criterion), our_seconds / its_seconds


def _format_accuracies(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Format the two means over the draws in which both sides get within the gap."""
    both = ~np.isnan(ours + theirs)
    reached = "" if both.all() else f" (reached in {np.isfinite(ours).sum()}, {np.isfinite(theirs).sum()})"
    return (f"{100 * ours[both].mean():.2f}, {100 * theirs[both].mean():.2f}" if both.any() else "none") + reached


def main(draws: dict[str, list[Draw]], criteria: Sequence[str]) -> None:
    by_gap = [f"Accuracy at {gap}" for gap in GAPS[:-1]]
    print_head("Ours, the rival's", "Smallest gap", *by_gap, "At any", "Our time")
    for criterion in criteria:
        for name, own in draws.items():
            ours, theirs, ratios = map(np.array, zip(*(_compare(draw, criterion) for draw in own), strict=True))
            smallest = f"{ours[:, 0].mean():.4f}, {theirs[:, 0].mean():.4f}"
            cells = [smallest, *map(_format_accuracies, ours.T[1:], theirs.T[1:]), f"{np.median(ratios):.1f} times"]
            print_row([f"{name}, {criterion.replace('_', ' ')}", *cells])


if __name__ == "__main__":
    options = build_parser(__doc__, 10, "acs/public-coverage.parquet and hmda/hmda_train_preprocessed.zip")
    options.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES[:3])
    options.add_argument("--criteria", nargs="+", choices=get_args(Criterion), default=["demographic_parity"])
    options.add_argument("--rows", type=int, default=20_000)
    given = options.parse_args()
    populations = {name: population(name, given.data) for name in given.tables}
    drawn = {name: [Draw(own, seed, given.rows) for seed in list_seeds(given)] for name, own in populations.items()}
    with threadpool_limits(1):
        main(drawn, given.criteria)
