"""Handle classes and groups that so few training rows hold that their names could identify a person."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.limits import FEWEST_ROWS_NAMED
from gmooar.tabular.objective_specs.base import POOLED, ObjectiveSpec
from gmooar.tabular.spec import TableSpec

_MOST_ROWS_OF_A_STRAY = 5
_STRAY_SHARE = 0.005


def find_strays(values: pd.Series, known: Collection[str]) -> list[str]:
    """Find the values of a label or group column that are most likely typos.

    They are the values outside `known` that a handful of rows hold, provided that all of them together fill under 0.5%
    of the rows, or two rows. As a class or group of their own, they would decide a gap or a balanced accuracy.

    Args:
        values: The column's classes or groups.
        known: The values that are never strays.
    """
    sizes = values.value_counts(sort=False)
    strays = sizes[~sizes.index.isin(known) & sizes.between(1, _MOST_ROWS_OF_A_STRAY)]
    are_few = strays.sum() < max(FEWEST_ROWS_NAMED, _STRAY_SHARE * sizes.sum())
    return list(strays.index) if are_few else []


def find_stray_rows(spec: TableSpec, targets: pd.DataFrame, train: np.ndarray) -> tuple[pd.Series, list[str]]:
    """Find the rows whose class or group is most likely a typo.

    Args:
        spec: The problem.
        targets: A column for each objective, indexed by position in the table.
        train: The training rows' positions.

    Returns:
        A mask over the rows of `targets`, and warnings that quote the stray values.
    """
    rows, warnings = pd.Series(False, targets.index), []
    for objective in spec.objectives:
        values = targets[objective.name]
        if values.dtype != "category" or not (objective.grouping or objective in spec.tasks):
            continue
        common = _list_common(values, train)
        strays = find_strays(values, common)
        if strays and len(common) + len(strays) == values.nunique():  # else they are pooled with other rare values
            rows |= values.isin(strays)
            columns = ", ".join(objective.reserved_columns)
            warnings.append(f"{columns}: Too few rows hold {format_list(strays, 5)}. If that is a typo, correct it.")
    return rows, list(dict.fromkeys(warnings))


def _list_common(values: pd.Series, train: np.ndarray) -> list[str]:
    sizes = values.loc[train].value_counts(sort=False)
    return [value for value in values.cat.categories if sizes[value] >= FEWEST_ROWS_NAMED]


def pool_rare_values(
    spec: TableSpec, targets: pd.DataFrame, train: np.ndarray
) -> tuple[pd.DataFrame, list[str], list[str]]:
    """Give all rare classes of a task, and all rare groups of an objective, the one name POOLED.

    Their rows stay, so a held-out row of a class that the model cannot give still counts against it.

    Args:
        spec: The problem.
        targets: A column for each objective, indexed by position in the table.
        train: The training rows' positions.

    Returns:
        The targets, a note that counts the pooled values if there are any, and warnings that quote them.

    Raises:
        InputError: If an objective names a rare value, or is left with too few values to tell apart.
    """
    pooled, counts, warnings = targets.copy(), [], []
    for index, objective in enumerate(spec.objectives):
        values = targets[objective.name]
        if values.dtype != "category":
            continue
        common = _list_common(values, train)
        pooled[objective.name] = _pool_others(values, common)
        _require_common_values(objective, common, pooled[objective.name].nunique(), ("problem", "objectives", index))
        rare = sorted(set(values.dropna().unique()) - set(common))
        if rare and (objective.grouping or objective in spec.tasks):
            one, several = ("group", "groups") if objective.grouping else ("class", "classes")
            counts.append(f"{len(rare):,} {one if len(rare) == 1 else several} of {objective.name!r}")
            warnings.append(f"{', '.join(objective.reserved_columns)}: {POOLED!r} stands for {format_list(rare, 5)}.")
    if not counts:
        return pooled, [], []
    rule = f"with fewer than {FEWEST_ROWS_NAMED} training rows, too few for a model to name"
    return pooled, [f"Pooled as {POOLED!r}, {rule}: {format_list(counts, 5, str)}."], list(dict.fromkeys(warnings))


def _pool_others(values: pd.Series, named: list[str]) -> pd.Series:
    """Replace each value outside `named` by POOLED."""
    rare = values.notna() & ~values.isin(named)
    if not rare.any():
        return values.cat.set_categories(named)
    return values.cat.set_categories(list(dict.fromkeys([*named, POOLED]))).mask(rare, POOLED)


def _require_common_values(
    objective: ObjectiveSpec, common: list[str], pooled_count: int, loc: tuple[str | int, ...]
) -> None:
    """Refuse an objective that names a rare value, or that pooling leaves with too few values.

    `pooled_count` is the number of values after pooling. A gap may compare one group with the pool, but a task needs
    two classes beside the pool.
    """
    for field, value in objective.named_values:
        if value is not None and value not in common:
            cause = f"fewer than {FEWEST_ROWS_NAMED} training rows hold {value!r}, so no model may name it"
            raise InputError((*loc, field), f"{cause}: add rows, or choose another")
    usable_count = pooled_count if objective.grouping else len(common)
    if usable_count < 2:
        field, values = ("groups", "groups") if objective.grouping else ("column", "classes")
        cause = f"fewer than two {values} of {objective.name!r} have {FEWEST_ROWS_NAMED} training rows"
        raise InputError((*loc, field), f"{cause}: add rows, or give rare {values} one name in the file")
