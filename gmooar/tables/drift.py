"""How far a column's values have moved between two sets of rows."""

import itertools

import numpy as np
import pandas as pd

from gmooar.spec.audit import Drift
from gmooar.spec.datasets import Kind
from gmooar.spec.description import significant
from gmooar.tables.cells import spelt

_BANDS, _CATEGORIES = 10, 20
_MODERATE, _MAJOR = 0.1, 0.25
_CHANCE = 0.01


def drift(name: str, kind: Kind, cells: pd.Series, weights: np.ndarray, earlier: int) -> Drift:
    """The first `earlier` of the cells against the others."""
    from scipy.special import chdtri

    bins, labels = _categories(cells, earlier) if cells.dtype == "category" else _bands(cells, kind, earlier)
    bins, labels = np.where(cells.isna(), len(labels), bins), [*labels, "blank"]
    sides = slice(earlier), slice(earlier, None)
    rows = np.array([weights[side].sum() ** 2 / (weights[side] ** 2).sum() for side in sides])
    shares = np.array([np.bincount(bins[side], weights[side], len(labels)) / weights[side].sum() for side in sides])
    # An empty bin counts as half a row, or the index would be infinite.
    before, after = np.where(shares > 0, shares, np.minimum(0.5 / rows[:, None], shares.max(axis=0)))[
        :, shares.any(axis=0)
    ]
    psi = float(((after - before) * np.log(after / before)).sum())
    # By chance alone it is a chi-squared variable times this sum.
    real = psi > (1 / rows).sum() * chdtri(max(len(before) - 1, 1), _CHANCE)
    most = (np.abs(moves := shares[1] - shares[0]) + 1e-9 * (moves > 0)).argmax()  # of two alike, the one that grew
    return Drift(
        column=name,
        psi=psi,
        level="stable" if psi < _MODERATE or not real else "moderate" if psi < _MAJOR else "major",
        change=f"{labels[most]}: {shares[0, most]:.1%} of rows before, {shares[1, most]:.1%} now",
    )


def _categories(cells: pd.Series, earlier: int) -> tuple[np.ndarray, list[str]]:
    """The commonest on each side, so that a new category is named."""
    sides = (side.value_counts() for side in (cells.iloc[:earlier], cells.iloc[earlier:]))
    named = list(dict.fromkeys(label for counts in sides for label in counts.index[counts > 0][:_CATEGORIES]))
    return pd.Index(named).get_indexer(cells) % (len(named) + 1), [*map(repr, named), "other categories"]


def _bands(cells: pd.Series, kind: Kind, earlier: int) -> tuple[np.ndarray, list[str]]:
    """Tenths of the earlier rows. A value that fills more than one has a band of its own."""
    present = cells.iloc[:earlier].dropna().to_numpy()
    if not len(present):
        return np.zeros(len(cells), int), ["not blank"]
    cuts, repeats = np.unique(np.quantile(present, np.arange(1, _BANDS) / _BANDS, method="lower"), return_counts=True)
    ends = [str(each) for each in spelt(cuts, kind)] if kind == "date" else [significant(cut, 4) for cut in cuts]
    bins = 2 * np.searchsorted(cuts, cells)
    own_band = np.isin(cells, cuts[repeats > 1])
    labels = [f"up to {ends[0]}", *(f"over {low}, up to {high}" for low, high in itertools.pairwise(ends))]
    return bins + own_band, [
        *itertools.chain(*zip(labels, (f"exactly {end}" for end in ends), strict=True)),
        f"over {ends[-1]}",
    ]
