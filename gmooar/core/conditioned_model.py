"""A trained network as a family of solutions, one for each preference."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from gmooar.core.capabilities import get_scoring_device
from gmooar.core.conditioner import Conditioner
from gmooar.core.problem import BaseProblem, Scores
from gmooar.core.weights import copied
from gmooar.pareto.dominance import dominated
from gmooar.pareto.hypervolume import hypervolume, is_estimated
from gmooar.pareto.uniformity import spread
from gmooar.runtime.caching import shared_property
from gmooar.runtime.devices import CPU
from gmooar.runtime.processes import ALONE, Processes
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.results import Front, Matrix, Point, Split


class ConditionedModel:
    def __init__(
        self,
        problem: BaseProblem,
        network: Conditioner,
        recipe: ModelRecipe,
        device: torch.device | str = "cpu",
        processes: Processes = ALONE,
    ) -> None:
        """All `processes` must then ask for the same points."""
        self.problem, self.recipe, self._processes = problem, recipe, processes
        self.precision = getattr(torch, recipe.precision) if recipe.precision else None
        self.network = network.to(device=device, dtype=self.precision).eval()
        self._device = torch.device(device)

    @shared_property
    def _at_home(self) -> "ConditionedModel | None":
        """A caller's losses may work only on a GPU, while predictions are made on the CPU."""
        if self._device != CPU:
            return None
        device = get_scoring_device(self.problem)
        return None if device == CPU else ConditionedModel(self.problem, copied(self.network), self.recipe, device)

    def vectors(self, preferences: Sequence[Sequence[float]]) -> Tensor:
        return torch.tensor(preferences, dtype=self.precision or torch.get_default_dtype(), device=self._device)

    def points(
        self,
        preferences: Sequence[Sequence[float]],
        split: Split,
        others: Sequence[Point] | None = None,
        rows: int | None = None,
    ) -> list[Point]:
        """Scores each preference on a split or `rows` of it, as dominated by `others` or else by one another."""
        scored = self._at_home or self
        figures = partial(self.problem.compute_metrics, scored.network, split=split, rows=rows)
        scores = score_across_processes(self._processes, scored.vectors(preferences), figures)
        return marked(self.as_points(preferences, scores), others)

    @staticmethod
    def as_points(preferences: Sequence[Sequence[float]], scores: Scores) -> list[Point]:
        return [
            Point(
                preference=list(preference),
                objectives=[_settled(value) for value in scores.objectives[index]],
                metrics={key: _settled(values[index]) for key, values in scores.metrics.items()},
                dominated=False,
                constant=bool(scores.constant[index]),
            )
            for index, preference in enumerate(preferences)
        ]

    def front(self, preferences: Matrix, split: Split, reference_point: list[float]) -> Front:
        points = self.points(preferences, split)
        objectives = objectives_of(points)
        return Front(
            split=split,
            objective_names=self.problem.description.objective_names,
            reference_point=reference_point,
            hypervolume=hypervolume(objectives, torch.tensor(reference_point, dtype=torch.float64)),
            hypervolume_estimated=is_estimated(*objectives.shape),
            spread=float(spread(objectives)),
            points=points,
        )


def score_across_processes(processes: Processes, vectors: Tensor, score: Callable[[Tensor], Scores]) -> Scores:
    """Let each process score some of the vectors, and give all of them the very same scores.

    Args:
        processes: All must call this together.
        vectors: One preference for each solution, shape (solutions, objectives).
        score: Scores some of the vectors.
    """
    if processes.count == 1:
        return score(vectors)
    own = score(vectors[processes.share(len(vectors))])
    own_columns = [*own.objectives.unbind(1), *own.metrics.values(), own.constant]
    shares = processes.gathered([column.tolist() for column in own_columns])
    # The vectors were dealt out in turn, like cards.
    places = [divmod(index, processes.count) for index in range(len(vectors))]
    columns = [
        own_column.new_tensor([shares[rank][column][turn] for turn, rank in places])
        for column, own_column in enumerate(own_columns)
    ]
    objectives, metrics = columns[: own.objectives.shape[1]], columns[own.objectives.shape[1] : -1]
    return Scores(torch.stack(objectives, dim=1), dict(zip(own.metrics, metrics, strict=True)), columns[-1])


def _settled(value: Tensor) -> float:
    """Drops the last digits, which depend on the order of summation."""
    return math.nan if value.isnan() else float(f"{value:.10g}")  # the one NaN, so that equal points compare equal


def objectives_of(points: Sequence[Point]) -> Tensor:
    return torch.tensor([point.objectives for point in points], dtype=torch.float64)


def marked(points: Sequence[Point], others: Sequence[Point] | None = None) -> list[Point]:
    beaten = dominated(objectives_of(points), objectives_of(others or points)).tolist()
    return [point.model_copy(update={"dominated": flag}) for point, flag in zip(points, beaten, strict=True)]
