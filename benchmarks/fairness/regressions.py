"""Both ends of a fair regression's front, beside scikit-learn's boosted trees on the same rows."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from benchmarks.common import list_training_rows, print_head, print_row
from benchmarks.fairness.draws import (
    average_by_group,
    build_parser,
    draw_rows,
    fit_table,
    format_range,
    list_seeds,
    load_adult,
    make_gap,
    predict_all,
)
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.writing import to_parquet
from gmooar.tabular.preprocessing.design import build_design


class _Regression(NamedTuple):
    people: pd.DataFrame
    target: str
    gap: dict[str, Any]
    rows: int


def _list_regressions() -> dict[str, _Regression]:
    adult = load_adult()
    return {
        "Adult's hours by sex": _Regression(adult, "hours-per-week", make_gap("sex"), 20_000),
        "Adult's hours by race": _Regression(adult, "hours-per-week", make_gap("race"), 4_000),
    }


def _judge_regression(case: _Regression, seed: int) -> list[float]:
    """Return the RMSE at both ends over the trees', the first gap, the last, and the last one's sampling error."""
    uploaded, others = draw_rows(case.people, case.rows, seed)
    task = {"name": "y", "type": "regression", "column": case.target}
    model = fit_table(uploaded, [task, case.gap], seed)
    predictions = predict_all(model, [[1, 0], [0, 1]], others)

    column, table = case.gap["name"], read_table(to_parquet(uploaded), ReadOptions())
    splits = build_design(model.spec.problem, table).splits
    rows = list_training_rows(model, splits)
    inputs = pd.concat([uploaded.iloc[rows], others]).drop(columns=[case.target, column])
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    trees = HistGradientBoostingRegressor(early_stopping=True, random_state=seed)
    rival = trees.fit(inputs[: len(rows)], uploaded[case.target].iloc[rows]).predict(inputs[len(rows) :])
    *ours, theirs = np.sqrt(((np.vstack([predictions, rival]) - others[case.target].to_numpy()) ** 2).mean(axis=1))

    groups = others[column]
    means = average_by_group(predictions, groups)
    # Both the rows that the gap was closed on and those that judge it are samples.
    shares = groups.value_counts(normalize=True)[groups.unique()].to_numpy()[
        [means[:, 1].argmin(), means[:, 1].argmax()]
    ]
    errors = stats.norm.isf(0.025 / math.comb(len(means), 2))  # 95%, over all pairs of groups
    error = errors * predictions[1].std() * np.sqrt((1 / shares).sum() * (1 / len(rows) + 1 / len(others)))
    return [*(np.array(ours) / theirs), *np.ptp(means, axis=0), error]


def main(seeds: range) -> None:
    columns = ["RMSE over the trees'", "At the fair end", "First gap", "Last gap", "Under a fifth", "Or within error"]
    print_head("Regression", "Rows", *columns)
    for name, case in _list_regressions().items():
        accurate, fair, first, last, error = np.array([_judge_regression(case, seed) for seed in seeds]).T
        closed = last < first / 5
        gaps = [f"{np.mean(each):.2f}" for each in (first, last)]
        cells = [format_range(accurate, 3), f"{fair.mean():.3f}", *gaps, closed.sum(), (closed | (last < error)).sum()]
        print_row([name, f"{case.rows:,}", *cells])


if __name__ == "__main__":
    options = build_parser(__doc__, 10)
    given = options.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main(list_seeds(given))
