"""The costs, the same for every row, at which each outcome is given to a fixed share of the rows."""

import numpy as np

from gmooar.tabular.postprocessing.responses import Argmax
from gmooar.tabular.postprocessing.solver import FIXED, Rates, solve_multipliers

_STEPS = 16


def find_share_costs(
    margins: np.ndarray, shares: list[float], weights: np.ndarray | None, slack: float = 0
) -> np.ndarray:
    """Find what to subtract from each option's margins so that it gets its share of the rows.

    Args:
        margins: Shape (solutions, options, rows). A single option is chosen where its margin is positive, and of
            several the one with the largest.
        shares: Each option's share.
        weights: The rows' sample weights, if they have any.
        slack: How far a single option's share may stray either way. Its cost is the one nearest to 0 that does.

    Returns:
        Shape (solutions, options). Tied rows stay together, so the shares are the nearest that the ties allow.
    """
    solutions, options, rows = margins.shape
    if slack:
        chosen = np.average(margins[:, 0] > 0, axis=1, weights=weights)
        allowed = chosen.clip(shares[0] - slack, shares[0] + slack)
        triples = zip(margins[:, 0], chosen, allowed, strict=True)
        return np.array([[0.0 if share == now else _find_cut(own, share, weights)] for own, now, share in triples])
    if options == 1:
        return np.array([[_find_cut(own, shares[0], weights)] for own in margins[:, 0]])
    weights = (np.full(rows, 1 / rows) if weights is None else weights / weights.sum()).astype(margins.dtype)
    members = np.tile(weights[:, None], (options, 1, 1))
    rates = Rates(members, np.ones_like(members), np.array([FIXED]), weights)
    targets = np.tile(np.array(shares)[:, None], (solutions, 1, 1))
    # The start gives each class its share of the rows' highest margins, so that no class begins without a row.
    start = np.stack([np.quantile(margins[:, each], 1 - shares[each], axis=1) for each in range(options)], axis=1)
    centred = margins - start[..., None].astype(margins.dtype)
    costs = start + solve_multipliers(Argmax(), centred, rates, targets, np.zeros_like(targets), _STEPS)[..., 0]
    return costs - costs.mean(axis=1, keepdims=True)


def find_quantile_cuts(margins: np.ndarray, shares: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Find the margins that have about each of some `shares` of the rows above them.

    Args:
        margins: A single option's, shape (solutions, rows).
        shares: Shape (shares,).
        weights: The rows' sample weights, if they have any.

    Returns:
        Shape (solutions, shares).
    """
    rows = margins.shape[1]
    if weights is None:
        return np.sort(margins, axis=1)[:, ((1 - shares) * rows).astype(int).clip(0, rows - 1)]
    cuts = []
    for own, order in zip(margins, margins.argsort(axis=1), strict=True):
        places = weights[order].cumsum().searchsorted((1 - shares) * weights.sum())
        cuts.append(own[order[places.clip(max=rows - 1)]])
    return np.stack(cuts)


def _find_cut(margins: np.ndarray, share: float, weights: np.ndarray | None) -> float:
    """Return the value, halfway between two margins, that has the nearest to a `share` of the rows above it."""
    if weights is None:
        ranked, below = np.sort(margins), np.arange(1, len(margins) + 1) / len(margins)
    else:
        order = margins.argsort()
        ranked, below = margins[order], weights[order].cumsum() / weights.sum()
    value = ranked[min(int(below.searchsorted(1 - share)), len(ranked) - 1)]
    starts = [int(ranked.searchsorted(value, "left")), int(ranked.searchsorted(value, "right"))]
    starts = [start for start in starts if 0 < start < len(ranked)]
    if not starts:  # all rows are tied
        return float(value) + (1e-6 if share < 0.5 else -1e-6)
    start = min(starts, key=lambda each: abs(below[each - 1] - (1 - share)))
    return (float(ranked[start - 1]) + float(ranked[start])) / 2
