"""Adult as an uploaded table, beside Fairlearn over boosted trees. Each seed is the run's and the split's.

Our time runs from the parsed table to the scored model. Fairlearn's is its `fit` alone, on encoded rows.
"""

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from fairlearn.metrics import demographic_parity_difference
from fairlearn.reductions import DemographicParity, GridSearch
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.common import train
from benchmarks.speed.ratios import Ratio, duration, timed
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.table import Table
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import load_built_in_design
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.spec import TableSpec

GAPS = (0.02, 0.05, 0.10, 0.15)
MAX_SPLITS = 2
"""One grid takes Fairlearn about a minute."""
Front = list[tuple[float, float]]
"""Accuracy and gap, on test."""


def uploaded() -> Table:
    return read_table(load_built_in_design(AdultSpec()).table.frame.to_csv(index=False).encode(), ReadOptions())


def problem(seed: int) -> TableSpec:
    return AdultSpec(split={"seed": seed}).as_table()


class Encoded:
    """Our rows of one split, as scikit-learn takes them."""

    def __init__(self, table: Table, seed: int) -> None:
        design = build_design(problem(seed), table)
        inputs = pd.get_dummies(table.frame[design.inputs]).to_numpy(float)
        labels, sexes = (table.frame["income"] == ">50K").to_numpy(int), table.frame["sex"].cat.codes.to_numpy()
        self.train, self.test = ([a[design.splits[s]] for a in (inputs, labels, sexes)] for s in ("train", "test"))
        self.trees = HistGradientBoostingClassifier(random_state=seed)

    def seconds_to_fit(self, reduction: GridSearch) -> float:
        inputs, labels, sexes = self.train
        return timed(partial(reduction.fit, inputs, labels, sensitive_features=sexes))[1]

    def scored(self, decisions: np.ndarray) -> tuple[float, float]:
        _, labels, sexes = self.test
        return (decisions == labels).mean(), demographic_parity_difference(labels, decisions, sensitive_features=sexes)


def grid_search(rows: Encoded) -> tuple[Front, float]:
    search = GridSearch(rows.trees, DemographicParity(), grid_size=15, grid_limit=1.0)
    seconds = rows.seconds_to_fit(search)
    return [rows.scored(model.predict(rows.test[0])) for model in search.predictors_], seconds


def ours(table: Table, seed: int) -> tuple[Front, float]:
    (model, _), seconds = timed(partial(train, {"problem": problem(seed), "seed": seed}, table))
    return [(p.metrics["income.accuracy"], p.metrics["fairness.gap"]) for p in model.front("test").points], seconds


def accuracies(front: Front) -> list[float]:
    """The best within each gap, or 0 if no model is."""
    return [max((accuracy for accuracy, gap in front if gap <= limit), default=0) for limit in GAPS]


def measure(tries: int) -> Iterator[Ratio]:
    table = uploaded()
    rounds = [(ours(table, seed), grid_search(Encoded(table, seed))) for seed in range(min(tries, MAX_SPLITS))]
    sides = list(zip(*rounds, strict=True))
    fast, slow = (statistics.median(seconds for _, seconds in side) for side in sides)
    measured = f"{slow / fast:.1f} times faster ({duration(fast)}, {duration(slow)})"
    yield Ratio(
        "Adult, 15 solutions", "Fairlearn's `GridSearch`, 15 boosted models", measured, "at least 8", slow >= 8 * fast
    )
    medians = (np.median([accuracies(front) for front, _ in side], axis=0) for side in sides)
    for gap, own, theirs in zip(GAPS, *medians, strict=True):
        lead = 100 * (own - theirs)
        measured = f"{lead:+.2f} points ({own:.2%}, {theirs:.2%})"
        yield Ratio(
            f"its test accuracy at a gap of at most {gap:.2f}", "the same", measured, "at least -0.3", lead >= -0.3
        )
