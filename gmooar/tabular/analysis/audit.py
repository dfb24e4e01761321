"""A chosen model on a later file: its evidence, its limits, and how the columns have drifted."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmooar.core.goals import Limit
from gmooar.core.tensor_problem import Batch
from gmooar.errors import InputError
from gmooar.formatting import listed
from gmooar.io.appending import Appended, appended
from gmooar.io.cells import category_key
from gmooar.io.images.decoding import thumbnail
from gmooar.io.matching import CategoryMatcher
from gmooar.io.table import TableFile
from gmooar.limits import FEWEST_ROWS_NAMED
from gmooar.schema.results import Point
from gmooar.tabular.analysis.drift import Histogram, compute_histogram, measure_drift
from gmooar.tabular.analysis.evidence import Rows, evidence_on
from gmooar.tabular.fitted import row_weights
from gmooar.tabular.objective_specs.base import OTHER
from gmooar.tabular.objectives.base import TableObjective
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.grouped import GroupedObjective
from gmooar.tabular.preprocessing.rare_values import find_strays
from gmooar.tabular.preprocessing.targets import TargetColumns, require_weights
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.results.audit import Audit, Drift, LimitCheck
from gmooar.tabular.results.evidence import RowsEvidence
from gmooar.tabular.statistics import get_weights, make_empty_table

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel

_EXAMPLES = 10


class Baseline(NamedTuple):
    """What a later file is compared with: a solution on the held-out rows.

    Attributes:
        preference: The audited one or, without the rows, the nearest that was stored.
        on_test: Its test figures. None if the cut-off was moved without the rows.
        scores: By task, the histogram of its scores.
    """

    preference: list[float]
    on_test: Point | None
    scores: dict[str, Histogram]


def audit(
    problem: TabularProblem,
    family: "ConditionedModel",
    file: TableFile,
    preference: list[float],
    baseline: Baseline,
    most_accurate: Sequence[Point],
    limits: Sequence[Limit],
) -> Audit:
    """Measures a solution on a later file, checks its limits there, and measures each column's drift."""
    spec, encoding = problem.fitted.spec, problem.fitted.encoding
    no_rows = make_empty_table(problem.statistics.profile, {*encoding.kinds, *spec.measured_by})
    later = appended(no_rows, file, encoding.kinds, spec.measured_by, "file")
    rows = later.table.frame
    if spec.weights in later.columns:
        _require_weight(rows[spec.weights])
    weights = row_weights(spec, rows).to_numpy()
    targets, strays = _targets(problem, later)
    fitted = problem.fitted.model_copy(update={"heads": [head.over(targets) for head in problem.fitted.heads]})
    encoded, doubts = problem.reader.of_file(rows, later.table.images)
    batch = Batch(encoded, fitted.stacked(targets, rows))
    audited = Rows("audited", later.table, batch, lambda path: thumbnail(later.table.images[path]))
    found, point = evidence_on(
        audited,
        problem.refitted(fitted),
        family,
        preference,
        [each.preference for each in most_accurate],
        _EXAMPLES,
    )

    measures = _known(problem, point, found)
    checks = [_checked(limit, measures, found) for limit in limits]
    found.warnings[:0] = later.warnings + doubts + strays + _lacking(problem, later) + problem.unusual.warnings(encoded)
    found.warnings += [check.verdict for check in checks if check.holds is None]
    found.warnings += _list_what_needs_rows(problem, preference, baseline)
    histograms = problem.statistics.histograms
    drifts = [
        measure_drift(name, histograms[name], rows[name], weights) for name in later.columns if name in histograms
    ]
    if problem.has_rows:
        drifts += _embedding_drifts(problem, encoded, weights)
    # Both sides are scored by one solution, or a difference in preference would pass for drift.
    scores = problem.compute_scores(problem.outputs(family.network, family.vectors([baseline.preference]), encoded))
    verdicts = {check.holds for check in checks}
    before = {} if baseline.on_test is None else problem.description.measures(baseline.on_test)
    return Audit(
        **dict(found),
        preference=preference,
        labelled=bool(targets[[task.name for task in spec.tasks]].notna().any(axis=None)),
        measures=measures,
        on_test={key: value for key, value in before.items() if not math.isnan(value)},
        limits=checks,
        holds=False if False in verdicts else True if verdicts == {True} else None,
        drift=sorted(drifts, key=lambda each: -each.psi),
        score_drift=[measure_drift(name, baseline.scores[name], own, weights) for name, own in scores.items()],
    )


def _require_weight(later: pd.Series) -> None:
    require_weights(later, "file")
    if not later.any():
        raise InputError("file", f"every row's {later.name!r} is 0: give some row a weight")


def _list_what_needs_rows(problem: TabularProblem, preference: list[float], baseline: Baseline) -> list[str]:
    if problem.has_rows:
        return []
    warnings = []
    if baseline.on_test is None:
        warnings.append("The test figures are left out: at a moved cut-off, they need the model's rows.")
    if baseline.preference != preference:
        nearest = ", ".join(f"{weight:.4g}" for weight in baseline.preference)
        warnings.append(
            "The model does not hold its rows, so any test figures and the drift of the scores are those of the "
            f"nearest stored preference, {nearest}."
        )
    if problem.encoders:
        warnings.append(f"The drift of {listed(list(problem.encoders))} is left out: it needs the model's rows.")
    return warnings


