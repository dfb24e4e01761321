"""What is learned about a table before any training. A model stores it as table.json."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, SerializeAsAny

from gmooar.networks.trees import Forest
from gmooar.problems.table.encoding import Encoding
from gmooar.problems.table.objectives.base import Fitting, TableObjective, Task, objective_class
from gmooar.problems.table.objectives.counted import CountedFairness
from gmooar.problems.table.objectives.fairness import FairnessObjective
from gmooar.problems.table.settings import TableSettings
from gmooar.spec.fairness_sets import BuiltInTableSpec
from gmooar.spec.objectives import OBJECTIVES
from gmooar.spec.table import TableSpec
from gmooar.tables.advice import advice
from gmooar.tables.design import Design
from gmooar.tables.table import Table

_IN_THE_PAPER: dict[type[TableObjective], type[TableObjective]] = {FairnessObjective: CountedFairness}
_UNLISTED = {objective.model_fields["type"].default: objective for objective in _IN_THE_PAPER.values()}


def _by_type(stored: Any) -> TableObjective:
    if isinstance(stored, TableObjective):
        return stored
    return (_UNLISTED.get(stored["type"]) or objective_class(OBJECTIVES[stored["type"]])).model_validate(stored)


class Fitted(BaseModel):
    spec: TableSpec
    encoding: Encoding
    heads: list[Annotated[SerializeAsAny[TableObjective], BeforeValidator(_by_type)]]
    """The objectives, in the spec's order."""
    rows: dict[str, int]
    notes: list[str]
    forest: Forest | None = None

    @classmethod
    def fit(cls, spec: TableSpec | BuiltInTableSpec, table: Table, design: Design, settings: TableSettings) -> Self:
        published = isinstance(spec, BuiltInTableSpec) and spec.protocol == "paper"
        train = design.splits["train"]
        bins = settings.encoding.bins.for_rows(len(train)) if settings.encoding.bins else None
        rows = table.frame if published else table.frame.iloc[train]
        kinds = {name: table.columns[name].kind for name in design.inputs}
        return cls(
            spec=design.spec,
            encoding=Encoding.fit(rows, kinds, bins, settings.encoding.features_a_kind),
            heads=_objectives(design, settings, _IN_THE_PAPER if published else {}),
            rows={name: len(rows) for name, rows in design.splits.items()},
            notes=spec.warnings(table) if published else advice(design, table),
        )


def _objectives(
    design: Design, settings: TableSettings, replaced: dict[type[TableObjective], type[TableObjective]]
) -> list[TableObjective]:
    train = design.targets.loc[design.splits["train"]]
    fitted: dict[str, TableObjective] = {}
    for spec in (*design.spec.tasks, *design.spec.secondary):
        tasks = {name: task for name, task in fitted.items() if isinstance(task, Task)}
        usual, fitting = objective_class(type(spec)), Fitting(train, tasks, settings.objectives.get(spec.type, {}))
        fitted[spec.name] = replaced.get(usual, usual).fit(spec, fitting)
    return [fitted[spec.name] for spec in design.spec.objectives]
