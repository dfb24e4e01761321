"""Divide a table's rows into the training, validation and test splits.

A cluster is a set of rows that must stay in one split, because they share a `split.group` value, an image or a text.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.tabular.spec import SplitShares, TableSpec

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))
_NO_SPLIT = -1
_FEWEST_ROWS = 5
_ROWS_TO_CERTIFY, _GROUP_ROWS_TO_CERTIFY = 2_000, 500
_MOST_VALIDATION = 0.3


def choose_shares(spec: TableSpec, targets: pd.DataFrame, given: np.ndarray) -> SplitShares:
    """Settle what a spec's split leaves open: the share of validation, and whether it may be cross-fitted.

    A limit on a gap can be certified only if validation holds some hundreds of rows of every group.

    Args:
        spec: The problem.
        targets: A column for each objective, with only the rows that are used.
        given: For each of those rows, VALIDATION or TEST if a folder or a test file puts it there, and else TRAIN.
    """
    split, is_given = spec.split, bool((given == VALIDATION).any())
    own = targets[given == TRAIN]
    by_name = {objective.name: objective for objective in spec.objectives}
    group_sizes = [
        size
        for objective in spec.secondary
        if objective.grouping
        for size in objective.select_compared_rows(own, by_name)[0][objective.name].value_counts()
        if size
    ]
    fields = dict(split)
    # A run that began under the first rules goes on with the split that it had.
    if split.is_automatic and group_sizes and not is_given and spec.design_version > 1:
        wanted = max(_ROWS_TO_CERTIFY / len(own), _GROUP_ROWS_TO_CERTIFY / min(group_sizes))
        most = _MOST_VALIDATION * min((1 - split.test) / (1 - SplitShares().test), 1)
        fields["validation"] = max(round(min(wanted, most), 2), split.validation)
        fields["train"] = round(1 - fields["validation"] - split.test, 10)
    if split.cross_fit or (split.cross_fit is None and split.is_automatic):
        fields["cross_fit"] = not (split.time or is_given)
    return SplitShares(**fields)


def assign_entity_ids(cells: pd.Series) -> np.ndarray:
    """Number the values in `cells`, the `split.group` column. Each blank cell gets a number of its own."""
    codes = pd.factorize(cells)[0]
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def split_rows(
    spec: TableSpec, frame: pd.DataFrame, targets: pd.DataFrame, given: np.ndarray, copies: Sequence[np.ndarray] = ()
) -> dict[str, np.ndarray]:
    """Divide the rows of `targets` among the splits.

    Args:
        spec: The problem, which gives the shares and the seed.
        frame: The whole table, with a test file's rows at its end.
        targets: A column for each objective, indexed by position in `frame`. It has only the rows that are used.
        given: For each row of `frame`, VALIDATION or TEST if a folder or a test file puts it there, and else TRAIN.
            The splits that are not given are cut from the TRAIN rows.
        copies: Codes for the rows of `frame`. Rows with one code stay in one split, unless it is -1.

    Returns:
        Each split's positions in `frame`, in random order. With `split.time`, a row is in none if it must stay with an
        earlier row, and lies in a later split's period.

    Raises:
        InputError: If a split has too few rows, or lacks the groups that a gap needs.
    """
    generator = np.random.default_rng(spec.split.seed)
    shuffled = targets.iloc[generator.permutation(len(targets))]
    rows = shuffled.index.to_numpy()
    entities = assign_entity_ids(frame[spec.split.group].iloc[rows]) if spec.split.group else np.arange(len(rows))
    clusters = find_clusters(entities, [codes[rows] for codes in copies])
    has_copies = clusters.max() < entities.max()

    # A cluster's rows get the same rank, so that a split's first rows are whole clusters.
    if spec.split.group:
        _draw_stratified_ranks(
            shuffled, generator
        )  # drawn and not used, so that a seed gives the split that it always has
        ranks = generator.random(clusters.max() + 1)[clusters]
    else:
        _, first_rows = np.unique(clusters, return_index=True)
        ranks = _draw_stratified_ranks(shuffled.iloc[first_rows], generator)[clusters]

    row_splits = given[rows]
    free = row_splits == TRAIN
    open_splits = np.array(
        [
            split_index
            for split_index in (TRAIN, VALIDATION, TEST)
            if split_index == TRAIN or split_index not in row_splits
        ]
    )
    if spec.test_dataset:
        open_splits = open_splits[open_splits != TEST]
    shares = np.cumsum([getattr(spec.split, SPLITS[split_index]) for split_index in open_splits])
    shares = shares[:-1] if len(shares) == len(SPLITS) else shares[:-1] / shares[-1]
    if spec.split.time:
        times = frame[spec.split.time].iloc[rows]
        starts = times.groupby(clusters).transform("min").to_numpy()[free]
        if spec.design_version > 1 and (spec.split.group or has_copies):
            cut = _cut_in_time(starts, times.to_numpy()[free], shares)
        else:
            cut = _cut_by_rank(starts, shares)
    elif has_copies:
        # A placeholder image that many rows share would fill a held-out split by itself, so large clusters go first.
        large = np.bincount(clusters)[clusters] > min(spec.split.validation, spec.split.test) * len(rows) / 2
        cut = _cut_by_rank((ranks - large)[free], shares)
    else:
        cut = _cut_by_rank(ranks[free], shares)
    row_splits[free] = np.where(cut == _NO_SPLIT, _NO_SPLIT, open_splits[cut])

    order = ranks.argsort()
    parts = {name: order[row_splits[order] == split_index] for split_index, name in enumerate(SPLITS)}
    # A held-out split stays in order of rank, so that its first rows, which snapshots score, are stratified too.
    parts["train"] = np.sort(parts["train"])
    for split_index, (name, part) in enumerate(parts.items()):
        _require_rows(spec, name, shuffled.iloc[part], split_index not in open_splits, has_copies)
    tasks = [task.name for task in spec.tasks]
    return {name: rows[_move_labelled_first(part, shuffled, tasks)] for name, part in parts.items()}


def find_clusters(entities: np.ndarray, copies: Sequence[np.ndarray]) -> np.ndarray:
    """Number the clusters from 0: the rows that are linked by an entity or a copy, however indirectly."""
    firsts, others = [], []
    for codes in copies:
        coded = codes >= 0
        _, first, inverse = np.unique(codes[coded], return_index=True, return_inverse=True)
        firsts.append(entities[coded][first][inverse])
        others.append(entities[coded])
    if all(map(np.array_equal, firsts, others)):
        return entities
    from scipy.sparse import coo_array, csgraph

    links = np.concatenate(firsts), np.concatenate(others)
    size = entities.max() + 1
    graph = coo_array((np.ones(len(links[0])), links), shape=(size, size))
    _, components = csgraph.connected_components(graph, directed=False)
    return components[entities]


def _draw_stratified_ranks(shuffled: pd.DataFrame, generator: np.random.Generator) -> np.ndarray:
    """Draw a rank in [0, 1) for each row, so that any range of ranks is a stratified sample.

    Each combination of classes and groups, however rare, is spread evenly over [0, 1) from a random offset.
    """
    keys = [cells.cat.codes if cells.dtype == "category" else cells.isna() for _, cells in shuffled.items()]
    strata = shuffled.groupby(keys)
    stratum = strata.ngroup().to_numpy()
    offsets = generator.random(strata.ngroups)
    return (strata.cumcount().to_numpy() + offsets[stratum]) / np.bincount(stratum)[stratum]


def _cut_by_rank(ranks: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Cut the rows by rank at the cumulative `shares`, and return each row's part, from 0.

    Rows of one rank stay together, and each part gets at least one rank if there are enough.
    """
    _, rank, counts = np.unique(ranks, return_inverse=True, return_counts=True)
    ends: list[int] = []
    for number, wanted in enumerate(np.round(shares * len(ranks))):
        nearest = int(np.abs(counts.cumsum() - wanted).argmin())
        earliest = ends[-1] + 1 if ends else 0
        latest = len(counts) - 1 - len(shares) + number
        ends.append(max(min(nearest, latest), earliest))
    return np.searchsorted(ends, rank)


