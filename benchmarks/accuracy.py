"""Is a front's most accurate model as good as scikit-learn's boosted trees? On four UCI tables, as they were published.

Both sides learn from the same rows and are scored on the same test rows. Our model is chosen on validation.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks.common import list_training_rows, parser, print_head, print_row, train
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.table import Table
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.spec import TableSpec


class Case(NamedTuple):
    file: str
    objectives: list[dict[str, Any]]
    ignore: tuple[str, ...] = ()


def _make_fair_task(name: str, column: str, favourable: str, group: str) -> list[dict[str, Any]]:
    return [
        {"name": name, "type": "classification", "column": column, "favourable": favourable},
        {"name": "fairness", "type": "fairness", "of": name, "groups": [group]},
    ]


CASES = {
    "Bank marketing": Case("tables/bank-additional-full.csv.gz", _make_fair_task("subscription", "y", "yes", "age")),
    "Credit default": Case("default/data.csv.gz", _make_fair_task("default", "Y", "0", "X2"), ("ID",)),
    "German credit": Case("tables/german.data", _make_fair_task("credit", "column 21", "1", "column 13")),
    "Energy efficiency": Case(
        "tables/ENB2012_data.xlsx",
        [
            {"name": "heating", "type": "regression", "column": "Y1"},
            {"name": "cooling", "type": "regression", "column": "Y2"},
        ],
    ),
}


def compare_on_split(table: Table, case: Case, seed: int) -> dict[str, tuple[float, float]]:
    """Return our test figure and the trees' for each task, by the metric's name."""
    fields = {"objectives": case.objectives, "ignore": case.ignore, "split": {"seed": seed}}
    spec = TableSpec.model_validate({"dataset": "file", **fields})
    model, _ = train({"problem": spec, "seed": seed}, table)
    design = build_design(spec, table)
    (x_train, y_train), (x_test, y_test) = (
        (table.frame.loc[rows, design.inputs], design.targets.loc[rows])
        for rows in (list_training_rows(model, design.splits), design.splits["test"])
    )
    figures = {}
    for task in spec.tasks:
        known, truth = y_train[task.name], y_test[task.name]
        if task.type == "classification":
            metric = f"{task.name}.auc"
            ours = model.select(maximize=metric)
            trees = HistGradientBoostingClassifier(random_state=seed).fit(x_train, known)
            theirs = roc_auc_score(truth == trees.classes_[1], trees.predict_proba(x_test)[:, 1])
        else:
            metric = f"{task.name}.rmse"
            ours = model.select(minimize=metric)
            trees = HistGradientBoostingRegressor(random_state=seed).fit(x_train, known)
            theirs = root_mean_squared_error(truth, trees.predict(x_test))
        figures[metric] = ours.test.metrics[metric], theirs
    return figures


def main(data: Path, seeds: int) -> None:
    print_head("Table", "Rows", "Test metric", "gmooar", "Boosted trees")
    for name, case in CASES.items():
        table = read_table((data / case.file).read_bytes(), ReadOptions())
        with threadpool_limits(1):
            runs = [compare_on_split(table, case, seed) for seed in range(seeds)]
        for metric in runs[0]:
            ours, theirs = np.mean([run[metric] for run in runs], axis=0)
            print_row([name, f"{len(table.frame):,}", f"`{metric}`", f"{ours:.3f}", f"{theirs:.3f}"])


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("data", type=Path, help=f"holds {', '.join(case.file for case in CASES.values())}")
    main(**vars(options.parse_args()))
