"""How one model treats each group, how sure its figures are, and whose decisions it changes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gmooar.model.family import Family
from gmooar.problems.table.heads import ClassificationHead, FairnessHead
from gmooar.problems.table.problem import EncodedTable
from gmooar.shipping.intervals import accuracy_interval, gap_interval, rate_interval, rmse_interval
from gmooar.spec.evidence import Estimate, Evidence, Example, Group
from gmooar.spec.results import Point, Split
from gmooar.tables.advice import FEW_ROWS

_CALIBRATION_BANDS = 10


def evidence(
    problem: EncodedTable, family: Family, most_accurate: Sequence[Point], point: Point, split: Split, examples: int
) -> Evidence:
    """`most_accurate` has a point for each task."""
    inputs, targets = problem.held_out(split)
    outputs, *baselines = problem.outputs(
        family.network, family.vectors([each.preference for each in (point, *most_accurate)]), inputs
    ).split(1)

    headline: dict[str, Estimate] = {}
    groups: dict[str, list[Group]] = {}
    warnings: list[str] = []
    for head, target in zip(problem.fitted.heads, targets.double().unbind(1), strict=True):
        if isinstance(head, FairnessHead):
            selected = head.counts(head.selected(outputs).double(), target)[0]
            sizes = head.counts(torch.ones_like(target)[None], target)[0]
            headline[f"{head.name}.gap"] = gap_interval(head, selected, sizes)
            groups[head.name] = _groups(head, outputs, target, selected, sizes)
            warnings += _thin(head, groups[head.name], split)
        elif isinstance(head, ClassificationHead):
            key = f"{head.name}.accuracy"
            headline[key] = accuracy_interval(point.metrics[key], len(target))
        else:
            headline[f"{head.name}.rmse"] = rmse_interval(head.squared_errors(outputs, target)[0])
    if point.constant:
        warnings.insert(0, "This model gives nearly everyone the same answer.")

    changed = torch.zeros(len(inputs), dtype=torch.bool)
    for head, baseline in zip(problem.tasks, baselines, strict=True):
        if isinstance(head, ClassificationHead):
            changed |= head.decisions(outputs)[0] != head.decisions(baseline)[0]
    shown = changed.argsort(descending=True, stable=True)[:examples]
    before = [head.decode(baseline[0, shown]) for head, baseline in zip(problem.tasks, baselines, strict=True)]
    cells = problem.held_rows.records((shown + problem.held_positions(split).start).tolist())
    return Evidence(
        split=split,
        rows=len(inputs),
        point=point,
        headline=headline,
        groups=groups,
        changed=int(changed.sum()),
        examples=[
            Example(
                cells=cells[index],
                prediction=prediction,
                baseline={head.name: said[index] for head, said in zip(problem.tasks, before, strict=True)},
                changed=bool(changed[shown[index]]),
            )
            for index, prediction in enumerate(problem.decode(outputs[0, shown]))
        ],
        inputs=[column for name, column in problem.held_rows.columns.items() if name in problem.fitted.encoding.kinds],
        warnings=warnings,
    )


def _groups(head: FairnessHead, outputs: Tensor, target: Tensor, selected: Tensor, sizes: Tensor) -> list[Group]:
    probability = head.of.logits(outputs[0]).softmax(dim=-1)[:, head.favourable]
    expected = head.counts(probability[None], target)[0].sum(dim=1)
    band = (probability * _CALIBRATION_BANDS).long().clamp(max=_CALIBRATION_BANDS - 1)
    surplus = probability.new_zeros(len(head.groups), _CALIBRATION_BANDS)
    surplus.index_put_((target.long() // 2, band), probability - target % 2, accumulate=True)
    groups = []
    for index, name in enumerate(head.groups):
        (false_positives, true_positives), (negatives, positives) = selected[index].tolist(), sizes[index].tolist()
        rows = negatives + positives
        groups.append(
            Group(
                name=name,
                rows=round(rows),
                positives=round(positives),
                selection_rate=rate_interval(false_positives + true_positives, rows),
                true_positive_rate=rate_interval(true_positives, positives),
                false_positive_rate=rate_interval(false_positives, negatives),
                mean_probability=float(expected[index]) / rows if rows else None,
                positive_share=positives / rows if rows else None,
                calibration_error=float(surplus[index].abs().sum()) / rows if rows else None,
            )
        )
    return groups


def _thin(head: FairnessHead, groups: Sequence[Group], split: Split) -> list[str]:
    good = head.of.classes[head.favourable]
    return [
        f"Group {group.name!r} has {group.rows:,} {split} rows, {group.positives:,} of them labelled {good!r}: "
        "too few for its rates to be sure."
        for group in groups
        if min(group.positives, group.rows - group.positives) < FEW_ROWS
    ]
