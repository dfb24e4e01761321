"""Making an existing score fair, beside OxonFair. It needs `pip install lightgbm oxonfair`."""

import importlib
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks.common import measure_cpu, print_head, print_row
from benchmarks.fairness.draws import (
    average_by_group,
    build_parser,
    draw_rows,
    fit_table,
    list_curve,
    list_seeds,
    load_adult,
    make_gap,
    predict_all,
)

GAPS = (0.01, 0.03, 0.05, 0.1, 1)
ROWS = 12_000


def _find_best_accuracies(selected: np.ndarray, others: pd.DataFrame) -> list[float]:
    accuracies = (selected == others["good"].to_numpy()).mean(axis=1)
    gaps = np.ptp(average_by_group(selected, others["sex"]), axis=0)
    return [100 * accuracies[gaps <= gap].max() if gaps.min() <= gap else np.nan for gap in GAPS]


class _ScoreColumn:
    """An existing score, as OxonFair wants a model."""

    def predict_proba(self, rows: pd.DataFrame) -> np.ndarray:
        return np.column_stack([1 - rows["score"], rows["score"]])


class _GroupModel:
    """LightGBM's estimate of the group, from the same columns that we get."""

    def __init__(self, trees: Any) -> None:
        self._trees, self._last = trees, (None, np.zeros(0))

    def predict_proba(self, rows: Any) -> np.ndarray:
        if self._last[0] is not rows:  # judging asks once for each point of the front
            self._last = rows, self._trees.predict_proba(rows)
        return self._last[1]


def _fit_oxonfair(rows: pd.DataFrame, use: str, search: bool | str) -> Any:
    """Fit the group's model on half of the rows, and the thresholds on the other half. Known groups get all rows."""
    oxonfair, lightgbm = importlib.import_module("oxonfair"), importlib.import_module("lightgbm")
    inputs, sex = rows.drop(columns=["good", "sex"]), rows["sex"].cat.codes.to_numpy()
    start, options = 0, {}
    if use == "estimated":
        start = len(rows) // 2
        trees = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(inputs[:start], sex[:start])
        options = {"inferred_groups": _GroupModel(trees)}
    validation = oxonfair.DataDict(rows["good"][start:], inputs[start:], sex[start:])
    fair = oxonfair.FairPredictor(_ScoreColumn(), validation, use_fast=search, **options)
    return fair.fit(oxonfair.group_metrics.accuracy, oxonfair.group_metrics.demographic_parity, 0.01)


def _run_oxonfair(fair: Any, rows: pd.DataFrame) -> np.ndarray:
    data = {"data": rows.drop(columns=["good", "sex"]), "groups": rows["sex"].cat.codes.to_numpy(), "target": None}
    selected = []
    for thresholds in np.moveaxis(fair.frontier_thresholds(), -1, 0):
        fair.set_threshold(thresholds)
        selected.append(fair.predict(data))
    return np.stack(selected)


def main(seeds: range) -> None:
    """LightGBM learns from 12,000 rows of Adult, and both sides get 12,000 others with its score."""
    lightgbm, adult = importlib.import_module("lightgbm"), load_adult()
    people = adult.drop(columns="income").assign(good=(adult["income"] == ">50K").astype(int))
    task = {"name": "y", "type": "classification", "column": "good", "favourable": 1, "score_column": "score"}
    searches: dict[str, bool | str] = {"OxonFair": True, "OxonFair, `hybrid`": "hybrid"}
    print_head("Groups", "Method", *(f"Accuracy at {gap}" for gap in GAPS[:-1]), "At any", "Seconds")
    for use in ("estimated", "known"):
        results: dict[str, list[list[float]]] = {}
        for seed in seeds:
            earlier, later = draw_rows(people, ROWS, seed)
            inputs = people.columns.drop(["good", "sex"])
            trees = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(earlier[inputs], earlier["good"])
            later = later.assign(score=trees.predict_proba(later[inputs])[:, 1])
            uploaded, others = later[:ROWS], later[ROWS:]
            model, seconds = measure_cpu(partial(fit_table, uploaded, [task, make_gap("sex")], seed, group_use=use))
            selected = predict_all(model, list_curve(model), others)
            results.setdefault("gmooar", []).append([*_find_best_accuracies(selected, others), seconds])
            for name, search in searches.items():
                if use == "estimated" or search is True:  # with known groups, the fast search is exact
                    fair, seconds = measure_cpu(partial(_fit_oxonfair, uploaded, use, search))
                    accuracies = _find_best_accuracies(_run_oxonfair(fair, others), others)
                    results.setdefault(name, []).append([*accuracies, seconds])
        for name, draws in results.items():
            *columns, times = np.array(draws).T
            print_row([f"`{use}`", name, *map(_format_reached, columns), f"{np.median(times):.2f}"])


def _format_reached(accuracies: np.ndarray) -> str:
    reached = accuracies[~np.isnan(accuracies)]
    if not len(reached):
        return "none"
    return f"{reached.mean():.2f}" + ("" if len(reached) == len(accuracies) else f" ({len(reached)} draws)")


if __name__ == "__main__":
    options = build_parser(__doc__, 10)
    given = options.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main(list_seeds(given))
