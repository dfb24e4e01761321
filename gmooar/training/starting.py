"""What a run follows: today's defaults if it is new, and else those that it began with."""

from typing import Any

from gmooar.problems.base import BaseProblem, Source
from gmooar.recipes import format_1
from gmooar.recipes.resolving import Resolver
from gmooar.spec.base import Training
from gmooar.spec.recipe import Recipe
from gmooar.spec.run import RunSpec
from gmooar.tables.table import Table
from gmooar.training.checkpoints import Checkpoint

_STEERING = dict.fromkeys(["conditioning", "rank"])


def filled_in(spec: RunSpec) -> dict[str, Any]:
    """The fields that have defaults."""
    return spec.model_dump(mode="json", include={"method", "training", "solutions", "reference_point", *_STEERING})


def checked(spec: RunSpec, table: Table | None, saved: Checkpoint | None) -> RunSpec:
    if saved is None or (filled := saved.record.spec) is None:
        return spec.checked(table, None if saved is None else format_1.RULES)
    training = Training(**filled["training"] | {"processes": spec.training.processes})  # any number may go on
    parts = {"method": type(spec.method).model_validate(filled["method"]), "training": training}
    return spec.model_copy(update=parts).checked(table).model_copy(update=_STEERING | filled | parts)


def resolved(
    spec: RunSpec, source: Source, table: Table | None, saved: Checkpoint | None
) -> tuple[BaseProblem, Recipe]:
    if saved is not None and (recipe := saved.record.recipe) is not None:
        return source.configured(recipe.problem), recipe
    resolver = Resolver(spec, source, source.rows, None if saved is None else format_1.RULES, table)
    return resolver.problem, resolver.recipe()
