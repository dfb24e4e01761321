"""How far a column's values have moved between two sets of rows.

The earlier rows are kept only as a histogram, which gives away no cell of a row.
"""

import itertools
from collections.abc import Collection
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel

from gmooar import limits
from gmooar.io.cells import category_key, format_cells
from gmooar.io.datasets import Kind
from gmooar.schema.description import format_significant
from gmooar.tabular.results.audit import Drift

_BANDS, _CATEGORIES = 10, 20
_MODERATE, _MAJOR = 0.1, 0.25
_SIGNIFICANCE = 0.01


class Histogram(BaseModel):
    """A column's distribution over some rows.

    Attributes:
        kind: The column's kind.
        rows: The effective number of rows, given their weights.
        categories: For a column of categories, those that may be named, commonest first.
        cuts: For numbers and dates, the upper ends of about ten bands of equal size.
        frequent: The cuts that are so common as to have a band of their own.
        shares: Of the rows in each bin. The last bin holds the blank cells.
    """

    kind: Kind
    rows: float
    categories: list[str] = []
    cuts: list[float] = []
    frequent: list[float] = []
    shares: list[float] = []


def compute_histogram(kind: Kind, cells: pd.Series, weights: np.ndarray, named: Collection[str] = ()) -> Histogram:
    """Summarize a column's distribution.

    Args:
        kind: The column's kind.
        cells: Its cells.
        weights: Each row's sample weight.
        named: The categories that may appear by name. All others share one bin.
    """
    histogram = Histogram(kind=kind, rows=_count_effective_rows(weights))
    if cells.dtype == "category":
        counts = cells.value_counts()
        histogram.categories = [label for label in counts.index[counts > 0] if label in named]
    else:
        histogram.cuts, histogram.frequent = _find_cuts(cells.dropna().to_numpy())
    histogram.shares = _compute_shares(histogram, cells, weights).tolist()
    return histogram


def measure_drift(name: str, before: Histogram, cells: pd.Series, weights: np.ndarray) -> Drift:
    """Measure the population stability index of a column's later cells.

    Args:
        name: The column's name.
        before: The histogram of its earlier cells.
        cells: Its later cells.
        weights: Each later row's sample weight.
    """
    from scipy.special import chdtri

    ceilings: dict[int, float] = {}
    if cells.dtype == "category":
        before, ceilings = _keep_commonest(before, cells, weights)
        labels = [*map(repr, before.categories), "other categories", "blank"]
    else:
        labels = [*_label_bands(before), "blank"]
    rows = np.array([before.rows, _count_effective_rows(weights)])
    shares = np.array([before.shares, _compute_shares(before, cells, weights)])
    # An empty bin counts as half a row, or the index would be infinite.
    floors = np.minimum(0.5 / rows[:, None], shares.max(axis=0))
    earlier, later = np.where(shares > 0, shares, floors)[:, shares.any(axis=0)]
    psi = float(((later - earlier) * np.log(later / earlier)).sum())
    # By chance alone it is a chi-squared variable times this sum.
    is_significant = psi > (1 / rows).sum() * chdtri(max(len(earlier) - 1, 1), _SIGNIFICANCE)
    moves = shares[1] - shares[0]
    most = int((np.abs(moves) + 1e-9 * (moves > 0)).argmax())  # of two alike, the one that grew
    share_before = f"at most {ceilings[most]:.1%}" if ceilings.get(most) else f"{shares[0, most]:.1%}"
    return Drift(
        column=name,
        psi=psi,
        level=_grade_drift(psi) if is_significant else "stable",
        change=f"{labels[most]}: {share_before} of rows before, {shares[1, most]:.1%} now",
    )


def _grade_drift(psi: float) -> Literal["stable", "moderate", "major"]:
    if psi < _MODERATE:
        return "stable"
    return "moderate" if psi < _MAJOR else "major"


