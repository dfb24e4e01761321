"""Each front's best end beside scikit-learn's HistGradientBoosting, on three UCI tables as they were published.

Both learn from the same training rows and are scored on the same test rows. Our end is chosen on validation.
"""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import accuracy_score, root_mean_squared_error

from benchmarks.common import parser, print_head, print_row, train
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.table import Table
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.spec import TableSpec


def _fair_by_age(name: str, column: str, favourable: str, age: str) -> list[dict[str, Any]]:
    return [
        {"name": name, "type": "classification", "column": column, "favourable": favourable},
        {"name": "fairness", "type": "fairness", "of": name, "groups": [age]},
    ]


FILES = {
    "bank-additional-full.csv.gz": _fair_by_age("subscription", "y", "yes", "age"),
    "german.data": _fair_by_age("credit", "column 21", "1", "column 13"),
    "ENB2012_data.xlsx": [
        {"name": "heating", "type": "regression", "column": "Y1"},
        {"name": "cooling", "type": "regression", "column": "Y2"},
    ],
}


def side_by_side(table: Table, objectives: list[dict[str, Any]], seed: int) -> dict[str, tuple[float, float]]:
    spec = TableSpec.model_validate({"dataset": "file", "objectives": objectives, "split": {"seed": seed}})
    model, _ = train({"problem": spec, "seed": seed}, table)
    design = build_design(spec, table)
    (x_train, y_train), (x_test, y_test) = (
        (table.frame.loc[design.splits[split], design.inputs], design.targets.loc[design.splits[split]])
        for split in ("train", "test")
    )
    figures = {}
    for task in spec.tasks:
        if task.type == "classification":
            key, aim, trees, metric = (
                f"{task.name}.accuracy",
                "maximize",
                HistGradientBoostingClassifier,
                accuracy_score,
            )
        else:
            key, aim, trees, metric = (
                f"{task.name}.rmse",
                "minimize",
                HistGradientBoostingRegressor,
                root_mean_squared_error,
            )
        predicted = trees(random_state=seed).fit(x_train, y_train[task.name]).predict(x_test)
        figures[key] = model.select(**{aim: key}).test.metrics[key], metric(y_test[task.name], predicted)
    return figures


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folder", type=Path, help=f"holds {', '.join(FILES)}")
    arguments = options.parse_args()
    print_head("File", "Rows", "Measure, on test", "gmooar", "HistGradientBoosting")
    for name, objectives in FILES.items():
        table = read_table((arguments.folder / name).read_bytes(), ReadOptions())
        runs = [side_by_side(table, objectives, seed) for seed in range(arguments.seeds)]
        for key in runs[0]:
            ours, theirs = np.mean([run[key] for run in runs], axis=0)
            print_row([f"`{name}`", f"{len(table.frame):,}", f"`{key}`", f"{ours:.3f}", f"{theirs:.3f}"])


if __name__ == "__main__":
    main()
