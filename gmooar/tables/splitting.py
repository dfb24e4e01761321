"""Which rows are learned from, chosen on and reported on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.spec.table import TableSpec

_FEWEST_ROWS = 5
_SPLITS = ("train", "validation", "test")


def customers(cells: pd.Series) -> np.ndarray:
    """A number for each value of the `split.group` column. A blank cell is a customer of its own."""
    codes = pd.factorize(cells)[0]
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def split(spec: TableSpec, frame: pd.DataFrame, targets: pd.DataFrame, own_rows: int) -> dict[str, np.ndarray]:
    """Positions in `frame` of the rows of `targets`, in random order. Those from `own_rows` on are a test file's."""
    random = np.random.default_rng(spec.split.seed)
    shuffled = targets.iloc[random.permutation(len(targets))]
    rows, places = shuffled.index.to_numpy(), _dealt(shuffled, random)
    if spec.split.group:  # a customer's rows lie together, so that a split's first rows are whole customers
        owners = customers(frame[spec.split.group].iloc[rows])
        places = random.random(owners.max() + 1)[owners]
    ranks = places
    if spec.split.time:
        times = frame[spec.split.time].iloc[rows]
        ranks = (times.groupby(owners).transform("min") if spec.split.group else times).to_numpy()

    shares = np.cumsum([spec.split.train, spec.split.validation])
    sides = np.full(len(rows), _SPLITS.index("test"))
    own = rows < own_rows
    sides[own] = _cut(ranks[own], shares[:1] / shares[1] if spec.test_dataset else shares)
    order = places.argsort()
    parts = {name: order[sides[order] == side] for side, name in enumerate(_SPLITS)}
    # A held-out split stays in the order dealt, so that its first rows, which snapshots score, are stratified too.
    parts["train"] = np.sort(parts["train"])
    for name, part in parts.items():
        _require_rows(spec, name, shuffled.iloc[part])
    tasks = [task.name for task in spec.tasks]
    return {name: rows[_labelled_first(part, shuffled, tasks)] for name, part in parts.items()}


def _dealt(shuffled: pd.DataFrame, random: np.random.Generator) -> np.ndarray:
    """Stratified by every class and group at once, however rare their mix: each is dealt evenly along one line."""
    keys = [cells.cat.codes if cells.dtype == "category" else cells.isna() for _, cells in shuffled.items()]
    strata = shuffled.groupby(keys)
    stratum = strata.ngroup().to_numpy()
    return (strata.cumcount().to_numpy() + random.random(strata.ngroups)[stratum]) / np.bincount(stratum)[stratum]


def _cut(ranks: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """How many of the cuts lie before each row. Rows of one rank stay together, and each part gets a rank if it can."""
    _, rank, counts = np.unique(ranks, return_inverse=True, return_counts=True)
    ends: list[int] = []
    for number, wanted in enumerate(np.round(shares * len(ranks))):
        nearest = int(np.abs(counts.cumsum() - wanted).argmin())
        ends.append(max(min(nearest, len(counts) - 1 - len(shares) + number), ends[-1] + 1 if ends else 0))
    return np.searchsorted(ends, rank)


def _require_rows(spec: TableSpec, name: str, targets: pd.DataFrame) -> None:
    field = "time" if spec.split.time else "group" if spec.split.group else None
    counts, by_name = targets[[task.name for task in spec.tasks]].count(), {o.name: o for o in spec.objectives}
    # A random split of a classification's rows has always been allowed to miss a tiny group, and gets a warning.
    judged = [each for each in spec.objectives if field or spec.test_dataset or not each.compares_rates]
    if counts.min() < _FEWEST_ROWS:
        labelled = f" with a label for {counts.idxmin()!r}" if counts.min() < len(targets) else ""
        cause = f"leaves {counts.min()} rows{labelled}, and a split needs at least {_FEWEST_ROWS}"
    elif lacks := [said for objective in judged if (said := objective.lacking(targets, by_name))]:
        cause = f"leaves no gap to measure, since {lacks[0]}"
    else:
        return
    if name == "test" and spec.test_dataset:
        raise InputError(("problem", "test_dataset"), cause)
    if field:
        advice = f"change the shares, and mind that rows with one {getattr(spec.split, field)!r} cannot be parted"
        raise InputError(("problem", "split", field), f"{name} {cause}: {advice}")
    raise InputError(("problem", "split", name), cause)


def _labelled_first(part: np.ndarray, targets: pd.DataFrame, tasks: Sequence[str]) -> np.ndarray:
    """So that a sample of a split's first rows can score every task, however few rows have its label."""
    first = np.unique(targets[list(tasks)].notna().to_numpy()[part].argmax(axis=0))
    return np.append(part[first], np.delete(part, first))