def _count_effective_rows(weights: np.ndarray) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def _find_cuts(values: np.ndarray) -> tuple[list[float], list[float]]:
    """Return the cuts at the deciles of some values, and those of them that fill more than one band."""
    if not len(values):
        return [], []
    distinct, counts = np.unique(values, return_counts=True)
    tenths = np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="lower")
    places, repeats = np.unique(distinct.searchsorted(tenths), return_counts=True)
    is_shared = counts[places] >= limits.FEWEST_ROWS_NAMED
    # A cut halfway to the next value splits the rows in the same way, and reveals no row's value.
    halfway = (distinct[places] + np.append(distinct, np.nan)[places + 1]) / 2
    cuts = np.where(is_shared, distinct[places], halfway)
    return cuts[~np.isnan(cuts)].tolist(), cuts[is_shared & (repeats > 1)].tolist()


def _compute_shares(histogram: Histogram, cells: pd.Series, weights: np.ndarray) -> np.ndarray:
    """Return the weighted share of `cells` in each of a histogram's bins."""
    if cells.dtype == "category":
        other = len(histogram.categories)
        places = {category_key(label): place for place, label in enumerate(histogram.categories)}
        by_code = [places.get(category_key(label), other) for label in cells.cat.categories]
        bins, blank = np.array([*by_code, other])[cells.cat.codes], other + 1
    else:
        # Each cut has two bins: the band up to it and, if it is frequent, the cut itself.
        bins = 2 * np.searchsorted(histogram.cuts, cells) + np.isin(cells, histogram.frequent)
        blank = 2 * len(histogram.cuts) + 1
    return np.bincount(np.where(cells.isna(), blank, bins), weights, blank + 1) / weights.sum()


def _keep_commonest(before: Histogram, later: pd.Series, weights: np.ndarray) -> tuple[Histogram, dict[int, float]]:
    """Narrow a histogram to the commonest categories on each side.

    A category that the histogram does not name may be new, or one of those that it pooled. So it gets a bin only if it
    outgrows the whole pool, and then the same part of the pool as it has of the later unnamed rows. That adds no drift.

    Returns:
        The histogram and, by bin, the most that each such category can have held before.
    """
    *by_category, pool, blank = before.shares
    known = dict(zip(map(category_key, before.categories), by_category, strict=True))
    later_shares = pd.Series(weights / weights.sum(), later.index).groupby(later, observed=True).sum()
    unnamed = {label: share for label, share in later_shares.items() if category_key(label) not in known}
    named: dict[str, str] = {}
    for label in [*before.categories[:_CATEGORIES], *later_shares.nlargest(_CATEGORIES).index]:
        if category_key(label) in known or unnamed[label] > pool:
            named.setdefault(category_key(label), label)
    unnamed_total = sum(unnamed.values())
    parts = {key: unnamed[label] / unnamed_total for key, label in named.items() if key not in known}
    other = pool * max(1 - sum(parts.values()), 0) + sum(share for key, share in known.items() if key not in named)
    shares = [*(known[key] if key in known else pool * parts[key] for key in named), other, blank]
    ceilings = {place: pool for place, key in enumerate(named) if key in parts}
    return before.model_copy(update={"categories": list(named.values()), "shares": shares}), ceilings


def _label_bands(histogram: Histogram) -> list[str]:
    """Return a label for each bin of a histogram of numbers or dates, except the blanks' bin."""
    if not histogram.cuts:
        return ["not blank"]
    if histogram.kind == "date":
        ends = [str(day).partition(" ")[0] for day in format_cells(histogram.cuts, "date")]
    else:
        ends = [format_significant(cut, 4) for cut in histogram.cuts]
    bands = [f"up to {ends[0]}", *(f"over {low}, up to {high}" for low, high in itertools.pairwise(ends))]
    labels = [label for band, end in zip(bands, ends, strict=True) for label in (band, f"exactly {end}")]
    return [*labels, f"over {ends[-1]}"]
