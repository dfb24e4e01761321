"""The tables that come with the package."""

from importlib.resources import files

import pandas as pd

from gmooar.spec.datasets import ReadOptions
from gmooar.tables.layout import Grid
from gmooar.tables.reading import table_of
from gmooar.tables.table import Table

_ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation", "relationship"),
    *("race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country", "income"),
]


def adult() -> Table:
    """UCI's two files as one table. The second opens with a remark, and ends each label with a full stop."""
    parts = []
    for name in ("adult.data.gz", "adult.test.gz"):
        with (files("gmooar") / "data" / name).open("rb") as file:
            parts.append(pd.read_csv(file, names=_ADULT_COLUMNS, comment="|", compression="gzip"))
    frame = pd.concat(parts, ignore_index=True)
    frame["income"] = frame["income"].str.rstrip(".")
    return table_of(Grid(frame, ",", []), ReadOptions())


BUILT_IN = {"adult": adult}
