"""Scores a freshly trained family: the whole learned curve, and what a reader should be told."""

import bisect
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from gmooar.core.capabilities import ReservesValidationRows
from gmooar.core.conditioned_model import ConditionedModel, marked, objectives_of
from gmooar.core.problem import BaseProblem
from gmooar.pareto.simplex import even_vectors, on_simplex
from gmooar.schema.results import ALL_CONSTANT, Matrix, Point
from gmooar.schema.run import RunSpec

_COARSE_POINTS = 21
_COARSE_ROWS = 4_096
_BARELY = 0.005  # of the reference point
_HALVINGS = 14
_NARROWEST_GAP = 0.06  # of the front's extent
_CURVE_POINTS = 81
_SURFACE_POINTS = 231  # a Das-Dennis lattice for three objectives


def curve(family: ConditionedModel, solutions: Sequence[Point], continuous: bool, count: int | None) -> list[Point]:
    """Points all over the simplex, `solutions` among them, from the first objective's best end to the last's."""
    objectives = family.problem.objectives
    if count is None and continuous and objectives == 2:
        preferences = _along_curve(family)
    elif count == 0 or not continuous:
        preferences = []
    else:
        preferences = on_simplex(even_vectors(count or _SURFACE_POINTS, objectives))
    others = family.points(preferences, "validation") if preferences else []
    points = {tuple(point.preference): point for point in (*others, *solutions)}
    ordered = marked([points[preference] for preference in sorted(points, reverse=True)])
    return _in_pieces(family, ordered) if objectives == 2 and continuous and not family.problem.rows else ordered


def _in_pieces(family: ConditionedModel, points: list[Point]) -> list[Point]:
    """Numbers the pieces. Two neighbours lie across a gap if halving the preferences between them never closes it."""
    best = sorted((point for point in points if not point.dominated), key=lambda point: point.objectives)
    widths = np.ptp([point.objectives for point in best], axis=0).clip(min=1e-30)

    def apart(one: Point, other: Point) -> float:
        return float(np.linalg.norm(np.subtract(one.objectives, other.objectives) / widths))

    def across_gap(left: Point, right: Point) -> bool:
        for _ in range(_HALVINGS):
            if apart(left, right) < _NARROWEST_GAP:
                return False
            (middle,) = family.points(
                [np.mean([left.preference, right.preference], axis=0).tolist()], "validation", best
            )
            left, right = (left, middle) if apart(left, middle) > apart(middle, right) else (middle, right)
        return True

    starts = [right.objectives for left, right in itertools.pairwise(best) if across_gap(left, right)]
    return [point.model_copy(update={"piece": bisect.bisect_right(starts, point.objectives)}) for point in points]


def _along_curve(family: ConditionedModel) -> Matrix:
    """Preferences that are equally far apart along the front, as measured by a first coarse pass."""
    weights = np.linspace(0, 1, _COARSE_POINTS)
    preferences = [[1 - weight, weight] for weight in weights]
    problem = family.problem
    if isinstance(problem, ReservesValidationRows) and problem.early_stopping_rows is not None:
        # The rows that are reserved for confidence bounds must have no say in which preferences are tried.
        scores = problem.evaluate_on_training_rows(family.network, family.vectors(preferences), _COARSE_ROWS)
        coarse = scores.objectives.cpu().numpy()
    else:
        coarse = objectives_of(family.points(preferences, "validation")).numpy()
    scaled = coarse / np.ptp(coarse, axis=0).clip(min=1e-30)
    # The small constant keeps a stretch in which nothing changes from being skipped altogether.
    travelled = np.concatenate([[0], (np.linalg.norm(np.diff(scaled, axis=0), axis=1) + 0.01).cumsum()])
    even = np.interp(np.linspace(0, travelled[-1], _CURVE_POINTS), travelled, weights).round(4)
    return [[round(1 - weight, 4), weight] for weight in even.tolist()]


def notes(spec: RunSpec, problem: BaseProblem, points: Sequence[Point], flat: Callable[[], str]) -> list[str]:
    """`flat` says why a front is nearly a point."""
    assert spec.reference_point is not None
    best, said = [point for point in points if not point.dominated], []
    still = np.ptp([point.objectives for point in best], axis=0) < _BARELY * np.abs(spec.reference_point)
    if all(point.constant for point in best):
        said.append(ALL_CONSTANT)
    elif problem.rows and still.all():
        said.append(flat())
    elif problem.objectives > 3 and still.any():  # with fewer, the plot shows it
        names = ", ".join(itertools.compress(problem.description.objective_names, still))
        said.append(
            f"No preference makes much difference to {names}. Either there is no conflict with the other objectives, "
            "or training did not reach that part of the front."
        )
    if not spec.method.continuous:
        said.append(
            f"{spec.method.title} trains {spec.solutions} separate networks and nothing between them, so a "
            "preference is answered by the solution of the nearest vector."
        )
    return said
