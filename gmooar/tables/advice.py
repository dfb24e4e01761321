"""Warnings about a table problem that would train, but mislead."""

import numpy as np
import pandas as pd

from gmooar.spec.wording import listed
from gmooar.tables.design import Design
from gmooar.tables.table import Table
from gmooar.tables.targets import band_names, thirds

FEW_ROWS = 30
"""Below this many rows, a rate is uncertain by more than 15 points either way."""
_SAMPLE = 10_000


def advice(design: Design, table: Table) -> list[str]:
    warnings = []
    if dropped := len(table.frame) - len(design.targets):
        warnings.append(f"{dropped:,} rows lack a label and are left out.")
    warnings += [
        f"{name!r} looks like an identifier, and a model can only memorise it: leave it out with `ignore`."
        for name in design.inputs
        if table.columns[name].identifier
    ]
    return warnings + _leaks(design, table) + _numbers_as_groups(design, table) + _tiny_groups(design)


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
            elif cuts == thirds(table.frame[name]):  # a checked spec has them filled in
                warnings.append(
                    f"{name!r} is cut into thirds, as far as its values allow: {'; '.join(band_names(cuts))}. "
                    "Choose other cuts with `bands` or, if its numbers are codes, make its kind `category`."
                )
    return list(dict.fromkeys(warnings))


def _leaks(design: Design, table: Table) -> list[str]:
    rows = design.splits["train"][:_SAMPLE]
    warnings = []
    for name in design.inputs:
        values = table.frame[name].loc[rows]
        cells = _cells(values)
        for task in design.spec.tasks:
            labels = design.targets[task.name].loc[rows]
            if labels.dtype == "category":
                leaks = _error_left(cells, labels) < 0.1
            else:
                leaks = values.dtype == "float64" and values.nunique() > 1 and abs(values.corr(labels)) > 0.995
            if leaks:
                warnings.append(
                    f"{name!r} alone nearly gives {task.column!r} away. If it is not known at the time of the "
                    "decision, leave it out with `ignore`."
                )
    return warnings


def _cells(values: pd.Series) -> pd.Series:
    if values.dtype == "category":
        return values.cat.codes
    return (values.rank(pct=True) * min(len(values) // 8, 200)).round().fillna(-1)


def _error_left(cells: pd.Series, labels: pd.Series) -> float:
    """Errors when each cell's usual label is learned on half the rows and tried on the rest, over a constant's."""
    half = len(cells) // 2
    places, codes = pd.factorize(cells)[0], labels.cat.codes.to_numpy()
    counts = np.zeros((places.max() + 1, len(labels.cat.categories)), int)
    np.add.at(counts, (places[:half], codes[:half]), 1)
    commonest = counts.sum(axis=0).argmax()
    usual = np.where(counts.any(axis=1), counts.argmax(axis=1), commonest)
    return float((usual[places[half:]] != codes[half:]).sum() + 1) / float((codes[half:] != commonest).sum() + 1)


def _tiny_groups(design: Design) -> list[str]:
    warnings = []
    validation = design.targets.loc[design.splits["validation"]]
    by_name = {objective.name: objective for objective in design.spec.objectives}
    for objective in (objective for objective in by_name.values() if objective.grouping):
        counted, what = objective.counted(validation, by_name)
        sizes = counted[objective.name].value_counts()
        if tiny := sizes.index[sizes < FEW_ROWS].tolist():
            warnings.append(
                f"{objective.name!r} rests on fewer than {FEW_ROWS} {what} in validation for {listed(tiny, 5)}, "
                "so its gap is mostly chance. Merge groups, or give validation a larger share."
            )
    return warnings