def _cut_in_time(starts: np.ndarray, times: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Cut the rows into periods, where a cluster belongs to the period in which it `starts`.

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
    """Raise InputError, at the field that caused it, if the split `name` has too few labels or no gap to measure."""
    field = None
    if spec.split.time:
        field = "time"
    elif spec.split.group:
        field = "group"
    counts = targets[[task.name for task in spec.tasks]].count()
    by_name = {objective.name: objective for objective in spec.objectives}
    # A random split of a classification's rows has always been allowed to miss a tiny group, and gets a warning.
    judged = [each for each in spec.objectives if field or is_given or spec.test_dataset or not each.compares_rates]
    if counts.min() < _FEWEST_ROWS:
        labelled = f" with a label for {counts.idxmin()!r}" if counts.min() < len(targets) else ""
        cause = f"leaves {counts.min()} rows{labelled}, and a split needs at least {_FEWEST_ROWS}"
    else:
        shortfalls = [objective.explain_missing_rows(targets, by_name) for objective in judged]
        reasons = [shortfall for shortfall in shortfalls if shortfall]
        if not reasons:
            return
        cause = f"leaves no gap to measure, since {reasons[0]}"
    if name == "test" and spec.test_dataset:
        raise InputError(("problem", "test_dataset"), cause)
    if is_given:
        raise InputError(("problem", "dataset"), f"the folder for {name} {cause}: add images to it, or remove it")
    if field:
        remedy = f"change the shares, and mind that rows with one {getattr(spec.split, field)!r} cannot be parted"
        raise InputError(("problem", "split", field), f"{name} {cause}: {remedy}")
    if has_copies:
        cause += ": mind that rows with the same image or text cannot be parted"
    raise InputError(("problem", "split", name), cause)


def _move_labelled_first(part: np.ndarray, targets: pd.DataFrame, tasks: Sequence[str]) -> np.ndarray:
    """Move each task's first labelled row to the front, so that a split's first rows can score every task."""
    first = np.unique(targets[list(tasks)].notna().to_numpy()[part].argmax(axis=0))
    return np.append(part[first], np.delete(part, first))
