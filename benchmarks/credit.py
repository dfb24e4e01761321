"""The front's best AUC on credit default beside LightGBM's with default settings. It needs `pip install lightgbm`.

Both learn from the same training rows and are scored on the same test rows. Our model is chosen on validation.
"""

import importlib

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.common import parser, print_head, print_row, train
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.table import Table
from gmooar.io.table_data import to_file_bytes
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.spec import TableSpec

OBJECTIVES = [
    {"name": "default", "type": "classification", "column": "default.payment.next.month", "favourable": "0"},
    {"name": "fairness", "type": "fairness", "of": "default", "groups": ["SEX"]},
]


def side_by_side(table: Table, seed: int) -> list[float]:
    fields = {"dataset": "file", "objectives": OBJECTIVES, "ignore": ["ID"], "split": {"seed": seed}}
    model, _ = train({"problem": (spec := TableSpec.model_validate(fields)), "seed": seed}, table)
    design = build_design(spec, table)
    (x_train, y_train), (x_test, y_test) = (
        (table.frame.loc[rows, design.inputs], design.targets.loc[rows, "default"].cat.codes)
        for rows in (design.splits["train"], design.splits["test"])
    )
    rival = importlib.import_module("lightgbm").LGBMClassifier(verbose=-1, n_jobs=1).fit(x_train, y_train)
    points = model.select(maximize="default.auc").test, *(each.test for each in model.summary.challengers)
    ours, *challengers = (point.metrics["default.auc"] for point in points)
    return [ours, roc_auc_score(y_test, rival.predict_proba(x_test)[:, 1]), *challengers]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("file", help="UCI_Credit_Card.csv, with its readable column names")
    options.add_argument("--first-seed", type=int, default=100)
    arguments = options.parse_args()
    table = read_table(to_file_bytes(arguments.file), ReadOptions())
    print_head("Test AUC", "gmooar", "LightGBM", "Logistic regression", "Boosted trees")
    runs = [side_by_side(table, arguments.first_seed + number) for number in range(arguments.seeds)]
    for name, values in (*enumerate(runs, arguments.first_seed), ("Mean", np.mean(runs, axis=0))):
        print_row([name, *(f"{value:.4f}" for value in values)])


if __name__ == "__main__":
    main()
