"""Choose where a column of numbers is cut: into the network's bins, and at the trees' thresholds."""

import numpy as np
import pandas as pd

from gmooar.tabular.postprocessing.trees import MISSING
from gmooar.tabular.preprocessing.disclosure import SharedValues

_TREE_BINS = 250  # scikit-learn takes 255, and missing numbers need one
_MOST_CODES, _FEWEST_ROWS_PER_CODE = 12, 5
_CROWDING = 20
"""How many times more of a bin's rows than of its width a value must take to get an edge of its own."""
_EMPTY_SHARE = 0.9
_STEPS_PER_BIN = 32
"""Float32 suffices if rounding moves no value by more than its bin's width divided by this."""


def fit_on_raw_values(present: np.ndarray, bins: int | None) -> tuple[np.ndarray, float]:
    """Return a column's bin edges and its fill for missing cells, which may be single rows' values.

    Args:
        present: The column's values in the training rows.
        bins: How many quantiles to cut at. With None, the edges are the mean and one standard deviation above it.
    """
    present = present.astype(np.float32)
    distinct, counts = np.unique(present, return_counts=True)
    fill = float(np.median(present)) if len(present) else 0.0
    if len(distinct) < 2:
        return distinct[:0], fill
    edges = _compute_standardising_edges(present) if bins is None else _find_quantiles(distinct, counts, bins)
    return edges, fill


def fit_on_shared_values(
    present: np.ndarray, bins: int | None, most_edges: int, rows_a_value: int
) -> tuple[np.ndarray, float]:
    """Return a column's bin edges and its fill for missing cells, none of which is a rare value.

    Args:
        present: The column's values in the training rows.
        bins: How many quantiles to cut at, or None to standardise.
        most_edges: Special codes get edges of their own, up to this many in all.
        rows_a_value: A value that fewer rows hold is rare.
    """
    shared = SharedValues(present, rows_a_value)
    bounds = shared.find_bounds()
    fill = float(shared.replace_rare(np.quantile(present, [0.5], method="lower"))[0]) if len(present) else 0.0
    if not len(bounds):
        return bounds, fill
    if bins is None:
        return _compute_standardising_edges(present.clip(*bounds)), fill
    quantiles = _find_quantiles(shared.distinct, shared.counts, bins)
    edges = np.union1d(bounds, shared.replace_rare(quantiles[1:-1]).clip(*bounds))
    extra_edges = np.concatenate(
        [_find_negative_codes(shared), _find_codes(shared, edges), _find_gaps(shared, edges, rows_a_value)]
    )
    extra_edges = pd.unique(
        extra_edges[~np.isin(extra_edges, edges) & (bounds[0] < extra_edges) & (extra_edges < bounds[1])]
    )
    extra_edges = extra_edges[: max(most_edges - len(edges), 0)]
    return np.union1d(edges, extra_edges), fill


def needs_double_precision(present: np.ndarray, edges: np.ndarray) -> bool:
    """Tell whether rounding to float32 would merge two `edges`, or move one of the values `present` far in its bin."""
    if len(edges) < 2:
        return False
    rounded_edges, positions = edges.astype(np.float32), np.arange(len(edges))
    if (np.diff(rounded_edges) == 0).any():
        return True
    errors = np.interp(present.astype(np.float32), rounded_edges, positions) - np.interp(present, edges, positions)
    return bool(np.abs(errors).max() > 1 / _STEPS_PER_BIN)


def find_tree_cuts(cells: np.ndarray, rows_a_value: int) -> np.ndarray:
    """Return the thresholds at which trees may split a column. The first sets its missing cells apart.

    Args:
        cells: The column's values in the training rows, with NaN where missing.
        rows_a_value: No threshold gives away a value that fewer rows hold.
    """
    shared = SharedValues(cells[~np.isnan(cells)], rows_a_value)
    return np.append(MISSING / 2, shared.find_cuts_above(_find_quantiles(shared.distinct, shared.counts, _TREE_BINS)))


def _compute_standardising_edges(present: np.ndarray) -> np.ndarray:
    return np.unique(np.float32(present.mean(dtype=float) + np.array([0, present.std(dtype=float)])))


def _find_quantiles(distinct: np.ndarray, counts: np.ndarray, bins: int) -> np.ndarray:
    """Find the quantiles of the rows. Where one value would take many of them, the other rows' quantiles do."""
    if len(distinct) <= bins + 1:
        return distinct
    weights = counts.astype(float)
    for _ in range(10):
        weights = np.minimum(weights, weights.sum() / bins)
    positions = np.searchsorted(weights.cumsum(), np.linspace(0, weights.sum(), bins + 1))
    return np.unique(distinct[positions.clip(max=len(distinct) - 1)])


def _find_negative_codes(shared: SharedValues) -> np.ndarray:
    """Find codes such as -9 and -8, which surveys write for kinds of missing answer, and a cut just above them."""
    negative = shared.distinct[shared.distinct < 0]
    if len(negative) > _MOST_CODES or (negative % 1).any():
        return np.zeros(0)
    codes = negative[shared.are_shared(negative)]
    return np.append(codes, shared.find_cuts_above(codes[-1:]))


def _find_codes(shared: SharedValues, edges: np.ndarray) -> np.ndarray:
    """Find common values, such as 997, 998 and 999, that lie too close for the bins around them to tell apart."""
    rows = shared.counts.sum()
    common = shared.are_shared(shared.distinct) & (shared.counts >= max(_FEWEST_ROWS_PER_CODE, rows**0.5 / 4))
    values, counts = shared.distinct[common], shared.counts[common]
    distances = np.diff(values, prepend=-np.inf, append=np.inf)
    nearest = np.minimum(distances[:-1], distances[1:])
    # A bin that holds codes alone is narrow, so each is measured by the widest of itself and its neighbours.
    widths = np.pad(np.diff(edges), 1)
    widest = np.maximum.reduce([widths[:-2], widths[1:-1], widths[2:]])
    reach = widest[(edges.searchsorted(values) - 1).clip(0, len(widest) - 1)]
    crowding = counts / (rows / len(widest)) * reach / nearest
    most_crowded = np.argsort(-crowding, kind="stable")[:_MOST_CODES]
    return values[most_crowded[crowding[most_crowded] >= _CROWDING]]


def _find_gaps(shared: SharedValues, edges: np.ndarray, rows_a_value: int) -> np.ndarray:
    """Find both sides of an empty stretch that takes up most of a bin, as between real amounts and a code."""
    below, above = shared.distinct[:-1], shared.distinct[1:]
    bin_index = edges.searchsorted((below + above) / 2).clip(1, len(edges) - 1)
    low, high = edges[bin_index - 1], edges[bin_index]
    empty = (np.minimum(above, high) - np.maximum(below, low)) > _EMPTY_SHARE * (high - low)
    sides = []
    for gap in np.flatnonzero(empty & ((low < below) | (above < high))):
        bin_start = shared.distinct.searchsorted(low[gap])
        bin_end = shared.distinct.searchsorted(high[gap], "right")
        # The gap's sides are the upper bound of the values below it, and the lower bound of those above it.
        for part, end in ((slice(bin_start, gap + 1), 1), (slice(gap + 1, bin_end), 0)):
            bounds = SharedValues(shared.distinct[part].repeat(shared.counts[part]), rows_a_value).find_bounds()
            if len(bounds) and low[gap] < bounds[end] < high[gap]:
                sides.append(bounds[end])
    return np.array(sides)
