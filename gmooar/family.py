"""A trained network as a family of solutions, one for each preference."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gmooar.pareto.dominance import dominated
from gmooar.problems.base import BaseProblem
from gmooar.scoring import outputs_of, score
from gmooar.spec.results import Point, Split


class Family:
    """Computes in float64 on the CPU, so that no answer depends on the batch, the thread count or the device."""

    def __init__(self, problem: BaseProblem, network: nn.Module) -> None:
        self.problem = problem
        self.network = network.to("cpu", torch.float64).eval()

    def outputs(self, inputs: Tensor, preferences: Sequence[Sequence[float]]) -> Tensor:
        return outputs_of(self.network, inputs, torch.tensor(preferences, dtype=torch.float64))

    def points(
        self, preferences: Sequence[Sequence[float]], split: Split, rivals: Sequence[Point] | None = None
    ) -> list[Point]:
        """Scores each preference on the whole split, marked as dominated by `rivals` or else by one another."""
        vectors = torch.tensor(preferences, dtype=torch.float64)
        scores = score(self.problem, self.network, self.problem.held_out(split), vectors)
        points = [
            Point(
                preference=list(preference),
                objectives=[_settled(value) for value in scores.objectives[index]],
                metrics={key: _settled(values[index]) for key, values in scores.metrics.items()},
                dominated=False,
                constant=bool(scores.constant[index]),
            )
            for index, preference in enumerate(preferences)
        ]
        return marked(points, rivals)


def _settled(value: Tensor) -> float:
    """Drops the last digits, which depend on the order of summation."""
    return float(f"{value:.10g}")


def objectives_of(points: Sequence[Point]) -> Tensor:
    return torch.tensor([point.objectives for point in points], dtype=torch.float64)


def marked(points: Sequence[Point], rivals: Sequence[Point] | None = None) -> list[Point]:
    beaten = dominated(objectives_of(points), objectives_of(rivals or points)).tolist()
    return [point.model_copy(update={"dominated": flag}) for point, flag in zip(points, beaten, strict=True)]
