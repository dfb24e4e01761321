"""The solver for the Lagrange multipliers that keep rates within bounds, at the least cost.

A *rate* is a weighted mean of one option's responses over some rows, such as one group's selection rate. Each rate has
a multiplier, and a row's cost is its expected part in each rate times that rate's multiplier. Rates are counted in the
rows' true groups, so the estimate of a row's group need not be calibrated.
"""

from typing import NamedTuple

import numpy as np

from gmooar.tabular.postprocessing.responses import Response

FIXED = -1
"""The block of a rate that must equal its target, and is compared with no other."""

_CURVATURE_ROWS = 2_048
_NUMBERS_AT_ONCE = 4_000_000
_RIDGE = 0.002  # as a share of what the curvature would be if every row's group were known
_ZERO_SUM_WEIGHT = 1e3
_ADMM_STEPS = 20
_TRUSTED_STEP = 0.7  # in standard deviations of the margins
_STEP_GROWTH, _STEP_DECAY = 1.3, 0.5
_MOST_COST = 10  # in standard deviations of the benefit. Beyond it, decisions follow the groups alone


class Rates(NamedTuple):
    """The rates to be bounded. Each option has as many.

    Attributes:
        members: Each row's weight in each rate, which sums to 1 over the rows, shape (options, rows, rates).
        expected: What the model expects of that, over the row's own weight, in the same shape.
        blocks: For each rate, a number that it shares with the rates that it is compared with, or `FIXED`.
        weights: The rows' weights, which sum to 1.
    """

    members: np.ndarray
    expected: np.ndarray
    blocks: np.ndarray
    weights: np.ndarray

    def measure(self, responses: np.ndarray) -> np.ndarray:
        """Turn `responses` of shape (solutions, options, rows) into rates of shape (solutions, options, rates)."""
        return (responses.swapaxes(0, 1) @ self.members).swapaxes(0, 1).astype(float)

    def compute_costs(self, multipliers: np.ndarray) -> np.ndarray:
        """Turn `multipliers` of shape (solutions, options, rates) into costs of shape (solutions, options, rows)."""
        by_option = multipliers.swapaxes(0, 1).astype(self.expected.dtype)
        return (by_option @ self.expected.swapaxes(1, 2)).swapaxes(0, 1)


