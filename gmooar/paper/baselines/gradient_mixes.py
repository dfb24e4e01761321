"""How to mix m gradients into one step. Each network has a Gram matrix C of its gradients: shape (networks, m, m)."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

_BALANCED = 1e-4
_FLOOR = 1e-8
_SLACK = 1e-9


def _unit_scale(gram: np.ndarray) -> np.ndarray:
    """Neither mix depends on C's scale, but solvers' tolerances do."""
    finite = np.nan_to_num(gram, posinf=0, neginf=0)
    return finite / np.abs(finite).max(axis=(1, 2), keepdims=True).clip(min=1e-300)


def mgda(gram: np.ndarray) -> np.ndarray:
    """The w on the simplex that minimises `w C w`: MGDA's direction, which worsens no objective."""
    values, bases = np.linalg.eigh(_unit_scale(gram))
    roots = np.sqrt(values.clip(min=0))[..., None] * bases.mT
    ones, target = np.ones((1, gram.shape[1])), np.eye(gram.shape[1] + 1)[-1]
    mixes = np.array([nnls(np.vstack([root, ones]), target)[0] for root in roots])
    return mixes / mixes.sum(axis=1, keepdims=True)


def imbalance(vectors: np.ndarray, losses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With `p = r f / sum(r f)`: `mu = sum p log(m p)`, which is 0 on the ray, and `a = r (log(m p) - mu)`."""
    weighted = vectors * losses
    shares = weighted / weighted.sum(axis=1, keepdims=True)
    logs = np.log(vectors.shape[1] * shares)
    mu = (shares * logs).sum(axis=1)
    return mu, vectors * (logs - mu[:, None])


def epo_mix(vectors: np.ndarray, losses: np.ndarray, gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """EPO's w on the simplex, and whether each network's programme had an answer. Where none, w is the vector.

    Off the ray it maximises `w . C a`, and so lowers mu, without raising the largest weighted loss. On the ray it
    maximises descent, `sum(C w)`, without raising any loss.
    """
    floored, losses = vectors.clip(min=_FLOOR), np.nan_to_num(losses, posinf=0).clip(min=_FLOOR)
    gram, (mu, adjustment), weighted = _unit_scale(gram), imbalance(floored, losses), floored * losses
    gains = (gram @ adjustment[..., None])[..., 0]
    off_ray, largest_gain = (mu > _BALANCED)[:, None], gains.max(axis=1, keepdims=True)
    unbounded = -2 - np.abs(gains).max(axis=1, keepdims=True)  # below all that a row can come to
    balancing = np.where(weighted == weighted.max(axis=1, keepdims=True), 0, np.where(gains > 0, unbounded, gains))
    least = np.hstack(
        [np.where(off_ray & (largest_gain > 0), balancing, 0), np.where(off_ray, unbounded, largest_gain.clip(max=0))]
    )
    solve = _on_a_line if vectors.shape[1] == 2 else _by_highs
    mixes = solve(np.where(off_ray, gains, gram.sum(axis=1)), np.hstack([gram, gains[:, None]]), least - _SLACK)
    solved = ~np.isnan(mixes[:, 0])
    return np.where(solved[:, None], mixes, vectors), solved


def _on_a_line(aim: np.ndarray, rows: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Maximises `aim . w` over `w = (t, 1 - t)` with `rows w >= least`. NaN where nothing is allowed."""
    slopes, needed = rows[..., 0] - rows[..., 1], least - rows[..., 1]
    bounds = needed / np.where(slopes == 0, 1, slopes)
    low, high = np.where(slopes > 0, bounds, 0).max(axis=1).clip(min=0), np.where(slopes < 0, bounds, 1).min(axis=1)
    high = high.clip(max=1)
    allowed = (low <= high) & ~((slopes == 0) & (needed > 0)).any(axis=1)
    first = np.where(allowed, np.where(aim[:, 0] > aim[:, 1], high, low), np.nan)
    return np.stack([first, 1 - first], axis=1)


def _by_highs(aim: np.ndarray, rows: np.ndarray, least: np.ndarray) -> np.ndarray:
    """The same on any simplex. All networks go into one programme, which is halved only if it has no answer."""
    scaled = aim / np.abs(aim).max(axis=1, keepdims=True).clip(min=1e-300)
    sums = sparse.kron(sparse.eye(len(aim)), np.ones((1, aim.shape[1])))
    result = linprog(-scaled.ravel(), -sparse.block_diag(list(rows)), -least.ravel(), sums, np.ones(len(aim)))
    if result.success:
        return result.x.reshape(aim.shape)
    if len(aim) == 1:
        return np.full_like(aim, np.nan)
    halves = slice(len(aim) // 2), slice(len(aim) // 2, None)
    return np.vstack([_by_highs(aim[half], rows[half], least[half]) for half in halves])
