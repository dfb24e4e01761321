"""A chosen model on a later file: its evidence, its limits, and how the columns have drifted."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.pareto.choice import Limit
from gmooar.problems.table.problem import EncodedTable
from gmooar.problems.tensors import Batch
from gmooar.shipping.evidence import Rows, evidence_on
from gmooar.spec.audit import Audit, Drift, LimitCheck
from gmooar.spec.evidence import RowsEvidence
from gmooar.spec.results import Point
from gmooar.spec.wording import listed
from gmooar.tables.appending import Appended, appended
from gmooar.tables.drift import drift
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
    optional = spec.roles.keys() - {spec.split.time}
    both = appended(problem.held_rows, file, encoding.kinds, optional, "file")
    rows = both.table.frame.iloc[held:]
    weights = _weights(spec.weights, both, held)
    targets = _targets(problem, both)
    fitted = problem.fitted.model_copy(update={"heads": [head.over(targets) for head in problem.fitted.heads]})
    batch = Batch(encoding.tensor(rows), fitted.stacked(targets.iloc[held:], rows))
    audited = Rows("audited", Table(rows, both.table.profile), batch)
    found, point = evidence_on(audited, problem.refitted(fitted), family, on_test.preference, most_accurate, _EXAMPLES)

    measures = _known(problem, point, found)
    checks = [_checked(limit, measures, found) for limit in limits]
    found.warnings[:0] = both.warnings + _lacking(problem, both, held) + problem.unusual.warnings(batch.inputs)
    found.warnings += [check.verdict for check in checks if check.holds is None]
    compared = [name for name in both.columns if name not in (spec.weights, spec.split.group)]
    drifts = [drift(name, both.table.columns[name].kind, both.table.frame[name], weights, held) for name in compared]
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
        score_drift=_score_drift(problem, family, on_test.preference, both.table, weights),
    )


def _weights(column: str | None, both: Appended, held: int) -> np.ndarray:
    """Of the held-out rows and the file's."""
    if column is None:
        return np.ones(len(both.table.frame))
    if column in both.columns:
        require_weights(later := both.table.frame[column].iloc[held:], "file")
        if not later.any():
            raise InputError("file", f"every row's {column!r} is 0: give some row a weight")
    return both.table.frame[column].fillna(1).to_numpy()


def _targets(problem: EncodedTable, both: Appended) -> pd.DataFrame:
    """Of the held-out rows and the file's. A row of the file has none for an objective whose columns it lacks."""
    everyone = pd.Series(True, both.table.frame.index)
    held, targets = everyone.index < len(problem.held_rows.frame), {}
    for objective in problem.fitted.spec.objectives:
        rows = everyone if set(objective.reserved) <= set(both.columns) else everyone & held
        try:
            targets[objective.name] = objective.targets(TargetColumns(both.table, (), rows))[1]
        except InputError as error:
            raise InputError("file", error.cause) from None
    return pd.DataFrame(targets, everyone.index)


def _known(problem: EncodedTable, point: Point, found: RowsEvidence) -> dict[str, float]:
    """Without two groups to compare, a gap is 0 and says nothing. Its objective then has no estimate."""
    told = {key.rpartition(".")[0] for key in found.headline}
    measures = {key: value for key, value in point.metrics.items() if key.rpartition(".")[0] in told}
    for described, value in zip(problem.description.objectives, point.objectives, strict=True):
        if not math.isnan(measures.get(described.plotted.key, math.nan)):
            measures[described.name] = value
    return {key: value for key, value in measures.items() if not math.isnan(value)}


def _checked(limit: Limit, measures: dict[str, float], found: RowsEvidence) -> LimitCheck:
    if (key := limit.metric.key) not in measures:
        verdict = f"This file cannot tell whether the model has {limit}."
        return LimitCheck(key=key, value=None, holds=None, within_chance=False, verdict=verdict)
    holds, estimate = not limit.excess(measures), found.headline.get(key)
    near = estimate is not None and estimate.low < limit.bound < estimate.high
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
    return said


def _score_drift(
    problem: EncodedTable, family: "Family", preference: Sequence[float], both: Table, weights: np.ndarray
) -> list[Drift]:
    outputs = problem.outputs(family.network, family.vectors([preference]), problem.fitted.encoding.tensor(both.frame))
    scores = {task.name: pd.Series(task.scores(outputs)[0].amax(dim=1).double().numpy()) for task in problem.tasks}
    return [drift(name, "number", own, weights, len(problem.held_rows.frame)) for name, own in scores.items()]
