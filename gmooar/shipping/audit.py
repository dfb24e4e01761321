"""A chosen model on a later file: its evidence, its limits, and how the columns have drifted."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmooar.errors import InputError
from gmooar.pareto.choice import Limit
from gmooar.problems.table.fitted import row_weights
from gmooar.problems.table.problem import EncodedTable
from gmooar.problems.tensors import Batch
from gmooar.shipping.evidence import Rows, evidence_on
from gmooar.spec.audit import Audit, Drift, LimitCheck
from gmooar.spec.evidence import RowsEvidence
from gmooar.spec.results import Point
from gmooar.spec.wording import listed
from gmooar.tables.appending import Appended, appended
from gmooar.tables.drift import drift
from gmooar.tables.images.decoding import thumbnail
from gmooar.tables.table import Table, TableFile
from gmooar.tables.targets import TargetColumns, require_weights

if TYPE_CHECKING:
    from gmooar.model.family import Family

_EXAMPLES = 10


def audit(
    problem: EncodedTable,
    family: "Family",
    file: TableFile,
    on_test: Point,
    most_accurate: Sequence[Point],
    limits: Sequence[Limit],
) -> Audit:
    spec, encoding, held = problem.fitted.spec, problem.fitted.encoding, len(problem.held_rows.frame)
    both = appended(problem.held_rows, file, encoding.kinds, spec.measured_by, "file")
    rows = both.table.frame.iloc[held:]
    if spec.weights in both.columns:
        _require_weight(rows[spec.weights])
    weights = row_weights(spec, both.table.frame).to_numpy()
    targets = _targets(problem, both)
    fitted = problem.fitted.model_copy(update={"heads": [head.over(targets) for head in problem.fitted.heads]})
    encoded, doubts = problem.reader.of_file(rows, both.table.images)
    batch = Batch(encoded, fitted.stacked(targets.iloc[held:], rows))
    audited = Rows("audited", Table(rows, both.table.profile), batch, lambda path: thumbnail(both.table.images[path]))
    found, point = evidence_on(
        audited,
        problem.refitted(fitted),
        family,
        on_test.preference,
        [each.preference for each in most_accurate],
        _EXAMPLES,
    )

    measures = _known(problem, point, found)
    checks = [_checked(limit, measures, found) for limit in limits]
    found.warnings[:0] = both.warnings + doubts + _lacking(problem, both, held) + problem.unusual.warnings(batch.inputs)
    found.warnings += [check.verdict for check in checks if check.holds is None]
    compared = [name for name in both.columns if name not in (spec.weights, spec.split.group, *problem.encoders)]
    inputs = torch.cat([problem.held.batch.inputs, encoded])
    drifts = [drift(name, both.table.columns[name].kind, both.table.frame[name], weights, held) for name in compared]
    drifts += _embedding_drifts(problem, inputs, weights)
    verdicts, before = {check.holds for check in checks}, problem.description.measures(on_test)
    return Audit(
        **dict(found),
        preference=on_test.preference,
        labelled=bool(targets[[task.name for task in spec.tasks]].iloc[held:].notna().any(axis=None)),
        measures=measures,
        on_test={key: value for key, value in before.items() if not math.isnan(value)},
        limits=checks,
        holds=False if False in verdicts else True if verdicts == {True} else None,
        drift=sorted(drifts, key=lambda each: -each.psi),
        score_drift=_score_drift(problem, family, on_test.preference, inputs, weights),
    )


def _require_weight(later: pd.Series) -> None:
    require_weights(later, "file")
    if not later.any():
        raise InputError("file", f"every row's {later.name!r} is 0: give some row a weight")


def _targets(problem: EncodedTable, both: Appended) -> pd.DataFrame:
    """Of the held-out rows and the file's. A row of the file has none for an objective whose columns it lacks."""
    everyone = pd.Series(True, both.table.frame.index)
    held, targets = everyone.index < len(problem.held_rows.frame), {}
    for objective in problem.fitted.spec.objectives:
        rows = everyone if set(objective.reserved) <= set(both.columns) else everyone & held
        try:
            targets[objective.name] = objective.targets(TargetColumns(both.table, (), rows, bands_settled=True))[1]
        except InputError as error:
            raise InputError("file", error.cause) from None
    return pd.DataFrame(targets, everyone.index)


