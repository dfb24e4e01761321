"""How one model treats each group, how sure its figures are, and whose decisions it changes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from gmooar.core.tensor_problem import Batch
from gmooar.io.images.decoding import data_url
from gmooar.io.table import Table
from gmooar.schema.results import Point, Split
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.results.evidence import Evidence, Example, RowsEvidence

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel


class Rows(NamedTuple):
    name: str
    """As in "40 test rows"."""
    table: Table
    batch: Batch
    thumbnail: Callable[[str], bytes]
    """Of an image cell."""


def evidence(
    problem: TabularProblem,
    family: "ConditionedModel",
    baselines: Sequence[Sequence[float]],
    point: Point,
    curve: Sequence[Point],
    split: Split,
    examples: int,
) -> Evidence:
    """`baselines` has, for each task, the preference that its decisions are compared with."""
    table = Table(problem.held_rows.frame.iloc[problem.held_positions(split)], problem.held_rows.profile)
    rows = Rows(split, table, problem.held_out(split), problem.held.thumbnail)
    found, _ = evidence_on(rows, problem, family, point.preference, baselines, examples)
    found.warnings[point.constant : point.constant] = problem.cautions(
        family.network, family.vectors([point.preference])[0], curve, split
    )
    return Evidence(**dict(found), split=split, point=point)


def evidence_on(
    rows: Rows,
    problem: TabularProblem,
    family: "ConditionedModel",
    preference: Sequence[float],
    compared_with: Sequence[Sequence[float]],
    examples: int,
) -> tuple[RowsEvidence, Point]:
    inputs, targets = rows.batch
    vectors = family.vectors([preference, *compared_with])
    outputs, *baselines = problem.outputs(family.network, vectors, inputs).split(1)
    (point,) = family.as_points([preference], problem.scores(outputs, targets, further=True))
    metrics = {key: value for key, value in point.metrics.items() if not math.isnan(value)}

    parts: dict[str, dict[str, Any]] = {"headline": {}, "groups": {}, "regression_groups": {}, "cut_offs": {}}
    warnings = ["This model gives nearly everyone the same answer."] * point.constant
    for objective, target in problem.fitted.paired(targets.double()):
        if not (isinstance(objective, Task) or target.counted.any()):  # a later file may lack its columns
            continue
        found = objective.evidence(outputs, target, _own(metrics, objective.name), rows.name)
        for metric, estimate in found.estimates.items():
            key = f"{objective.name}.{metric}"
            parts["headline"][key] = estimate.model_copy(update={"value": metrics[key]})
        for part in parts.keys() - {"headline"}:
            parts[part] |= {} if (own := getattr(found, part)) is None else {objective.name: own}
        warnings += found.warnings

    changed = torch.zeros(len(inputs), dtype=torch.bool)
    for task, baseline in zip(problem.tasks, baselines, strict=True):
        if task.decides:
            changed |= task.decisions(outputs)[0] != task.decisions(baseline)[0]
    shown = changed.argsort(descending=True, stable=True)[:examples]
    before = [task.decode(baseline[0, shown]) for task, baseline in zip(problem.tasks, baselines, strict=True)]
    cells = rows.table.records(shown.tolist())
    pictured = [name for name, encoder in problem.encoders.items() if encoder.kind == "image"]
    listed = [
        Example(
            cells=cells[index],
            prediction=prediction,
            baseline={task.name: said[index] for task, said in zip(problem.tasks, before, strict=True)},
            changed=bool(changed[shown[index]]),
            thumbnails={name: data_url(rows.thumbnail(str(cells[index][name]))) for name in pictured},
        )
        for index, prediction in enumerate(problem.decode(outputs[0, shown]))
    ]
    kinds, columns = problem.fitted.encoding.kinds, rows.table.columns
    read = [column.model_copy(update={"kind": kinds[name]}) for name, column in columns.items() if name in kinds]
    return RowsEvidence(
        rows=len(inputs), changed=int(changed.sum()), examples=listed, inputs=read, warnings=warnings, **parts
    ), point


def _own(metrics: Mapping[str, float], objective: str) -> dict[str, float]:
    return {key.rpartition(".")[2]: value for key, value in metrics.items() if key.rpartition(".")[0] == objective}
