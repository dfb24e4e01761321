"""Find the splits that a user made with a test file or a zip file's folders, and the rows that would leak them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gmooar.io.images.folders import find_splits
from gmooar.io.table import Table
from gmooar.tabular.preprocessing.splitting import SPLITS, TEST, TRAIN, VALIDATION
from gmooar.tabular.spec import SplitShares, TableSpec


def find_given_splits(spec: TableSpec, table: Table, used: pd.Index, own_rows: int) -> tuple[np.ndarray, list[str]]:
    """Find the rows that a folder or a test file holds out.

    Args:
        spec: The problem.
        table: The table, with a test file's rows at its end.
        used: The positions of the rows that have what training needs.
        own_rows: How many of the table's rows come before a test file's.

    Returns:
        For each row VALIDATION, TEST, or else TRAIN; and notes on whatever a user might not expect.
    """
    given = np.where(np.arange(len(table.frame)) < own_rows, TRAIN, TEST)
    notes: list[str] = []
    folders = _find_folder_splits(spec, table, own_rows)
    if folders is None:
        return given, notes
    usable = folders[folders.index.isin(used)]
    for split_index in (VALIDATION, TEST):
        name = SPLITS[split_index]
        is_replaced = split_index == TEST and spec.test_dataset
        if (usable == name).any():
            given[folders.index[folders == name]] = split_index
            if getattr(spec.split, name) != getattr(SplitShares(), name) and not is_replaced:
                notes.append(f"The folder for {name} is that split, so `split.{name}` has no effect.")
        elif (folders == name).any() and not is_replaced:
            notes.append(f"No image in the folder for {name} can be used, so that split is cut from the training rows.")
    if (folders == "train").any() and usable.isna().any():
        count = usable.isna().sum()
        notes.append(f"{count:,} images lie in no folder for training, validation or test, and join the training rows.")
    return given, notes


def _find_folder_splits(spec: TableSpec, table: Table, own_rows: int) -> pd.Series | None:
    """Return the split of each row with an image, by the first column of images whose folders name splits."""
    if spec.design_version == 1:
        return None
    for name, column in table.columns.items():
        if column.kind != "image":
            continue
        paths = table.frame[name].iloc[:own_rows].dropna()
        splits = find_splits(paths.tolist()).splits
        if any(splits):
            return pd.Series(splits, paths.index, dtype=object)
    return None


def find_overlapping_rows(
    spec: TableSpec, frame: pd.DataFrame, given: np.ndarray, copies: Mapping[str, np.ndarray], own_rows: int
) -> dict[str, np.ndarray]:
    """Find the rows that share a `split.group` value, an image, a text or a period with a later split that is given.

    The later split is what the user asked to be judged on, so it stays whole and the earlier row is left out.

    Args:
        spec: The problem.
        frame: The whole table, with a test file's rows at its end.
        given: For each row, VALIDATION or TEST if a folder or a test file puts it there, and else TRAIN.
        copies: By column, a code for each row, as `find_copies` returns them.
        own_rows: How many of the table's rows come before a test file's.

    Returns:
        A mask over the rows for each reason, which is worded to follow "12 rows".
    """
    shared = dict(copies)
    if spec.split.group:
        shared = {spec.split.group: pd.factorize(frame[spec.split.group])[0]} | shared
    is_own = np.arange(len(frame)) < own_rows
    found = {}
    sources = {
        "the test file": (TEST, ~is_own),
        "the test folder": (TEST, is_own & (given == TEST)),
        "the validation folder": (VALIDATION, given == VALIDATION),
    }
    if spec.test_dataset:
        _, in_test_folder = sources.pop("the test folder")
        found["are in the test folder, which the test file replaces,"] = in_test_folder
    for source, (split_index, held) in sources.items():
        earlier = given < split_index
        for name, codes in shared.items():
            found[f"share their {name!r} with {source}"] = earlier & (codes >= 0) & np.isin(codes, codes[held])
        if spec.split.time and spec.design_version > 1:
            times = frame[spec.split.time]
            is_late = (times >= times[held].min()).to_numpy()
            found[f"are no earlier by {spec.split.time!r} than the start of {source}"] = earlier & is_late
    return found