def _known(problem: EncodedTable, point: Point, found: RowsEvidence) -> dict[str, float]:
    """Those with an estimate. A gap among one group, or a balanced accuracy over one class, is a number but none."""
    measures = {key: estimate.value for key, estimate in found.headline.items()}
    pairs = zip(problem.description.objectives, point.objectives, strict=True)
    return measures | {described.name: value for described, value in pairs if described.plotted.key in measures}


def _checked(limit: Limit, measures: dict[str, float], found: RowsEvidence) -> LimitCheck:
    if (key := limit.metric.key) not in measures:
        verdict = f"This file cannot tell whether the model has {limit}."
        return LimitCheck(key=key, value=None, holds=None, within_chance=None, verdict=verdict)
    # An objective's own name stands for one of its metrics.
    same = (each for name, each in found.headline.items() if name.startswith(key) and each.value == measures[key])
    holds, near = not limit.excess(measures), next((each.low < limit.bound < each.high for each in same), None)
    verdict = f"{'Holds' if holds else 'Broken'}: {limit}. It is {limit.metric.format(measures[key])}"
    verdict += ", which is within chance of the limit." if near else "."
    return LimitCheck(key=key, value=measures[key], holds=holds, within_chance=near, verdict=verdict)


def _lacking(problem: EncodedTable, both: Appended, held: int) -> list[str]:
    spec, said = problem.fitted.spec, []
    if absent := [name for each in spec.objectives for name in each.reserved if name not in both.columns]:
        said.append(f"The file has no {listed(list(dict.fromkeys(absent)))}, so the figures that need it are left out.")
    for name in {task.column for task in spec.tasks}.intersection(both.columns):
        if blank := both.table.frame[name].iloc[held:].isna().sum():
            said.append(f"{blank:,} rows have no {name!r}, and count only in the figures that need no label.")
    if spec.weights and spec.weights not in both.columns:
        said.append(f"The file has no {spec.weights!r}, so its rows count alike.")
    elif spec.weights and (weightless := (both.table.frame[spec.weights].iloc[held:] == 0).sum()):
        said.append(f"{weightless:,} rows have a weight of 0, and count in no figure.")
    if spec.split.group and spec.split.group not in both.columns:
        said.append(f"The file has no {spec.split.group!r}, so the intervals take its rows to be independent.")
    return said


def _embedding_drifts(problem: EncodedTable, inputs: Tensor, weights: np.ndarray) -> list[Drift]:
    """Along the line from the held-out rows' mean to the file's. Each half of the rows draws it for the other."""
    encoding, held, found = problem.fitted.encoding, len(problem.held_rows.frame), []
    side, half = (
        torch.arange(len(inputs)) >= held,
        torch.rand(len(inputs), generator=torch.Generator().manual_seed(0)) < 0.5,
    )
    for place, column in enumerate(encoding.embedded, encoding.cells):
        own = inputs[:, encoding.columns_of(inputs) == place].double()
        own, along = own - own[:held].mean(dim=0), torch.zeros(len(own)).double()
        for part in (half, ~half):
            line = own[side & ~part].sum(dim=0) / (side & ~part).sum().clamp(min=1) - own[~side & ~part].mean(dim=0)
            along[part] = own[part] @ line / (own[~side] @ line).std().clamp(min=1e-30)
        moved = drift(column.name, "number", pd.Series(along.numpy()), weights, held)
        distance = along[held:].mean().clamp(min=0)
        change = f"its {column.encoder.kind}s lie {distance:.1f} standard deviations from the held-out ones"
        found.append(moved.model_copy(update={"change": change}))
    return found


def _score_drift(
    problem: EncodedTable, family: "Family", preference: Sequence[float], inputs: Tensor, weights: np.ndarray
) -> list[Drift]:
    outputs = problem.outputs(family.network, family.vectors([preference]), inputs)
    scores = {task.name: pd.Series(task.scores(outputs)[0].amax(dim=1).double().numpy()) for task in problem.tasks}
    return [drift(name, "number", own, weights, len(problem.held_rows.frame)) for name, own in scores.items()]
