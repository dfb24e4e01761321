"""Warnings about a table problem that would train, but mislead."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gmooar.formatting import listed
from gmooar.io.table import Table
from gmooar.tabular.objective_specs.base import FEW_ROWS
from gmooar.tabular.preprocessing.design import Design
from gmooar.tabular.preprocessing.targets import TargetColumns, band_names, thirds

_SAMPLE = 10_000
_PROXY = 0.75  # halfway from chance to certainty


def advice(design: Design) -> list[str]:
    """Lists what is left out or would mislead, with about one line for each kind.

    A model stores these lines. So they name columns, and classes and groups as `design.targets` has them, but no cell.
    """
    table, validation = design.table, design.targets.loc[design.splits["validation"]]
    inputs = [name for name in design.inputs if name not in design.spec.encoders]
    sample = table.frame.loc[design.splits["train"][:_SAMPLE], inputs]
    cells = {name: _cells(values) for name, values in sample.items()}
    warnings = design.notes + _leaks(design, sample, cells) + _proxies(design, sample.index, cells)
    warnings += _numbers_as_groups(design, table) + _tiny_groups(design, validation) + _few_labels(design, validation)
    warnings += [said for objective in design.spec.objectives for said in objective.advice(validation)]
    return list(dict.fromkeys(warnings))


def _few_labels(design: Design, validation: pd.DataFrame) -> list[str]:
    counts = validation[[task.name for task in design.spec.tasks]].count()
    few = counts[counts < min(FEW_ROWS, len(validation))]
    if few.empty:
        return []
    if len(few) == 1:
        rows = f"Only {few.iloc[0]:,} validation rows"
        return [f"{rows} have a label for {few.index[0]!r}, so its figures are mostly chance."]
    rows = f"At most {few.max():,} validation rows"
    return [f"{rows} have a label for each of {listed(list(few.index), 5)}, so their figures are mostly chance."]


def _numbers_as_groups(design: Design, table: Table) -> list[str]:
    warnings = []
    for objective in design.spec.objectives:
        for name, cuts in objective.grouping.items():
            column = table.columns[name]
            if column.kind != "number" or column.distinct <= 2:
                continue
            if cuts is None:
                warnings.append(
                    f"Each of the {column.distinct} numbers in {name!r} is a group. If they are amounts and not "
                    "codes, say with `bands` where to cut them."
                )
            elif cuts == thirds(table.frame[name], design.spec.design_version):  # a checked spec has them filled in
                warnings.append(
                    f"{name!r} is cut into thirds, as far as its values allow: {'; '.join(band_names(cuts))}. "
                    "Choose other cuts with `bands` or, if its numbers are codes, make its kind `category`."
                )
    return list(dict.fromkeys(warnings))


def _leaks(design: Design, sample: pd.DataFrame, cells: Mapping[str, np.ndarray]) -> list[str]:
    def gives_away(name: str, labels: pd.Series) -> bool:
        if labels.dtype == "category":
            return _error_left(cells[name][labels.notna()], labels.dropna()) < 0.1
        values = sample[name]
        return values.dtype == "float64" and values.nunique() > 1 and abs(values.corr(labels)) > 0.995

    found = []
    for task in design.spec.tasks:
        labels = design.targets.loc[sample.index, task.name]
        if names := [name for name in sample if gives_away(name, labels)]:
            verb = "alone nearly gives" if len(names) == 1 else "each nearly give"
            found.append(f"{listed(names, 5)} {verb} {task.column!r} away")
    if not found:
        return []
    leaks = listed(list(dict.fromkeys(found)), 5, str)
    return [f"{leaks}. If a column is not known at the time of the decision, leave it out with `ignore`."]


def _proxies(design: Design, rows: pd.Index, cells: Mapping[str, np.ndarray]) -> list[str]:
    columns = TargetColumns(design.table, (), pd.Series(design.table.frame.index.isin(rows)), bands_settled=True)
    warnings = []
    for column, cuts in {name: cuts for each in design.spec.objectives for name, cuts in each.grouping.items()}.items():
        groups = columns.groups([column], {column: cuts} if cuts else {})[2].loc[rows]
        told = {name: _told_apart(own, groups) for name, own in cells.items()}
        if proxies := sorted((name for name in told if told[name]), key=lambda name: -told[name]):
            warnings.append(
                f"{listed(proxies, 5)} can stand in for {column!r}: {proxies[0]!r} alone tells a group from the others "
                f"with a balanced accuracy of {told[proxies[0]]:.0%}. The model may use such a proxy, though it never "
                f"sees {column!r}. If that is not allowed, leave it out with `ignore`."
            )
    return warnings


def _cells(values: pd.Series) -> np.ndarray:
    if values.dtype != "category":
        values = (values.rank(pct=True) * min(len(values) // 8, 200)).round()
    return pd.factorize(values, use_na_sentinel=False)[0]


def _by_half(cells: np.ndarray, labels: pd.Series) -> np.ndarray:
    """How many rows have each cell and label, in each half of the rows: shape (2, cells, labels)."""
    counts = np.zeros((2, cells.max(initial=0) + 1, len(labels.cat.categories)), int)
    np.add.at(counts, ((np.arange(len(cells)) >= len(cells) // 2).astype(int), cells, labels.cat.codes.to_numpy()), 1)
    return counts


def _error_left(cells: np.ndarray, labels: pd.Series) -> float:
    """Errors when each cell's usual label is learned on half the rows and tried on the rest, over a constant's."""
    learned, tried = _by_half(cells, labels)
    commonest = learned.sum(axis=0).argmax()
    usual = np.where(learned.any(axis=1), learned.argmax(axis=1), commonest)
    right = tried[np.arange(len(usual)), usual].sum()
    return float(tried.sum() - right + 1) / float(tried.sum() - tried[:, commonest].sum() + 1)


def _told_apart(cells: np.ndarray, groups: pd.Series) -> float:
    """Likewise, the best balanced accuracy at telling one group from the rest; 0 unless it is surely a proxy's."""
    members = _by_half(cells, groups)
    others = members.sum(axis=2, keepdims=True) - members
    sizes = [each.sum(axis=1, keepdims=True).clip(min=1) for each in (members, others)]
    learned, tried = members / sizes[0] - others / sizes[1]
    accuracy = 0.5 + (tried * (learned > 0)).sum(axis=0) / 2
    chance = np.sqrt(1 / sizes[0][1, 0] + 1 / sizes[1][1, 0]) / 2  # two standard errors, at most
    return float(accuracy[accuracy - chance >= _PROXY].max(initial=0))


def _tiny_groups(design: Design, validation: pd.DataFrame) -> list[str]:
    by_name = {objective.name: objective for objective in design.spec.objectives}
    found = []
    for objective in (objective for objective in by_name.values() if objective.grouping):
        counted, what = objective.counted(validation, by_name)
        sizes = counted[objective.name].value_counts()
        if tiny := sizes.index[sizes < FEW_ROWS].tolist():
            found.append(
                f"{objective.name!r} rests on fewer than {FEW_ROWS} {what} in validation for {listed(tiny, 5)}"
            )
    if not found:
        return []
    gaps = "its gap is" if len(found) == 1 else "their gaps are"
    return [f"{listed(found, 3, str)}, so {gaps} mostly chance. Merge groups, or give validation a larger share."]
