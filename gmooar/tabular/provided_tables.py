"""How another package adds a table problem whose data comes with it, as the paper's built-in tables do."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from gmooar.schema.base import ProblemSpec
from gmooar.tabular.objectives.base import TableObjective
from gmooar.tabular.preprocessing.design import Design

ObjectiveOverrides = Mapping[type[TableObjective], type[TableObjective]]
"""From an objective's usual class to the class that stands in for it."""


@runtime_checkable
class ProvidesTable(Protocol):
    """The spec of a table problem that names no file of a user's."""

    def make_design(self) -> Design:
        """Load the table, and choose its inputs, targets and split."""

    def get_objective_overrides(self) -> ObjectiveOverrides:
        """Return the objectives that this problem measures in its own way."""


def get_objective_overrides(spec: ProblemSpec) -> ObjectiveOverrides:
    """Return the objectives that the problem of `spec` measures in its own way. A user's table has none."""
    return spec.get_objective_overrides() if isinstance(spec, ProvidesTable) else {}
