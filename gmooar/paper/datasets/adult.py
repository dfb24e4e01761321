"""The Adult table, which comes with the package."""

from collections.abc import Iterable
from importlib.resources import files

import pandas as pd

ADULT_FILES = ("adult.data.gz", "adult.test.gz")
_COLUMNS = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education-num",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "capital-gain",
    "capital-loss",
    "hours-per-week",
    "native-country",
    "income",
]


def load_adult() -> pd.DataFrame:
    """Load the Adult table, which comes with the package, to try gmooar on.

    It describes people in the US census of 1994. The data is by Barry Becker and Ronny Kohavi, under CC BY 4.0.

    Returns:
        48,842 rows of 15 columns. The usual label is `income`, which is ">50K" or "<=50K". A missing cell is "?".
    """
    return read_adult_files(ADULT_FILES)


def read_adult_files(names: Iterable[str]) -> pd.DataFrame:
    """Read the packaged files with these `names` as one table, in that order."""
    parts = []
    for name in names:
        with (files("gmooar") / "data" / name).open("rb") as file:
            # The test file opens with a comment, and ends each label with a full stop.
            parts.append(pd.read_csv(file, names=_COLUMNS, comment="|", compression="gzip", skipinitialspace=True))
    frame = pd.concat(parts, ignore_index=True)
    frame["income"] = frame["income"].str.rstrip(".")
    return frame
