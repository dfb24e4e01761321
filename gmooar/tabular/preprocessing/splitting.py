"""Which rows are learned from, chosen on and reported on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.tabular.spec import TableSpec

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))
_NO_SPLIT = -1
_FEWEST_ROWS = 5


def customers(cells: pd.Series) -> np.ndarray:
    """A number for each value of the `split.group` column. A blank cell is a customer of its own."""
    codes = pd.factorize(cells)[0]
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def split(
    spec: TableSpec, frame: pd.DataFrame, targets: pd.DataFrame, given: np.ndarray, copies: Sequence[np.ndarray] = ()
) -> dict[str, np.ndarray]:
    """Divides the rows of `targets` among the splits.

    Args:
        frame: The whole table, with a test file's rows at its end.
        given: For each row of `frame`, VALIDATION or TEST if a folder or a test file puts it there, and else TRAIN.
            The splits that are not given are cut from the TRAIN rows.
        copies: Codes for the rows of `frame`. Rows with one code stay in one split, unless it is -1.

    Returns:
        Each split's positions in `frame`, in random order. With `split.time`, a row is in none if it must stay with an
        earlier row, and lies in a later split's period.
    """
    random = np.random.default_rng(spec.split.seed)
    shuffled = targets.iloc[random.permutation(len(targets))]
    rows = shuffled.index.to_numpy()
    owners = customers(frame[spec.split.group].iloc[rows]) if spec.split.group else np.arange(len(rows))
    families = _join_copies(owners, [codes[rows] for codes in copies])
    has_copies = families.max() < owners.max()

    # A family's rows lie together, so that a split's first rows are whole customers.
    if spec.split.group:
        _dealt(shuffled, random)  # drawn and not used, so that a seed gives the split that it always has
        places = random.random(families.max() + 1)[families]
    else:
        places = _dealt(shuffled.iloc[np.unique(families, return_index=True)[1]], random)[families]

    sides = given[rows]
    free = sides == TRAIN
    open_sides = np.array([side for side in (TRAIN, VALIDATION, TEST) if side == TRAIN or side not in sides])
    if spec.test_dataset:
        open_sides = open_sides[open_sides != TEST]
    shares = np.cumsum([getattr(spec.split, SPLITS[side]) for side in open_sides])
    shares = shares[:-1] if len(shares) == len(SPLITS) else shares[:-1] / shares[-1]
    if spec.split.time:
        times = frame[spec.split.time].iloc[rows]
        starts = times.groupby(families).transform("min").to_numpy()[free]
        if spec.design_version > 1 and (spec.split.group or has_copies):
            cut = _cut_in_time(starts, times.to_numpy()[free], shares)
        else:
            cut = _cut(starts, shares)
    elif has_copies:
        # A picture that stands in for many missing ones would fill a held-out split by itself, so it goes first.
        large = np.bincount(families)[families] > min(spec.split.validation, spec.split.test) * len(rows) / 2
        cut = _cut((places - large)[free], shares)
    else:
        cut = _cut(places[free], shares)
    sides[free] = np.where(cut == _NO_SPLIT, _NO_SPLIT, open_sides[cut])

    order = places.argsort()
    parts = {name: order[sides[order] == side] for side, name in enumerate(SPLITS)}
    # A held-out split stays in the order dealt, so that its first rows, which snapshots score, are stratified too.
    parts["train"] = np.sort(parts["train"])
    for side, (name, part) in enumerate(parts.items()):
        _require_rows(spec, name, shuffled.iloc[part], side not in open_sides, has_copies)
    tasks = [task.name for task in spec.tasks]
    return {name: rows[_labelled_first(part, shuffled, tasks)] for name, part in parts.items()}


def _join_copies(owners: np.ndarray, copies: Sequence[np.ndarray]) -> np.ndarray:
    """Numbers the families of rows, from 0: those that are linked by a customer or a copy, however indirectly."""
    firsts, others = [], []
    for codes in copies:
        coded = codes >= 0
        _, first, inverse = np.unique(codes[coded], return_index=True, return_inverse=True)
        firsts.append(owners[coded][first][inverse])
        others.append(owners[coded])
    if all(map(np.array_equal, firsts, others)):
        return owners
    from scipy.sparse import coo_array, csgraph

    links = np.concatenate(firsts), np.concatenate(others)
    graph = coo_array((np.ones(len(links[0])), links), shape=(owners.max() + 1,) * 2)
    return csgraph.connected_components(graph, directed=False)[1][owners]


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


def _cut_in_time(starts: np.ndarray, times: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Cuts the rows into periods, where a family belongs to the period in which it `starts`.

    Its rows in later periods get _NO_SPLIT. The cuts are made from the last to the first, each where the rows that are
    kept on its two sides are nearest to their shares.
    """
    parts, earlier = np.zeros(len(times), int), np.ones(len(times), bool)
    for part in range(len(shares), 0, -1):
        ordered_starts, ordered_times = np.sort(starts[earlier]), np.sort(times[earlier])
        candidates = np.unique(ordered_starts)[part:]  # each earlier part needs a start of its own
        if not len(candidates):
            continue
        before = np.searchsorted(ordered_times, candidates)
        after = len(ordered_starts) - np.searchsorted(ordered_starts, candidates)
        wanted = shares[part - 1] / np.append(shares, 1)[part]
        cut = candidates[np.abs(before / (before + after) - wanted).argmin()]
        parts[earlier & (times >= cut)] = _NO_SPLIT
        parts[earlier & (starts >= cut)] = part
        earlier &= times < cut
    return parts


def _require_rows(spec: TableSpec, name: str, targets: pd.DataFrame, is_given: bool, has_copies: bool) -> None:
    field = "time" if spec.split.time else "group" if spec.split.group else None
    counts, by_name = targets[[task.name for task in spec.tasks]].count(), {o.name: o for o in spec.objectives}
    # A random split of a classification's rows has always been allowed to miss a tiny group, and gets a warning.
    judged = [each for each in spec.objectives if field or is_given or spec.test_dataset or not each.compares_rates]
    if counts.min() < _FEWEST_ROWS:
        labelled = f" with a label for {counts.idxmin()!r}" if counts.min() < len(targets) else ""
        cause = f"leaves {counts.min()} rows{labelled}, and a split needs at least {_FEWEST_ROWS}"
    elif lacks := [said for objective in judged if (said := objective.lacking(targets, by_name))]:
        cause = f"leaves no gap to measure, since {lacks[0]}"
    else:
        return
    if name == "test" and spec.test_dataset:
        raise InputError(("problem", "test_dataset"), cause)
    if is_given:
        raise InputError(("problem", "dataset"), f"the folder for {name} {cause}: add images to it, or remove it")
    if field:
        advice = f"change the shares, and mind that rows with one {getattr(spec.split, field)!r} cannot be parted"
        raise InputError(("problem", "split", field), f"{name} {cause}: {advice}")
    if has_copies:
        cause += ": mind that rows with the same image or text cannot be parted"
    raise InputError(("problem", "split", name), cause)


def _labelled_first(part: np.ndarray, targets: pd.DataFrame, tasks: Sequence[str]) -> np.ndarray:
    """So that a sample of a split's first rows can score every task, however few rows have its label."""
    first = np.unique(targets[list(tasks)].notna().to_numpy()[part].argmax(axis=0))
    return np.append(part[first], np.delete(part, first))
