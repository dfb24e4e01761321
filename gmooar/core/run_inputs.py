"""How `fit` learns what to train from an object that a caller built, whatever its kind."""

from typing import TYPE_CHECKING, NamedTuple, Protocol, runtime_checkable

from gmooar.schema.base import ProblemSpec

if TYPE_CHECKING:
    from gmooar.core.problem import BaseProblem
    from gmooar.io.table import Table


class RunInputs(NamedTuple):
    """A problem's spec, with what a spec cannot hold.

    Attributes:
        spec: The `problem` of the run's spec.
        table: The data, if it is already read.
        problem: The problem itself, if it is made of the caller's code.
    """

    spec: ProblemSpec
    table: "Table | None" = None
    problem: "BaseProblem | None" = None


@runtime_checkable
class Fittable(Protocol):
    """What `fit` takes as its problem, beside a spec."""

    def to_run_inputs(self) -> RunInputs:
        """Return the problem's spec, and its data or its code."""
