"""MGDA and EPO: the coefficients w that combine m objectives' gradients into one step.

Both work on a batch of networks, through the Gram matrix C of each network's gradients.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

_ON_RAY_TOLERANCE = 1e-4
_FLOOR = 1e-8
_SLACK = 1e-9


def _normalize_gram(gram: np.ndarray) -> np.ndarray:
    """Scale each Gram matrix to a largest magnitude of 1. The result does not depend on that, but tolerances do."""
    finite = np.nan_to_num(gram, posinf=0, neginf=0)
    return finite / np.abs(finite).max(axis=(1, 2), keepdims=True).clip(min=1e-300)


def mgda(gram: np.ndarray) -> np.ndarray:
    """Find the w on the simplex that minimises `w C w`. This is MGDA's direction, which worsens no objective.

    Args:
        gram: The Gram matrices C, shape (networks, objectives, objectives).

    Returns:
        The coefficients w, shape (networks, objectives).
    """
    values, bases = np.linalg.eigh(_normalize_gram(gram))
    roots = np.sqrt(values.clip(min=0))[..., None] * bases.mT
    # Non-negative least squares on `|root w|^2 + (sum(w) - 1)^2` gives a multiple of the minimiser on the simplex.
    ones = np.ones((1, gram.shape[1]))
    target = np.eye(gram.shape[1] + 1)[-1]
    mixes = np.array([nnls(np.vstack([root, ones]), target)[0] for root in roots])
    return mixes / mixes.sum(axis=1, keepdims=True)


def compute_imbalance(vectors: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute EPO's non-uniformity and adjustments, from the shares `p = r f / sum(r f)`.

    Args:
        vectors: The positive vectors r, shape (networks, objectives).
        losses: The positive losses f, of the same shape.

    Returns:
        The non-uniformity `mu = sum p log(m p)`, shape (networks,), which is 0 on the ray. And the adjustments
        `a = r (log(m p) - mu)`, shape (networks, objectives).
    """
    weighted = vectors * losses
    shares = weighted / weighted.sum(axis=1, keepdims=True)
    logs = np.log(vectors.shape[1] * shares)
    mu = (shares * logs).sum(axis=1)
    return mu, vectors * (logs - mu[:, None])


def solve_epo(vectors: np.ndarray, losses: np.ndarray, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve EPO's linear programme for each network.

    Off the ray it maximises `w . C a`, and so lowers the non-uniformity, without raising the largest weighted loss. On
    the ray it maximises descent, `sum(C w)`, without raising any loss.

    Args:
        vectors: Each network's vector, shape (networks, objectives).
        losses: Its losses, of the same shape.
        gram: The Gram matrices C, shape (networks, objectives, objectives).

    Returns:
        The coefficients w on the simplex, shape (networks, objectives), and whether each programme had a solution.
        Where it had none, w is the network's vector.
    """
    floored = vectors.clip(min=_FLOOR)
    losses = np.nan_to_num(losses, posinf=0).clip(min=_FLOOR)
    gram = _normalize_gram(gram)
    mu, adjustment = compute_imbalance(floored, losses)
    off_ray = (mu > _ON_RAY_TOLERANCE)[:, None]
    gains = (gram @ adjustment[..., None])[..., 0]
    largest_gain = gains.max(axis=1, keepdims=True)

    # The constraints are lower bounds: one on each objective's descent `(C w)_j`, and one on `w . C a`.
    unbounded = -2 - np.abs(gains).max(axis=1, keepdims=True)  # below any value that a constraint can take
    weighted = floored * losses
    is_largest = weighted == weighted.max(axis=1, keepdims=True)
    balancing_bounds = np.where(is_largest, 0, np.where(gains > 0, unbounded, gains))
    descent_bounds = np.where(off_ray & (largest_gain > 0), balancing_bounds, 0)
    gain_bound = np.where(off_ray, unbounded, largest_gain.clip(max=0))
    rows = np.hstack([gram, gains[:, None]])
    least = np.hstack([descent_bounds, gain_bound])

    aim = np.where(off_ray, gains, gram.sum(axis=1))
    solve = _solve_for_two if vectors.shape[1] == 2 else _solve_by_highs
    mixes = solve(aim, rows, least - _SLACK)
    solved = ~np.isnan(mixes[:, 0])
    return np.where(solved[:, None], mixes, vectors), solved


def _solve_for_two(aim: np.ndarray, rows: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Maximise `aim . w` over `w = (t, 1 - t)` with `rows w >= least`, in closed form. An infeasible one gives NaN."""
    # Each constraint is `slope * t >= needed`.
    slopes = rows[..., 0] - rows[..., 1]
    needed = least - rows[..., 1]
    bounds = needed / np.where(slopes == 0, 1, slopes)
    low = np.where(slopes > 0, bounds, 0).max(axis=1).clip(min=0)
    high = np.where(slopes < 0, bounds, 1).min(axis=1).clip(max=1)
    feasible = (low <= high) & ~((slopes == 0) & (needed > 0)).any(axis=1)
    best = np.where(aim[:, 0] > aim[:, 1], high, low)
    first = np.where(feasible, best, np.nan)
    return np.stack([first, 1 - first], axis=1)


def _solve_by_highs(aim: np.ndarray, rows: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Maximise `aim . w` over the simplex with `rows w >= least`, by HiGHS. An infeasible network gets NaN.

    All networks go into one programme, which is split in half only if it has no solution.
    """
    scaled = aim / np.abs(aim).max(axis=1, keepdims=True).clip(min=1e-300)
    sums = sparse.kron(sparse.eye(len(aim)), np.ones((1, aim.shape[1])))
    result = linprog(-scaled.ravel(), -sparse.block_diag(list(rows)), -least.ravel(), sums, np.ones(len(aim)))
    if result.success:
        return result.x.reshape(aim.shape)
    if len(aim) == 1:
        return np.full_like(aim, np.nan)
    halves = slice(len(aim) // 2), slice(len(aim) // 2, None)
    return np.vstack([_solve_by_highs(aim[half], rows[half], least[half]) for half in halves])
