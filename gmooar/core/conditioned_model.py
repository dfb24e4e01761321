"""Scores the solutions of a trained network, of which there is one for each preference."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from gmooar.core.capabilities import get_scoring_device
from gmooar.core.conditioner import Conditioner
from gmooar.core.problem import BaseProblem, Scores
from gmooar.core.weights import copy_modules
from gmooar.pareto.dominance import find_dominated
from gmooar.pareto.hypervolume import compute_hypervolume, is_estimated
from gmooar.pareto.uniformity import compute_spread
from gmooar.runtime.caching import shared_property
from gmooar.runtime.devices import CPU
from gmooar.runtime.processes import SINGLE_PROCESS, Processes
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.results import Front, Matrix, Point, Split


class ConditionedModel:
    """A trained network with the problem that scores it.

    Args:
        problem: The configured problem.
        network: The trained network. It is moved in place to `device` and the recipe's precision, and put in eval mode.
        recipe: The configuration that the model stores.
        device: Where the network runs.
        processes: The processes that share the scoring. All must then ask for the same points.

    Attributes:
        precision: The dtype that the recipe sets for scoring, or None to keep the network's own.
    """

    def __init__(
        self,
        problem: BaseProblem,
        network: Conditioner,
        recipe: ModelRecipe,
        device: torch.device | str = "cpu",
        processes: Processes = SINGLE_PROCESS,
    ) -> None:
        self.problem, self.recipe, self._processes = problem, recipe, processes
        self.precision = getattr(torch, recipe.precision) if recipe.precision else None
        self.network = network.to(device=device, dtype=self.precision).eval()
        self._device = torch.device(device)

    @shared_property
    def _scoring_copy(self) -> "ConditionedModel | None":
        """A copy on the problem's scoring device, or None if no copy is needed.

        A caller's losses may work only on a GPU, while predictions are made on the CPU.
        """
        if self._device != CPU:
            return None
        device = get_scoring_device(self.problem)
        return (
            None if device == CPU else ConditionedModel(self.problem, copy_modules(self.network), self.recipe, device)
        )

    def vectors(self, preferences: Sequence[Sequence[float]]) -> Tensor:
        """Convert `preferences` to a tensor of shape (preferences, objectives), on the network's device and dtype."""
        return torch.tensor(preferences, dtype=self.precision or torch.get_default_dtype(), device=self._device)

    def points(
        self,
        preferences: Sequence[Sequence[float]],
        split: Split,
        others: Sequence[Point] | None = None,
        rows: int | None = None,
    ) -> list[Point]:
        """Score the solution of each preference.

        Args:
            preferences: The preferences, each summing to 1.
            split: The split to score on.
            others: The points against which dominance is judged. The default is the new points themselves.
            rows: The size of a fixed sample of the split, or None for all of it.

        Returns:
            One point for each preference, in the same order.
        """
        model = self._scoring_copy or self
        compute_metrics = partial(self.problem.compute_metrics, model.network, split=split, rows=rows)
        scores = score_across_processes(self._processes, model.vectors(preferences), compute_metrics)
        return mark_dominated(self.make_points(preferences, scores), others)

    @staticmethod
    def make_points(preferences: Sequence[Sequence[float]], scores: Scores) -> list[Point]:
        """Pair each of `preferences` with its row of `scores`. No point is marked as dominated."""
        return [
            Point(
                preference=list(preference),
                objectives=[_round_score(value) for value in scores.objectives[index]],
                metrics={key: _round_score(values[index]) for key, values in scores.metrics.items()},
                intervals={
                    key: (_round_score(ends[index, 0]), _round_score(ends[index, 1]))
                    for key, ends in scores.intervals.items()
                    if ends[index].isfinite().all()
                },
                interval_bases=dict(scores.interval_bases),
                dominated=False,
                constant=bool(scores.constant[index]),
            )
            for index, preference in enumerate(preferences)
        ]

    def front(self, preferences: Matrix, split: Split, reference_point: list[float]) -> Front:
        """Score some solutions as a front, with their hypervolume and spread.

        Args:
            preferences: One preference for each solution.
            split: The split to score on.
            reference_point: The corner from which hypervolume is measured.
        """
        return self.make_front(self.points(preferences, split), split, reference_point)

    def make_front(self, points: list[Point], split: Split, reference_point: list[float]) -> Front:
        """Measure some `points` of one `split` as a front, with its hypervolume from `reference_point`."""
        objectives = stack_objectives(points)
        return Front(
            split=split,
            objective_names=self.problem.description.objective_names,
            reference_point=reference_point,
            hypervolume=compute_hypervolume(objectives, torch.tensor(reference_point, dtype=torch.float64)),
            hypervolume_estimated=is_estimated(*objectives.shape),
            spread=float(compute_spread(objectives)),
            points=points,
        )


def score_across_processes(processes: Processes, vectors: Tensor, score: Callable[[Tensor], Scores]) -> Scores:
    """Let each process score a share of the vectors, and return identical scores for all vectors in every process.

    Args:
        processes: The run's processes, which must all call this together.
        vectors: One preference for each solution, shape (solutions, objectives).
        score: Scores some of the vectors.
    """
    if processes.count == 1:
        return score(vectors)
    own = score(vectors[processes.get_shard(len(vectors))])
    own_ends = [end for interval in own.intervals.values() for end in interval.unbind(1)]
    own_columns = [*own.objectives.unbind(1), *own.metrics.values(), own.constant, *own_ends]
    shares = processes.all_gather([column.tolist() for column in own_columns])
    # The vectors were assigned round-robin: vector i is number i // count of the process with rank i % count.
    places = [divmod(index, processes.count) for index in range(len(vectors))]
    columns = [
        own_column.new_tensor([shares[rank][column][turn] for turn, rank in places])
        for column, own_column in enumerate(own_columns)
    ]
    remaining = iter(columns)
    return Scores(
        objectives=torch.stack([next(remaining) for _ in range(own.objectives.shape[1])], dim=1),
        metrics={key: next(remaining) for key in own.metrics},
        constant=next(remaining),
        intervals={key: torch.stack([next(remaining), next(remaining)], dim=1) for key in own.intervals},
        interval_bases=own.interval_bases,
    )


def _round_score(value: Tensor) -> float:
    """Round to ten significant digits, since the later ones depend on the order of summation."""
    if value.isnan():
        return math.nan  # always the same object, so that equal points compare equal
    return float(f"{value:.10g}")


def stack_objectives(points: Sequence[Point]) -> Tensor:
    """Return the objectives of `points` as a float64 tensor of shape (points, objectives)."""
    return torch.tensor([point.objectives for point in points], dtype=torch.float64)


def mark_dominated(points: Sequence[Point], others: Sequence[Point] | None = None) -> list[Point]:
    """Return copies of `points`, each marked as dominated or not by `others`, or else by one another."""
    flags = find_dominated(stack_objectives(points), stack_objectives(others or points)).tolist()
    return [point.model_copy(update={"dominated": flag}) for point, flag in zip(points, flags, strict=True)]
