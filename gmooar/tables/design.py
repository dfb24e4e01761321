"""A table problem's design: its targets, inputs and split. Whatever does not fit is refused here."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.objectives.base import ObjectiveSpec
from gmooar.spec.table import SplitShares, TableSpec
from gmooar.tables.cells import as_text
from gmooar.tables.reading import find_column
from gmooar.tables.table import Table
from gmooar.tables.targets import TargetColumns


@dataclass(frozen=True)
class Design:
    spec: TableSpec
    """With columns and labels spelt as the table has them, and bands filled in."""
    inputs: list[str]
    targets: pd.DataFrame
    """A column for each objective: its classes, numbers or groups. Rows that lack a label are left out."""
    splits: dict[str, np.ndarray]
    """Row positions in the table, in random order, for "train", "validation" and "test"."""


def design_of(spec: TableSpec, table: Table) -> Design:
    locs = {objective.name: ("problem", "objectives", index) for index, objective in enumerate(spec.objectives)}
    checked: dict[str, ObjectiveSpec] = {}
    targets: dict[str, pd.Series] = {}
    for task in spec.tasks:
        checked[task.name], targets[task.name] = task.targets(TargetColumns(table, locs[task.name]))
    labelled = pd.DataFrame(targets).notna().all(axis=1)
    if labelled.sum() < limits.MIN_ROWS:
        cause = f"only {labelled.sum()} rows have every label, and training needs at least {limits.MIN_ROWS}"
        raise InputError(("problem", "dataset"), cause)
    for other in spec.secondary:
        checked[other.name], targets[other.name] = other.targets(TargetColumns(table, locs[other.name], labelled))
    frame = pd.DataFrame({name: targets[name] for name in locs})[labelled]
    for name in frame:
        if frame[name].nunique() < 2:
            field = "groups" if checked[name].grouping else "column"
            only = as_text(frame[name].iloc[0])
            raise InputError(
                (*locs[name], field), f"every row with a label has {only!r}: at least two values are needed"
            )

    ignored = [find_column(name, table.columns, ("problem", "ignore")) for name in spec.ignore]
    spec = spec.model_copy(update={"objectives": [checked[name] for name in locs], "ignore": ignored})
    taken = {*ignored, *(name for objective in spec.objectives for name in objective.reserved)}
    inputs = [c.name for c in table.profile.columns if c.name not in taken and c.kind != "text" and c.distinct > 0]
    if not inputs:
        raise InputError(("problem", "ignore"), "no input is left: every column is a label, a group, text or ignored")
    return Design(spec, inputs, frame, _split(frame, spec.split))


def _split(targets: pd.DataFrame, shares: SplitShares) -> dict[str, np.ndarray]:
    """Stratified by every class and group at once, however rare their mix: each is dealt evenly along one line."""
    random = np.random.default_rng(shares.seed)
    shuffled = targets.iloc[random.permutation(len(targets))]
    keys = [shuffled[name].cat.codes for name in shuffled.select_dtypes("category")] or [np.zeros(len(shuffled))]
    strata = shuffled.groupby(keys)
    stratum = strata.ngroup().to_numpy()
    place = (strata.cumcount().to_numpy() + random.random(strata.ngroups)[stratum]) / np.bincount(stratum)[stratum]
    ends = np.round(np.cumsum([shares.train, shares.validation]) * len(targets)).astype(int)
    parts = np.split(place.argsort(), ends)
    splits = dict(zip(("train", "validation", "test"), parts, strict=True))
    for name, part in splits.items():
        if len(part) < 5:
            raise InputError(("problem", "split", name), f"leaves {len(part)} rows, and a split needs at least 5")
    # A held-out split stays in the order dealt, so that its first rows, which snapshots score, are stratified too.
    splits["train"] = np.sort(splits["train"])
    return {name: shuffled.index.to_numpy()[part] for name, part in splits.items()}