class _LaterColumns(TargetColumns):
    """A later file's columns, which need not hold the favourable class or the reference group."""

    def find_class(self, label: str, labels: pd.Series, field: str) -> str:
        return label


def _targets(problem: TabularProblem, later: Appended) -> tuple[pd.DataFrame, list[str]]:
    """Gives each row's target for each objective, and warnings about stray values, which count as none.

    No row has a target for an objective whose columns the file lacks.
    """
    everyone, targets, warnings = pd.Series(True, later.table.frame.index), {}, []
    for objective, head in zip(problem.fitted.spec.objectives, problem.fitted.heads, strict=True):
        try:
            values = objective.targets(_LaterColumns(later.table, (), everyone, bands_settled=True))[1]
        except InputError as error:
            raise InputError("file", error.cause) from None
        if not set(objective.reserved) <= set(later.columns):
            values = values.mask(everyone)
        if isinstance(head, GroupedObjective):
            values = _after_known(values, head.groups)
        if strays := _find_strays(head, values):
            count, columns = values.isin(strays).sum(), ", ".join(objective.reserved)
            warnings.append(
                f"{columns}: {count:,} rows hold {listed(strays, 5)}, which the model does not know. They are too few "
                f"to measure, and count in no figure of {objective.name!r}."
            )
            values = values.cat.remove_categories(strays)
        if isinstance(head, GroupedObjective) and OTHER in head.groups:
            values = _pool_rare_groups(values, head.groups)
        targets[objective.name] = values
    return pd.DataFrame(targets, everyone.index), warnings


def _find_strays(head: TableObjective, values: pd.Series) -> list[str]:
    if isinstance(head, GroupedObjective):
        return find_strays(values, head.groups)
    if not isinstance(head, ClassificationObjective) or OTHER in head.classes:
        return []
    matcher = CategoryMatcher([category_key(name) for name in head.classes])
    return find_strays(
        values, [label for label in values.cat.categories if matcher.find(category_key(label)) is not None]
    )


def _pool_rare_groups(groups: pd.Series, known: Sequence[str]) -> pd.Series:
    """Puts the new groups that hardly any rows hold into the model's pooled one, as training did."""
    sizes = groups.value_counts(sort=False)
    rare = sizes.index[(sizes < FEWEST_ROWS_NAMED) & ~sizes.index.isin(known)]
    return groups.mask(groups.isin(rare), OTHER).cat.remove_categories(rare)


def _after_known(groups: pd.Series, known: Sequence[str]) -> pd.Series:
    """Numbers some rows' groups so that the model's own come first, as it spells them, and any new ones follow."""

    def key(group: str) -> tuple[str, ...]:
        return tuple(map(category_key, group.split(", ")))

    spellings = {key(group): group for group in known}
    present = groups.cat.remove_unused_categories()
    present = present.cat.rename_categories(lambda group: spellings.get(key(group), group))
    return present.cat.set_categories(list(dict.fromkeys([*known, *present.cat.categories])))


def _known(problem: TabularProblem, point: Point, found: RowsEvidence) -> dict[str, float]:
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


def _lacking(problem: TabularProblem, later: Appended) -> list[str]:
    spec, rows, said = problem.fitted.spec, later.table.frame, []
    if absent := [name for each in spec.objectives for name in each.reserved if name not in later.columns]:
        said.append(f"The file has no {listed(list(dict.fromkeys(absent)))}, so the figures that need it are left out.")
    for name in {task.column for task in spec.tasks}.intersection(later.columns):
        if blank := rows[name].isna().sum():
            said.append(f"{blank:,} rows have no {name!r}, and count only in the figures that need no label.")
    if spec.weights and spec.weights not in later.columns:
        said.append(f"The file has no {spec.weights!r}, so its rows count alike.")
    elif spec.weights and (weightless := (rows[spec.weights] == 0).sum()):
        said.append(f"{weightless:,} rows have a weight of 0, and count in no figure.")
    if spec.split.group and spec.split.group not in later.columns:
        said.append(f"The file has no {spec.split.group!r}, so the intervals take its rows to be independent.")
    return said


def _embedding_drifts(problem: TabularProblem, encoded: Tensor, weights: np.ndarray) -> list[Drift]:
    """Along the line from the held-out rows' mean to the file's. Each half of the rows draws it for the other."""
    encoding, held, found = problem.fitted.encoding, len(problem.held_rows.frame), []
    inputs = torch.cat([problem.held.batch.inputs, encoded])
    side = torch.arange(len(inputs)) >= held
    half = torch.rand(len(inputs), generator=torch.Generator().manual_seed(0)) < 0.5
    for place, column in enumerate(encoding.embedded, encoding.cells):
        own = inputs[:, encoding.columns_of(inputs) == place].double()
        own, along = own - own[:held].mean(dim=0), torch.zeros(len(own)).double()
        for part in (half, ~half):
            line = own[side & ~part].sum(dim=0) / (side & ~part).sum().clamp(min=1) - own[~side & ~part].mean(dim=0)
            along[part] = own[part] @ line / (own[~side] @ line).std().clamp(min=1e-30)
        before = compute_histogram("number", pd.Series(along[:held].numpy()), get_weights(problem.fitted, problem.held))
        moved = measure_drift(column.name, before, pd.Series(along[held:].numpy()), weights)
        distance = along[held:].mean().clamp(min=0)
        change = f"its {column.encoder.kind}s lie {distance:.1f} standard deviations from the held-out ones"
        found.append(moved.model_copy(update={"change": change}))
    return found
