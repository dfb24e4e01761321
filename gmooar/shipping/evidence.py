"""How one model treats each group, how sure its figures are, and whose decisions it changes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch

from gmooar.problems.table.problem import EncodedTable
from gmooar.spec.evidence import CutOff, Estimate, Evidence, Example, Group
from gmooar.spec.results import Point, Split

if TYPE_CHECKING:
    from gmooar.model.family import Family


def evidence(
    problem: EncodedTable,
    family: "Family",
    most_accurate: Sequence[Point],
    point: Point,
    curve: Sequence[Point],
    split: Split,
    examples: int,
) -> Evidence:
    """`most_accurate` has a point for each task."""
    inputs, targets = problem.held_out(split)
    outputs, *baselines = problem.outputs(
        family.network, family.vectors([each.preference for each in (point, *most_accurate)]), inputs
    ).split(1)

    headline: dict[str, Estimate] = {}
    groups: dict[str, list[Group]] = {}
    cut_offs: dict[str, list[CutOff]] = {}
    warnings = problem.cautions(family.network, family.vectors([point.preference])[0], curve, split)
    for objective, target in zip(problem.fitted.heads, targets.double().unbind(1), strict=True):
        found = objective.evidence(outputs, target, point, split)
        headline |= {f"{objective.name}.{metric}": estimate for metric, estimate in found.estimates.items()}
        groups |= {} if found.groups is None else {objective.name: found.groups}
        cut_offs |= {} if found.cut_offs is None else {objective.name: found.cut_offs}
        warnings += found.warnings
    if point.constant:
        warnings.insert(0, "This model gives nearly everyone the same answer.")

    changed = torch.zeros(len(inputs), dtype=torch.bool)
    for task, baseline in zip(problem.tasks, baselines, strict=True):
        if task.decides:
            changed |= task.decisions(outputs)[0] != task.decisions(baseline)[0]
    shown = changed.argsort(descending=True, stable=True)[:examples]
    before = [task.decode(baseline[0, shown]) for task, baseline in zip(problem.tasks, baselines, strict=True)]
    cells = problem.held_rows.records((shown + problem.held_positions(split).start).tolist())
    return Evidence(
        split=split,
        rows=len(inputs),
        point=point,
        headline=headline,
        groups=groups,
        cut_offs=cut_offs,
        changed=int(changed.sum()),
        examples=[
            Example(
                cells=cells[index],
                prediction=prediction,
                baseline={task.name: said[index] for task, said in zip(problem.tasks, before, strict=True)},
                changed=bool(changed[shown[index]]),
            )
            for index, prediction in enumerate(problem.decode(outputs[0, shown]))
        ],
        inputs=[column for name, column in problem.held_rows.columns.items() if name in problem.fitted.encoding.kinds],
        warnings=warnings,
    )
