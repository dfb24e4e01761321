"""Tables of images and text: frozen encoders beside logistic regression, what text adds, and what fine-tuning does.

Each model is chosen on validation and scored on test. The cache of embeddings starts empty.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import parser, print_head, print_row
from benchmarks.fashion import LABEL, SHIRTS, fashion_zip
from gmooar.core.model import Model
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table, read_tables
from gmooar.io.table import Table
from gmooar.schema.run import RunSpec
from gmooar.tabular.problem import TabularProblem
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

_STRENGTHS = np.logspace(-4, 2, 13)
_FASHION = {"objectives": [LABEL, SHIRTS], "encoders": {"image": "timm/resnet18.a1_in1k"}, "image_size": 64}
_RECOMMENDED = {"name": "label", "type": "classification", "column": "Recommended IND", "favourable": "1"}
_BY_AGE = {"name": "parity", "type": "fairness", "of": "label", "groups": ["Age"], "bands": {"Age": [40]}}
_TEXT = {"Review Text": None}


class Trained(NamedTuple):
    model: Model
    problem: TabularProblem
    encoded: bool

    def best(self, metric: str) -> float:
        """Among all stored points, since `select` refuses a front that gives nearly everyone one answer."""
        chosen = max(self.model.summary.curve, key=lambda point: point.metrics[f"label.{metric}"])
        return self.model.evaluate(chosen.preference, "test").metrics[f"label.{metric}"]


def trained(table: Table, seed: int, fields: dict[str, Any], steps: int | None = None) -> Trained:
    problem, said = {"kind": "table", "dataset": "file", "split": {"seed": seed}, **fields}, []
    spec = RunSpec.model_validate({"problem": problem, "seed": seed, "training": {"steps": steps}})
    trainer = Trainer(prepare_run(spec, table, lambda activity, _: said.append(activity)))
    list(trainer)
    assert isinstance(trainer.problem, TabularProblem)
    return Trained(build_model(trainer), trainer.problem, any(activity.startswith("Encoding") for activity in said))


def regression_accuracy(problem: TabularProblem) -> float:
    """On the same embeddings, as they are or standardised, with the penalty that cross-validation chooses.

    The validation rows cannot choose, since a cross-fitted table's are among its training rows.
    """
    splits = problem.train, problem.held_out("test")
    train, test = ((x[:, problem.fitted.encoding.cell_count :].numpy(), y[:, 0].numpy()) for x, y in splits)
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    grid = {"standardscaler__with_std": [False, True], "logisticregression__C": _STRENGTHS}
    return GridSearchCV(pipeline, grid, cv=3).fit(*train).score(*test)


def _print(head: list[str], seeds: Iterable[int], rows: Iterable[list[float]]) -> None:
    print_head("Seed", *head)
    found = []
    for seed, row in zip(seeds, rows, strict=True):
        print_row([seed, *(f"{value:.4g}" for value in row)])
        found.append(row)
    print_row(["Mean", *(f"{value:.4g}" for value in np.mean(found, axis=0))])


def frozen(table: Table, seeds: range, steps: int | None = None) -> None:
    runs = (trained(table, seed, _FASHION, steps) for seed in seeds)
    rows = ([run.best("accuracy"), regression_accuracy(run.problem), run.encoded] for run in runs)
    _print(["Frozen", "Logistic regression", "Encoded anything"], seeds, rows)


def fine_tuning(table: Table, seeds: range, steps: int | None = None) -> None:
    def row(seed: int) -> list[float]:
        runs = [trained(table, seed, _FASHION | {"fine_tune": tuned}, steps) for tuned in (False, True)]
        return [*(run.best("accuracy") for run in runs), *(run.model.front("test").hypervolume for run in runs)]

    _print(["Frozen", "Fine-tuned", "Frozen's hypervolume", "Fine-tuned's"], seeds, map(row, seeds))


def reviews(table: Table, seeds: range) -> None:
    fields = {"objectives": [_RECOMMENDED, _BY_AGE], "ignore": ["Rating", "column 1"]}

    def row(seed: int) -> list[float]:
        plain, read = (trained(table, seed, fields | {"encoders": encoders}) for encoders in ({}, _TEXT))
        return [plain.best("auc"), read.best("auc"), read.best("accuracy"), regression_accuracy(read.problem)]

    _print(["AUC without text", "AUC with it", "Accuracy with it", "Logistic regression's"], seeds, map(row, seeds))


def main() -> None:
    options = parser(__doc__)
    options.add_argument("part", choices=["frozen", "fine-tuning", "reviews"])
    options.add_argument("--file", help="for reviews: Women's E-Commerce Clothing Reviews, as CSV")
    options.add_argument("--first-seed", type=int, default=100)
    options.add_argument("--images", type=int, default=4_286, help="70%% of them are for training")
    options.add_argument("--steps", type=int)
    arguments = options.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    torch.set_num_threads(1)
    if arguments.part == "reviews":
        table = read_tables(arguments.file, None, None)
    else:
        table = read_table(fashion_zip(arguments.images), ReadOptions())
    if arguments.part == "reviews":
        reviews(table, seeds)
    else:
        (frozen if arguments.part == "frozen" else fine_tuning)(table, seeds, arguments.steps)


if __name__ == "__main__":
    main()
