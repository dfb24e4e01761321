"""Each part prints one table."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from benchmarks.common import measure_cpu, print_head, print_row
from benchmarks.fairness.ours import fitted, selected
from benchmarks.fairness.populations import Draw
from benchmarks.fairness.rival import PostProcessing
from gmooar.core.model import Model
from gmooar.pareto.uniformity import compute_spread
from gmooar.tabular.preprocessing.design import build_design

GAPS = (0.01, 0.03, 0.05, 1)
Draws = dict[str, Sequence[Draw]]


def _truth(decisions: np.ndarray, draw: Draw, criterion: str) -> list[float]:
    """The smallest gap, its selection rate over the first model's, and the best accuracy within each of `GAPS` or NaN.

    Constant models do not count.
    """
    population, rows = draw.population, draw.others
    rates, share = decisions.mean(axis=1), population.good.mean()
    decisions = decisions[np.minimum(rates, 1 - rates) > 0.15 * min(share, 1 - share)]
    accuracies, gaps = population.accuracies(decisions, rows), population.gaps(decisions, rows, criterion)
    kept = decisions[gaps.argmin()].mean() / decisions[0].mean()
    return [gaps.min(), kept, *(accuracies[gaps <= gap].max() if gaps.min() <= gap else np.nan for gap in GAPS)]


def _side_by_side(draw: Draw, criterion: str) -> tuple[list[float], list[float], float]:
    splits = build_design(draw.population.spec(criterion), draw.table).splits
    model, our_seconds = measure_cpu(partial(fitted, draw, criterion))
    is_cross_fitted = model.problem.is_cross_fitted
    training_rows = draw.uploaded[
        np.append(splits["train"], splits["validation"]) if is_cross_fitted else splits["train"]
    ]
    rival, its_seconds = measure_cpu(partial(PostProcessing, draw.population, criterion, training_rows, draw.seed))
    ours, theirs = selected(model, model.summary.curve, draw), rival.front(draw.others)
    return _truth(ours, draw, criterion), _truth(theirs, draw, criterion), our_seconds / its_seconds


def _accuracies(ours: np.ndarray, theirs: np.ndarray) -> str:
    """Over the draws in which both get there."""
    both = ~np.isnan(ours + theirs)
    reached = "" if both.all() else f" (reached in {np.isfinite(ours).sum()}, {np.isfinite(theirs).sum()})"
    return (f"{100 * ours[both].mean():.2f}, {100 * theirs[both].mean():.2f}" if both.any() else "none") + reached


def fronts(draws: Draws, criteria: Sequence[str]) -> None:
    by_gap = [f"Accuracy at {gap}" for gap in GAPS[:-1]]
    print_head("Ours, the rival's", "Smallest gap", "Volume there", *by_gap, "At any", "Our time")
    for criterion in criteria:
        for name, own in draws.items():
            ours, theirs, ratios = map(np.array, zip(*(_side_by_side(draw, criterion) for draw in own), strict=True))
            smallest = f"{ours[:, 0].mean():.4f}, {theirs[:, 0].mean():.4f}"
            volume = f"{ours[:, 1].mean():.2f}, {theirs[:, 1].mean():.2f}"
            cells = [smallest, volume, *map(_accuracies, ours.T[2:], theirs.T[2:]), f"{np.median(ratios):.1f} times"]
            print_row([f"{name}, {criterion.replace('_', ' ')}", *cells])


def _spread(shown: np.ndarray) -> float:
    return float(compute_spread(torch.from_numpy(shown / np.ptp(shown, axis=0))))


def _coverage(model: Model, draw: Draw) -> tuple[float, float, float]:
    """The spread on test and on the other rows, and the hypervolume on test."""
    front, population = model.front("test"), draw.population
    decisions = selected(model, front.points, draw)
    errors = (decisions != population.good[draw.others]).mean(axis=1)
    true = np.column_stack([errors, population.gaps(decisions, draw.others, "demographic_parity")])
    return _spread(np.array([*map(model.summary.description.plotted, front.points)])), _spread(true), front.hypervolume


def vectors(draws: Draws) -> None:
    print_head("Adapted, frozen", "Spread on test", "Spread on the other rows", "Hypervolume on test")
    frozen = {"method": {"kind": "gmooar-u", "start": "even"}, "training": {"vector_learning_rate": 0}}
    for name, own in draws.items():
        *spreads, volumes = np.mean([[_coverage(fitted(d, **spec), d) for spec in ({}, frozen)] for d in own], axis=0).T
        print_row([name, *("{:.2f}, {:.2f}".format(*pair) for pair in spreads), "{:.4f}, {:.4f}".format(*volumes)])
