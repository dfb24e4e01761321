"""Specs of problems with no data: a user's own function, and the paper's test functions."""

from abc import abstractmethod
from typing import ClassVar, Literal

from pydantic import Field

from gmooar import limits
from gmooar.schema.base import ProblemSpec
from gmooar.schema.description import Description, Metric, ObjectiveDescription
from gmooar.schema.user_code import UserCodeKind

_MEMORY_ADVICE = "lower `solutions`"


class FunctionSpec(UserCodeKind):
    """What holds for every problem that is a user's function of bounded variables."""

    defaults_function: ClassVar[str] = "gmooar.function.defaults:choose_function_defaults"

    def advise_on_memory(self) -> str:
        """Say what to change so that a run takes less memory."""
        return _MEMORY_ADVICE


class SyntheticSpec(ProblemSpec):
    """A test function with a known front."""

    implementation: ClassVar[str] = "gmooar.function.test_functions:SyntheticProblem"
    defaults_function: ClassVar[str] = "gmooar.function.defaults:choose_test_function_defaults"
    objectives: int = Field(2, ge=2, le=limits.OBJECTIVES, description="How many objectives compete.")

    @abstractmethod
    def _map_onto_front(self, shares: list[float]) -> list[float]:
        """Map a point of the simplex onto the true front. This is for drawing only: the solver never sees it."""

    def describe(self) -> Description:
        """Describe the objectives `f1`, `f2` and so on, with points of the true front if there are two or three."""
        metrics = [Metric(key=f"f{i}", label=f"f{i}") for i in range(1, self.objectives + 1)]
        grids = {
            2: [[i / 80, 1 - i / 80] for i in range(81)],
            3: [[i / 20, j / 20, (20 - i - j) / 20] for i in range(21) for j in range(21 - i)],
        }
        return Description(
            title=f"{self.title}, {self.objectives} objectives",
            objectives=[
                ObjectiveDescription(
                    name=metric.key,
                    type="function",
                    goal=f"Lowest {metric.key}",
                    loss=metric,
                    plotted=metric,
                    headline=metric,
                )
                for metric in metrics
            ],
            inputs="none",
            true_front=[self._map_onto_front(shares) for shares in grids.get(self.objectives, [])] or None,
        )

    def advise_on_memory(self) -> str:
        """Say what to change so that a run takes less memory."""
        return _MEMORY_ADVICE


def _map_onto_sphere(shares: list[float]) -> list[float]:
    length = sum(share**2 for share in shares) ** 0.5
    return [share / length for share in shares]


class Dtlz2Spec(SyntheticSpec):
    """A test function whose front is a piece of the unit sphere."""

    title: ClassVar[str] = "DTLZ2"
    kind: Literal["dtlz2"] = "dtlz2"

    def _map_onto_front(self, shares: list[float]) -> list[float]:
        return _map_onto_sphere(shares)


class ScaledDtlz2Spec(SyntheticSpec):
    """DTLZ2 shrunk and moved off the origin, as real losses are."""

    title: ClassVar[str] = "Scaled DTLZ2"
    kind: Literal["scaled-dtlz2"] = "scaled-dtlz2"

    def _map_onto_front(self, shares: list[float]) -> list[float]:
        return [0.7 * value + 0.3 for value in _map_onto_sphere(shares)]


class Maf1Spec(SyntheticSpec):
    """A test function whose front is an upside-down triangle, which many evenly spaced vectors miss."""

    title: ClassVar[str] = "MaF1"
    kind: Literal["maf1"] = "maf1"
    objectives: int = Field(3, ge=2, le=limits.OBJECTIVES, description="How many objectives compete.")

    def _map_onto_front(self, shares: list[float]) -> list[float]:
        return [1 - share for share in shares]
