"""Made-up tables and specs for them."""

import numpy as np

from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

APPROVED = {"name": "approved", "type": "classification", "column": "approved", "favourable": "yes"}
BY_SEX = {"name": "fairness", "type": "fairness", "of": "approved", "groups": ["sex"]}
AMOUNT = {"name": "amount", "type": "regression", "column": "amount"}
GRADE = {"name": "grade", "type": "classification", "column": "grade", "favourable": "A"}
INPUTS = ["income", "debt", "age", "city", "plan", "joined"]


def loans(rows=3000, seed=0, approved_share=0.4):
    """Income drives approval and differs by sex, so accuracy and parity conflict."""
    import pandas as pd  # which `make gpu-check` may lack

    random = np.random.default_rng(seed)
    sex = random.choice(["F", "M"], rows)
    income = random.normal(50, 10, rows) + 9 * (sex == "M")
    debt = random.normal(20, 8, rows)
    city = random.choice(["Zürich", "São Paulo", "New York", "NA"], rows)
    plan = np.where(random.random(rows) < np.where(sex == "M", 0.85, 0.15), "007", "012")
    merit = income - debt + 6 * (city == "NA")
    score = merit + random.normal(0, 4, rows)
    return pd.DataFrame(
        {
            "id": np.arange(rows) + 1,
            "income": income.round(2),
            "debt": np.where(random.random(rows) < 0.05, np.nan, debt.round(1)),
            "age": random.integers(18, 80, rows),
            "city": np.where(random.random(rows) < 0.05, "?", city),
            "plan": plan,
            "joined": (pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 1500, rows), "D")).date,
            "sex": sex,
            "approved": np.where(score > np.quantile(score, 1 - approved_share), "yes", "no"),
            "grade": pd.qcut(merit + random.normal(0, 5, rows), 3, labels=["C", "B", "A"]).astype(str),
            "amount": (1000 + 30 * merit + random.normal(0, 200, rows)).round(),
        }
    )


def csv(frame, **options):
    return frame.to_csv(index=False, **options).encode()


def table_of(frame):
    from gmooar.io.datasets import ReadOptions
    from gmooar.io.reading import read_table

    return read_table(csv(frame), ReadOptions())


def problem(objectives=(APPROVED, BY_SEX), dataset="loans", **more):
    ignore = ["id", "sex", "approved", "grade", "amount"]
    return {"kind": "table", "dataset": dataset, "objectives": list(objectives), "ignore": ignore, **more}


def trained(spec, table=None):
    trainer = Trainer(prepare_run(RunSpec.model_validate(spec), table))
    snapshots = list(trainer)
    return build_model(trainer), snapshots


def rows_of(frame):
    """As JSON would carry them."""
    texts = frame.astype({"joined": str}).astype(object)
    return texts.where(frame.notna(), None).to_dict("records")
