"""The built-in tables, each as we prepare it and as the paper does."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.io.datasets import Kind, ReadOptions
from gmooar.io.layout import Grid
from gmooar.io.reading import parse_table
from gmooar.paper.datasets.adult import ADULT_FILES, load_adult, read_adult_files
from gmooar.paper.datasets.table_specs import BuiltInTableSpec
from gmooar.runtime.downloads import fetch_file
from gmooar.tabular.preprocessing.design import Design, build_design

_CREDIT_STATUSES = [f"PAY_{month}" for month in (0, 2, 3, 4, 5, 6)]
_CREDIT_AMOUNTS = [f"{amount}{month}" for amount in ("BILL_AMT", "PAY_AMT") for month in range(1, 7)]
_CREDIT_COLUMNS = [
    "ID",
    "LIMIT_BAL",
    "sex",
    "EDUCATION",
    "MARRIAGE",
    "AGE",
    *_CREDIT_STATUSES,
    *_CREDIT_AMOUNTS,
    "default",
]
_YES_NO = {0: "no", 1: "yes"}


def _read_adult(spec: BuiltInTableSpec) -> pd.DataFrame:
    """Read Adult. The paper puts the test file first, fills blanks with the commonest value, and merges categories."""
    if spec.protocol == "default":
        return load_adult()
    frame = read_adult_files(reversed(ADULT_FILES))
    commonest = {"workclass": "Private", "occupation": "Prof-specialty", "native-country": "United-States"}
    frame = frame.replace({column: {"?": value} for column, value in commonest.items()})
    further = dict.fromkeys(["Assoc-acdm", "Assoc-voc", "Prof-school", "Some-college"], "Further")
    frame["education"] = frame["education"].replace(further).mask(frame["education-num"] < 9, "School")
    married = frame["marital-status"].isin(["Married-civ-spouse", "Married-AF-spouse"])
    frame["marital-status"] = np.where(married, "Married", "Not married")
    return frame


def _read_compas(spec: BuiltInTableSpec) -> pd.DataFrame:
    """Read COMPAS with ProPublica's filter.

    The default protocol's inputs are what was known at the screening, without COMPAS's own scores.
    """
    frame = pd.read_csv(fetch_file(spec.remotes[0]))
    kept = frame["days_b_screening_arrest"].between(-30, 30) & (frame["is_recid"] != -1)
    frame = frame[kept & (frame["c_charge_degree"] != "O") & frame["score_text"].notna()]
    inputs = ["age", "race", "c_charge_degree", "priors_count", "juv_fel_count", "juv_misd_count", "juv_other_count"]
    if spec.protocol == "paper":
        stay = pd.to_datetime(frame["c_jail_out"]) - pd.to_datetime(frame["c_jail_in"])
        frame = frame.assign(hours_in_jail=stay / pd.Timedelta(hours=1))
        inputs = [*inputs[:4], "age_cat", "score_text", "days_b_screening_arrest", "decile_score", "is_recid"]
        inputs.append("hours_in_jail")
    return frame[[*inputs, "sex"]].assign(two_year_recid=frame["two_year_recid"].map(_YES_NO))


def _read_default_credit(spec: BuiltInTableSpec) -> pd.DataFrame:
    frame = pd.read_csv(fetch_file(spec.remotes[0])).set_axis(_CREDIT_COLUMNS, axis=1)
    frame = frame.assign(sex=frame["sex"].map({1: "Male", 2: "Female"}), default=frame["default"].map(_YES_NO))
    return frame if spec.protocol == "paper" else frame.drop(columns="ID")


_READERS: dict[str, Callable[[BuiltInTableSpec], pd.DataFrame]] = {
    "adult": _read_adult,
    "adult-by-age": _read_adult,
    "compas": _read_compas,
    "default-credit": _read_default_credit,
}


def load_built_in_design(spec: BuiltInTableSpec) -> Design:
    """Load the table of a `spec`, and choose its inputs, targets and split as the spec's `protocol` says.

    Raises:
        InputError: If the table's file cannot be downloaded or read.
    """
    try:
        frame = _READERS[spec.kind](spec).reset_index(drop=True)
    except InputError:
        raise
    except (KeyError, ValueError, OSError, EOFError) as error:
        if not spec.remotes:
            cause = f"the data that ships with gmooar is damaged ({error}): install gmooar again"
            raise InputError("problem", cause) from error
        cause = (
            f"{fetch_file(spec.remotes[0])} is not the file at {spec.remotes[0].url} ({error}): replace or remove it"
        )
        raise InputError("problem", cause) from error
    coded = ["EDUCATION", "MARRIAGE", *_CREDIT_STATUSES]
    kinds: dict[str, Kind] = {name: "category" if name in coded else "number" for name in frame.select_dtypes("number")}
    table = parse_table(Grid(frame, ",", []), ReadOptions(kinds=kinds))
    # The paper learns from every column, the credit table's ID among them.
    included = [column.name for column in table.profile.columns if column.identifier and spec.protocol == "paper"]
    design = build_design(spec.as_table().model_copy(update={"include": included}), table)
    if spec.protocol == "paper":
        from sklearn.model_selection import train_test_split

        rest, test = train_test_split(np.arange(len(frame)), test_size=0.2, random_state=1)
        train, validation = train_test_split(rest, test_size=0.125, random_state=1)
        splits = {"train": train, "validation": validation, "test": test}
        design = dataclasses.replace(design, splits=splits, encodes_all_rows=True, fixed_notes=spec.warnings(table))
    return design
