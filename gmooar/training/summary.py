"""Scores a newly trained network over the whole simplex, and writes the notes on its front."""

import bisect
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from gmooar.core.capabilities import ReservesValidationRows
from gmooar.core.conditioned_model import ConditionedModel, mark_dominated, stack_objectives
from gmooar.core.problem import BaseProblem
from gmooar.pareto.simplex import build_even_vectors, to_preferences
from gmooar.schema.results import ALL_CONSTANT, Matrix, Point
from gmooar.schema.run import RunSpec

_COARSE_POINTS = 21
_COARSE_ROWS = 4_096
_FLAT_RANGE = 0.005  # of the reference point
_HALVINGS = 14
_NARROWEST_GAP = 0.06  # of the front's extent
_CURVE_POINTS = 81
_SURFACE_POINTS = 231  # a Das-Dennis lattice for three objectives


def compute_curve(
    conditioned: ConditionedModel, solutions: Sequence[Point], continuous: bool, count: int | None
) -> list[Point]:
    """Score preferences all over the simplex, on validation.

    Args:
        conditioned: The trained network.
        solutions: The learned vectors' points, which the curve includes.
        continuous: Whether other preferences have solutions of their own. If not, the curve is only `solutions`.
        count: The number of evenly spread preferences to add, or None for the default. For two objectives, the default
            spaces them evenly along the front.

    Returns:
        The points, with dominance marked, from the most weight on the first objective to the most on the last.
    """
    objectives = conditioned.problem.objectives
    if count is None and continuous and objectives == 2:
        preferences = _space_preferences_evenly(conditioned)
    elif count == 0 or not continuous:
        preferences = []
    else:
        preferences = to_preferences(build_even_vectors(count or _SURFACE_POINTS, objectives))
    others = conditioned.points(preferences, "validation") if preferences else []
    points = {tuple(point.preference): point for point in (*others, *solutions)}
    ordered = mark_dominated([points[preference] for preference in sorted(points, reverse=True)])
    if objectives == 2 and continuous and not conditioned.problem.description.has_data:
        return _number_pieces(conditioned, ordered)
    return ordered


def _number_pieces(conditioned: ConditionedModel, points: list[Point]) -> list[Point]:
    """Set each point's `piece`. A new piece starts where bisection cannot close the gap between two neighbours."""
    best = sorted((point for point in points if not point.dominated), key=lambda point: point.objectives)
    widths = np.ptp([point.objectives for point in best], axis=0).clip(min=1e-30)

    def measure_distance(one: Point, other: Point) -> float:
        return float(np.linalg.norm(np.subtract(one.objectives, other.objectives) / widths))

    def has_gap(left: Point, right: Point) -> bool:
        for _ in range(_HALVINGS):
            if measure_distance(left, right) < _NARROWEST_GAP:
                return False
            halfway = np.mean([left.preference, right.preference], axis=0).tolist()
            (middle,) = conditioned.points([halfway], "validation", best)
            if measure_distance(left, middle) > measure_distance(middle, right):
                right = middle
            else:
                left = middle
        return True

    starts = [right.objectives for left, right in itertools.pairwise(best) if has_gap(left, right)]
    return [point.model_copy(update={"piece": bisect.bisect_right(starts, point.objectives)}) for point in points]


def _space_preferences_evenly(conditioned: ConditionedModel) -> Matrix:
    """Choose preferences that are equally far apart along the front, as measured by a first coarse pass."""
    weights = np.linspace(0, 1, _COARSE_POINTS)
    preferences = [[1 - weight, weight] for weight in weights]
    problem = conditioned.problem
    if isinstance(problem, ReservesValidationRows) and problem.early_stopping_rows is not None:
        # The rows that are reserved for confidence bounds must have no say in which preferences are tried.
        scores = problem.evaluate_on_training_rows(conditioned.network, conditioned.vectors(preferences), _COARSE_ROWS)
        coarse = scores.objectives.cpu().numpy()
    else:
        coarse = stack_objectives(conditioned.points(preferences, "validation")).numpy()
    scaled = coarse / np.ptp(coarse, axis=0).clip(min=1e-30)
    # The small constant keeps a stretch in which nothing changes from being skipped altogether.
    lengths = np.linalg.norm(np.diff(scaled, axis=0), axis=1) + 0.01
    arc_lengths = np.concatenate([[0], lengths.cumsum()])
    even = np.interp(np.linspace(0, arc_lengths[-1], _CURVE_POINTS), arc_lengths, weights).round(4)
    return [[round(1 - weight, 4), weight] for weight in even.tolist()]


def collect_notes(
    spec: RunSpec, problem: BaseProblem, points: Sequence[Point], explain_flatness: Callable[[], str]
) -> list[str]:
    """Return the notes on a front that is constant, no better than a constant, flat or not continuous.

    Args:
        spec: The run's spec, with its reference point.
        problem: The finalized problem.
        points: The curve.
        explain_flatness: Returns the note on a front that is nearly a point, and is called only for such a front.
    """
    assert spec.reference_point is not None
    best = [point for point in points if not point.dominated]
    found = []
    is_flat = np.ptp([point.objectives for point in best], axis=0) < _FLAT_RANGE * np.abs(spec.reference_point)
    unlearned = problem.describe_unlearned_tasks(points)
    if all(point.constant for point in best):
        found.append(ALL_CONSTANT)
    elif unlearned:
        found += unlearned
    elif problem.rows and is_flat.all():
        found.append(explain_flatness())
    elif problem.objectives > 3 and is_flat.any():  # with fewer, the plot shows it
        names = ", ".join(itertools.compress(problem.description.objective_names, is_flat))
        found.append(
            f"No preference makes much difference to {names}. Either there is no conflict with the other objectives, "
            "or training did not reach that part of the front."
        )
    if not spec.method.continuous:
        found.append(
            f"{spec.method.title} trains {spec.solutions} separate networks and nothing between them, so a "
            "preference is answered by the solution of the nearest vector."
        )
    return found
