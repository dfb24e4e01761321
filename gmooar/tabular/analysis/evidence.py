"""How one model treats each group, how sure its figures are, and whose decisions it changes."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from gmooar.core.tensor_problem import Batch
from gmooar.io.images.decoding import to_data_url
from gmooar.io.table import Table
from gmooar.schema.results import Point, Split
from gmooar.tabular.analysis.false_fairness import find_warnings
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.results.evidence import Evidence, Example, RowsEvidence

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel

_CONSTANT = "This model gives nearly everyone the same answer, or does hardly better than a lottery."


class Rows(NamedTuple):
    """The rows that evidence is collected on.

    Attributes:
        name: What messages call them, as in "40 test rows".
        table: Their cells.
        batch: Their encoded inputs and stacked targets.
        read_thumbnail: Returns the thumbnail for the path in an image cell.
    """

    name: str
    table: Table
    batch: Batch
    read_thumbnail: Callable[[str], bytes]


def collect_evidence(
    problem: TabularProblem,
    conditioned: "ConditionedModel",
    baselines: Sequence[Sequence[float]],
    point: Point,
    curve: Sequence[Point],
    split: Split,
    examples: int,
) -> Evidence:
    """Collect the evidence about one solution on a held-out split.

    Args:
        problem: The model's problem, with its held-out rows.
        conditioned: The trained network.
        baselines: For each task, the preference that its decisions are compared with.
        point: The solution, scored on the split.
        curve: The model's stored points.
        split: The rows to measure on.
        examples: The most example rows to give.
    """
    table = Table(problem.held_rows.frame.iloc[problem.held_positions(split)], problem.held_rows.profile)
    rows = Rows(split, table, problem.held_out(split), problem.held.read_thumbnail)
    evidence, _ = collect_evidence_on(rows, problem, conditioned, point.preference, baselines, examples)
    vector = conditioned.vectors([point.preference])[0]
    position = 1 if point.constant else 0  # the warning about a constant answer stays first
    evidence.warnings[position:position] = find_warnings(problem, conditioned.network, vector, curve, split)
    return Evidence(**dict(evidence), split=split, point=point)


def collect_evidence_on(
    rows: Rows,
    problem: TabularProblem,
    conditioned: "ConditionedModel",
    preference: Sequence[float],
    compared_with: Sequence[Sequence[float]],
    examples: int,
) -> tuple[RowsEvidence, Point]:
    """Collect the evidence about one solution on any rows.

    Args:
        rows: The rows to measure on.
        problem: The problem whose objectives measure them.
        conditioned: The trained network.
        preference: The solution's preference.
        compared_with: For each task, the preference that its decisions are compared with.
        examples: The most example rows to give.

    Returns:
        The evidence, and the solution's point on these rows.
    """
    inputs, targets = rows.batch
    vectors = conditioned.vectors([preference, *compared_with])
    outputs, *baselines = problem.outputs(conditioned.network, vectors, inputs).split(1)
    (point,) = conditioned.make_points([preference], problem.scores(outputs, targets, with_slow_metrics=True))
    metrics = {key: value for key, value in point.metrics.items() if not math.isnan(value)}

    sections: dict[str, dict[str, Any]] = {"headline": {}, "groups": {}, "regression_groups": {}, "cut_offs": {}}
    warnings = [_CONSTANT] if point.constant else []
    for objective, target in problem.fitted.pair_targets(targets.double()):
        if not (isinstance(objective, Task) or target.mask.any()):  # a later file may lack its columns
            continue
        findings = objective.evidence(outputs, target, _get_metrics_of(objective.name, metrics), rows.name)
        for metric, estimate in findings.estimates.items():
            key = f"{objective.name}.{metric}"
            sections["headline"][key] = estimate.model_copy(update={"value": metrics[key]})
        for section in ("groups", "regression_groups", "cut_offs"):
            entries = getattr(findings, section)
            if entries is not None:
                sections[section][objective.name] = entries
        warnings += findings.warnings

    changed = torch.zeros(len(inputs), dtype=torch.bool)
    for task, baseline in zip(problem.tasks, baselines, strict=True):
        if task.decides:
            changed |= task.decisions(outputs)[0] != task.decisions(baseline)[0]
    example_rows = _make_examples(rows, problem, outputs, baselines, changed, examples)
    kinds, columns = problem.fitted.encoding.kinds, rows.table.columns
    input_columns = [
        column.model_copy(update={"kind": kinds[name]}) for name, column in columns.items() if name in kinds
    ]
    evidence = RowsEvidence(
        rows=len(inputs),
        changed=int(changed.sum()),
        examples=example_rows,
        inputs=input_columns,
        warnings=warnings,
        **sections,
    )
    return evidence, point


def _make_examples(
    rows: Rows, problem: TabularProblem, outputs: Tensor, baselines: Sequence[Tensor], changed: Tensor, count: int
) -> list[Example]:
    """Return up to `count` rows with their predictions, first those whose decision is `changed` from the baseline's."""
    shown = changed.argsort(descending=True, stable=True)[:count]
    baseline_predictions = {
        task.name: task.decode(baseline[0, shown]) for task, baseline in zip(problem.tasks, baselines, strict=True)
    }
    cells = rows.table.to_records(shown.tolist())
    image_columns = [name for name, encoder in problem.encoders.items() if encoder.kind == "image"]
    return [
        Example(
            cells=cells[index],
            prediction=prediction,
            baseline={name: predictions[index] for name, predictions in baseline_predictions.items()},
            changed=bool(changed[shown[index]]),
            thumbnails={name: to_data_url(rows.read_thumbnail(str(cells[index][name]))) for name in image_columns},
        )
        for index, prediction in enumerate(problem.decode(outputs[0, shown]))
    ]


def _get_metrics_of(objective: str, metrics: Mapping[str, float]) -> dict[str, float]:
    """Return one objective's metrics, under their keys without its name."""
    return {key.rpartition(".")[2]: value for key, value in metrics.items() if key.rpartition(".")[0] == objective}