def solve_multipliers(
    response: Response, benefits: np.ndarray, rates: Rates, targets: np.ndarray, radii: np.ndarray, steps: int
) -> np.ndarray:
    """Find each solution's multipliers by damped Newton steps.

    In each block and option, every rate less its target must lie within its radius of one common centre. A `FIXED`
    rate's centre is 0. Where that cannot be reached, the multipliers come as near as a bounded cost allows.

    Args:
        response: The kind of decision.
        benefits: The margins without any cost, shape (solutions or 1, options, rows).
        rates: The rates to bound.
        targets: Shape (solutions, options, rates).
        radii: In the same shape.
        steps: The number of Newton steps.

    Returns:
        The multipliers, in that shape too.
    """
    options, rows, count = rates.members.shape
    size = options * count
    at_once = max(_NUMBERS_AT_ONCE // max(options * rows, size * min(rows, _CURVATURE_ROWS), size**2), 1)
    parts = []
    for start in range(0, len(targets), at_once):
        some = slice(start, start + at_once)
        own_benefits = benefits if len(benefits) == 1 else benefits[some]
        parts.append(_solve_together(response, own_benefits, rates, targets[some], radii[some], steps))
    return np.concatenate(parts)


def _solve_together(
    response: Response, benefits: np.ndarray, rates: Rates, targets: np.ndarray, radii: np.ndarray, steps: int
) -> np.ndarray:
    shape, solutions = targets.shape, len(targets)
    same_block = (rates.blocks[:, None] == rates.blocks) & (rates.blocks != FIXED)
    same_block = np.kron(np.eye(shape[1]), same_block)
    sample = rates.expected[:, :_CURVATURE_ROWS].astype(float)
    second_moments, means = sample.swapaxes(1, 2) @ sample / sample.shape[1], sample.mean(axis=1)
    covariance = second_moments - means[:, :, None] * means[:, None]
    most_cost = _MOST_COST * benefits.std(axis=2).max(axis=1)
    multipliers, last_step = np.zeros((2, solutions, targets[0].size))
    lengths = np.ones(solutions)
    for _ in range(steps):
        margins = benefits - rates.compute_costs(multipliers.reshape(shape))
        excess = (rates.measure(response.respond(margins)) - targets).reshape(solutions, -1)
        curvature = _estimate_curvature(response, margins, rates)
        step = _minimize_quadratic(curvature, excess, multipliers, radii.reshape(solutions, -1), same_block)
        step -= multipliers
        # Counted rates move in jumps, and not quite as expected, so a step that turns back shortens the later ones.
        turns_back = (step * _multiply(curvature, last_step)).sum(axis=1) < 0
        lengths = np.where(turns_back, _STEP_DECAY * lengths, np.minimum(_STEP_GROWTH * lengths, 1))
        trusted = _TRUSTED_STEP * margins[..., :_CURVATURE_ROWS].std(axis=2).mean(axis=1)
        shortening = np.minimum(trusted / _measure_cost(step.reshape(shape), second_moments), 1)
        multipliers, last_step = multipliers + (lengths * shortening)[:, None] * step, step
        multipliers *= np.minimum(most_cost / _measure_cost(multipliers.reshape(shape), covariance), 1)[:, None]
    return multipliers.reshape(shape)


def _multiply(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def _measure_cost(multipliers: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Return the root mean square of each solution's largest cost, given the `moments` of the rows' expected parts."""
    return np.sqrt((multipliers * _multiply(moments, multipliers)).sum(axis=2).max(axis=1).clip(min=1e-30))


def _estimate_curvature(response: Response, margins: np.ndarray, rates: Rates) -> np.ndarray:
    """Estimate how fast each rate falls as each multiplier rises: a positive definite matrix for each solution."""
    weights = rates.weights[:_CURVATURE_ROWS]
    sensitivity = response.compute_sensitivity(margins[..., :_CURVATURE_ROWS]) * np.sqrt(weights / weights.sum())
    expected = np.ascontiguousarray(rates.expected[:, :_CURVATURE_ROWS].swapaxes(1, 2))
    factors = (sensitivity.astype(expected.dtype)[:, :, None] * expected).reshape(len(margins), -1, len(weights))
    curvature = (factors @ factors.swapaxes(1, 2)).astype(float)
    # An option with no row near its boundary borrows some of the others' density, so that its step stays finite.
    density = (sensitivity**2).sum(axis=2)
    density = density + density.mean(axis=1, keepdims=True) + 1e-6
    inverse_shares = (rates.members.max(axis=1) / rates.weights.max()).clip(min=1)
    diagonal = np.arange(curvature.shape[1])
    curvature[:, diagonal, diagonal] += _RIDGE / 2 * (density[..., None] * inverse_shares).reshape(len(margins), -1)
    return curvature


def _minimize_quadratic(
    curvature: np.ndarray, excess: np.ndarray, start: np.ndarray, radii: np.ndarray, same_block: np.ndarray
) -> np.ndarray:
    """Return the multipliers that would meet the bounds if the rates were linear in them.

    They minimize `(x - start)' curvature (x - start) / 2 - excess' x + radii' |x|`, and sum to 0 in each block, since
    its centre is free. This is a lasso, which ADMM solves.
    """
    scales = np.einsum("sii->si", curvature).max(axis=1)[:, None, None]
    quadratic = curvature + _ZERO_SUM_WEIGHT * scales * same_block
    linear = _multiply(curvature, start) + excess
    penalties = 1 / np.einsum("sii->si", np.linalg.inv(quadratic))
    inverse = np.linalg.inv(quadratic + penalties[..., None] * np.eye(len(same_block)))
    limits = radii / penalties
    sparse, dual = start, limits * np.sign(start)
    for _ in range(_ADMM_STEPS):
        moved = _multiply(inverse, linear + penalties * (sparse - dual)) + dual
        dual = np.minimum(np.maximum(moved, -limits), limits)
        sparse = moved - dual
    return sparse
