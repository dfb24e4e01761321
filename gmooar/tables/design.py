"""Lays a table problem over a table: its labels, groups, inputs and split. Whatever does not fit is refused here."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.objectives import Classification, Fairness, Regression
from gmooar.spec.table import SplitShares, TableSpec
from gmooar.spec.wording import listed
from gmooar.tables.cells import as_text, category_key, spelt
from gmooar.tables.reading import find_column
from gmooar.tables.table import Table

_VALUES_WITHOUT_BANDS = 6
_CODES_WITHOUT_BANDS = 20
_MISSING_GROUP = "(missing)"

_Loc = tuple[str | int, ...]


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
    locs: dict[str, _Loc] = {o.name: ("problem", "objectives", i) for i, o in enumerate(spec.objectives)}
    checked: dict[str, Classification | Regression | Fairness] = {}
    targets: dict[str, pd.Series] = {}
    for task in spec.tasks:
        checked[task.name], targets[task.name] = _task(task, table, locs[task.name])
    labelled = pd.DataFrame(targets).notna().all(axis=1)
    if labelled.sum() < limits.MIN_ROWS:
        cause = f"only {labelled.sum()} rows have every label, and training needs at least {limits.MIN_ROWS}"
        raise InputError(("problem", "dataset"), cause)
    for fairness in spec.fairness:
        checked[fairness.name], targets[fairness.name] = _fairness(fairness, table, labelled, locs[fairness.name])
    frame = pd.DataFrame({name: targets[name] for name in locs})[labelled]
    for name in frame:
        if frame[name].nunique() < 2:
            field = "groups" if isinstance(checked[name], Fairness) else "column"
            only = as_text(frame[name].iloc[0])
            raise InputError(
                (*locs[name], field), f"every row with a label has {only!r}: at least two values are needed"
            )

    ignored = [find_column(name, table.columns, ("problem", "ignore")) for name in spec.ignore]
    spec = spec.model_copy(update={"objectives": [checked[name] for name in locs], "ignore": ignored})
    taken = {*ignored, *(task.column for task in spec.tasks), *(name for f in spec.fairness for name in f.groups)}
    inputs = [c.name for c in table.profile.columns if c.name not in taken and c.kind != "text" and c.distinct > 0]
    if not inputs:
        raise InputError(("problem", "ignore"), "no input is left: every column is a label, a group, text or ignored")
    return Design(spec, inputs, frame, _split(frame, spec.split))


def _as_classes(table: Table, name: str) -> pd.Series:
    """A column of any kind as categories, in the order of their values."""
    values = table.frame[name]
    distinct = sorted(values.dropna().unique())
    labels = [as_text(value) for value in spelt(distinct, table.columns[name].kind)]
    return pd.Series(pd.Categorical.from_codes(pd.Index(distinct).get_indexer(values), labels))


def _task(task: Classification | Regression, table: Table, loc: _Loc) -> tuple[Classification | Regression, pd.Series]:
    column = table.columns[find_column(task.column, table.columns, (*loc, "column"))]
    task = task.model_copy(update={"column": column.name})
    if isinstance(task, Regression):
        if column.kind != "number":
            cause = f"a regression needs numbers, but {column.name!r} is of kind {column.kind}: classify it instead"
            raise InputError((*loc, "column"), cause)
        if table.frame[column.name].abs().max() > 1e12:  # its square must fit in float32 with room to spare
            raise InputError((*loc, "column"), f"{column.name!r} has values over 1e12: give it in a larger unit")
        return task, table.frame[column.name]
    if column.distinct > limits.CLASSES:
        cause = f"{column.name!r} has {column.distinct:,} different values, and the limit is {limits.CLASSES} classes"
        raise InputError((*loc, "column"), cause + (": make it a regression" if column.kind == "number" else ""))
    if task.threshold != 0.5 and (column.distinct != 2 or task.favourable is None):
        raise InputError((*loc, "threshold"), "needs exactly two classes, one of them named as `favourable`")
    labels = _as_classes(table, column.name)
    if task.favourable is not None:
        classes = {category_key(label): label for label in labels.cat.categories}
        key = category_key(task.favourable)
        if key not in classes:
            cause = f"{column.name!r} never holds {task.favourable!r}, only {listed(list(classes.values()))}"
            raise InputError((*loc, "favourable"), cause)
        task = task.model_copy(update={"favourable": classes[key]})
    return task, labels


def _fairness(fairness: Fairness, table: Table, labelled: pd.Series, loc: _Loc) -> tuple[Fairness, pd.Series]:
    names = list(dict.fromkeys(find_column(name, table.columns, (*loc, "groups")) for name in fairness.groups))
    bands = {find_column(name, names, (*loc, "bands")): cuts for name, cuts in fairness.bands.items()}
    parts = {}
    for name in names:
        column = table.columns[name]
        if column.kind != "number" and name in bands:
            raise InputError((*loc, "bands"), f"only numbers can be cut, and {name!r} is of kind {column.kind}")
        if column.kind == "number" and name not in bands and not _has_few_values(table, name):
            bands[name] = thirds(table.frame[name])
        part = _banded(table.frame[name], bands[name]) if name in bands else _as_classes(table, name)
        if _MISSING_GROUP not in part.cat.categories:
            part = part.cat.add_categories(_MISSING_GROUP)
        parts[name] = part.fillna(_MISSING_GROUP)[labelled]
    grouped = pd.DataFrame(parts).groupby(names, observed=True)
    if grouped.ngroups > limits.GROUPS:
        cause = f"{listed(names)} make {grouped.ngroups:,} groups, and the limit is {limits.GROUPS}"
        raise InputError((*loc, "groups"), f"{cause}: merge some values, or cut numbers into `bands`")
    mixes = grouped.size().index.to_frame(index=False).itertuples(index=False)
    labels = [", ".join(mix) for mix in mixes]
    if len(set(labels)) < len(labels):
        labels = [f"{label} ({number})" for number, label in enumerate(labels, 1)]
    groups = pd.Series(pd.Categorical.from_codes(grouped.ngroup(), labels), index=labelled.index[labelled])
    return fairness.model_copy(update={"groups": names, "bands": bands}), groups


def _has_few_values(table: Table, name: str) -> bool:
    """Whole numbers are often codes, whose order means nothing."""
    whole = (table.frame[name].dropna() % 1 == 0).all()
    return table.columns[name].distinct <= (_CODES_WITHOUT_BANDS if whole else _VALUES_WITHOUT_BANDS)


def thirds(values: pd.Series) -> list[float]:
    above_least = values[values > values.min()]
    cuts = values.quantile([1 / 3, 2 / 3], interpolation="higher").clip(lower=above_least.min())
    return sorted(set(cuts.tolist()))


def band_names(cuts: list[float]) -> list[str]:
    ends = [as_text(cut) for cut in cuts]
    between = [f"{low} to under {high}" for low, high in itertools.pairwise(ends)]
    return [f"under {ends[0]}", *between, f"{ends[-1]} and over"]


def _banded(values: pd.Series, cuts: list[float]) -> pd.Series:
    labels = [f"{values.name} {band}" for band in band_names(cuts)]
    return pd.cut(values, [-np.inf, *cuts, np.inf], right=False, labels=labels)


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
