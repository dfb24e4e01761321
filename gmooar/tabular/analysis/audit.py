"""A chosen model on a later file: its evidence, its limits, and how the columns have drifted."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from gmooar.core.goals import Limit
from gmooar.core.tensor_problem import Batch
from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.appending import AppendedTable, append_file
from gmooar.io.cells import category_key
from gmooar.io.images.decoding import make_thumbnail
from gmooar.io.table import TableFile
from gmooar.limits import FEWEST_ROWS_NAMED
from gmooar.schema.results import Point
from gmooar.tabular.analysis.drift import Histogram, compute_histogram, measure_drift
from gmooar.tabular.analysis.evidence import Rows, collect_evidence_on
from gmooar.tabular.analysis.measuring import compute_scores
from gmooar.tabular.fitted import compute_row_weights
from gmooar.tabular.objective_specs.base import POOLED
from gmooar.tabular.objectives.base import TableObjective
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
_TRAINING_TABLE = (
    "This is the table that the model was trained and chosen on, so its figures flatter the model, and a limit that "
    "holds here says nothing about new rows. Audit a later file."
)


class Baseline(NamedTuple):
    """What a later file is compared with: a solution on the held-out rows.

    Attributes:
        preference: The audited preference or, without the rows, the nearest that was stored.
        on_test: Its test figures. None if the threshold was moved without the rows.
        scores: By task, the histogram of its scores.
    """

    preference: list[float]
    on_test: Point | None
    scores: dict[str, Histogram]


def audit_file(
    problem: TabularProblem,
    conditioned: "ConditionedModel",
    file: TableFile,
    preference: list[float],
    baseline: Baseline,
    most_accurate: Sequence[Point],
    limits: Sequence[Limit],
) -> Audit:
    """Measure a solution on a later file, check its limits there, and measure each column's drift.

    Args:
        problem: The model's problem, with or without its held-out rows.
        conditioned: The trained network.
        file: The later file, which need not have labels.
        preference: The solution's preference.
        baseline: The solution's figures on the held-out rows.
        most_accurate: Each task's most accurate solution, which decisions are compared with.
        limits: The limits to check.

    Raises:
        InputError: If the file lacks an input column, or its labels or weights are unusable.
    """
    spec, encoding = problem.fitted.spec, problem.fitted.encoding
    no_rows = make_empty_table(problem.statistics, {*encoding.kinds, *spec.metric_columns})
    later = append_file(no_rows, file, encoding.kinds, spec.metric_columns, "file")
    later = _drop_unscored_rows(later, spec.score_columns)
    rows = later.table.frame
    if spec.weights in later.columns:
        _require_weight(rows[spec.weights])
    weights = compute_row_weights(spec, rows).to_numpy()
    targets, stray_warnings = _read_targets(problem, later)
    fitted = problem.fitted.model_copy(update={"heads": [head.adapt_to(targets) for head in problem.fitted.heads]})
    encoded, encoding_warnings = problem.reader.encode_parsed(rows, later.table.images)
    batch = Batch(encoded, fitted.stack_targets(targets, rows))
    audited = Rows("audited", later.table, batch, lambda path: make_thumbnail(later.table.images[path]))
    compared_with = [each.preference for each in most_accurate]
    evidence, point = collect_evidence_on(
        audited, problem.with_fitted(fitted), conditioned, preference, compared_with, _EXAMPLES
    )

    measures = _get_known_measures(problem, point, evidence)
    checks = [_check_limit(limit, measures, evidence) for limit in limits]
    evidence.warnings[:0] = [
        *([_TRAINING_TABLE] if _is_training_table(problem, file, len(rows)) else []),
        *later.warnings,
        *encoding_warnings,
        *stray_warnings,
        *_warn_of_missing_data(problem, later),
        *problem.unusual_inputs.list_warnings(encoded),
    ]
    evidence.warnings += [check.verdict for check in checks if check.holds is None]
    evidence.warnings += _list_what_needs_rows(problem, preference, baseline)
    histograms = problem.statistics.histograms
    drifts = [
        measure_drift(name, histograms[name], rows[name], weights) for name in later.columns if name in histograms
    ]
    if problem.has_rows:
        drifts += _measure_embedding_drifts(problem, encoded, weights)
    # Both sides are scored by one solution, or a difference in preference would pass for drift.
    outputs = problem.outputs(conditioned.network, conditioned.vectors([baseline.preference]), encoded)
    scores = compute_scores(problem, outputs)
    on_test = {} if baseline.on_test is None else problem.description.measures(baseline.on_test)
    return Audit(
        **dict(evidence),
        preference=preference,
        labelled=bool(targets[[task.name for task in spec.tasks]].notna().any(axis=None)),
        measures=measures,
        on_test={key: value for key, value in on_test.items() if not math.isnan(value)},
        limits=checks,
        holds=_combine_verdicts(checks),
        drift=sorted(drifts, key=lambda each: -each.psi),
        score_drift=[measure_drift(name, baseline.scores[name], cells, weights) for name, cells in scores.items()],
    )


def _drop_unscored_rows(later: AppendedTable, score_columns: Sequence[str]) -> AppendedTable:
    """Leave out the rows that lack a score, with a warning, as training does."""
    for name in score_columns:
        rows = later.table.frame
        blank = rows[name].isna()
        if blank.all():
            raise InputError("file", f"no row has a score in {name!r}, so there is no decision to audit")
        if blank.any():
            table = replace(later.table, frame=rows[~blank].reset_index(drop=True))
            warning = f"{blank.sum():,} rows have no score in {name!r} and are left out."
            later = AppendedTable(table, later.columns, [*later.warnings, warning])
    return later


def _combine_verdicts(checks: Sequence[LimitCheck]) -> bool | None:
    """Return False if a limit is broken, True if all hold, and None if one cannot be told or there are none."""
    verdicts = {check.holds for check in checks}
    if False in verdicts:
        return False
    return True if verdicts == {True} else None


def _require_weight(later: pd.Series) -> None:
    require_weights(later, "file")
    if not later.any():
        raise InputError("file", f"every row's {later.name!r} is 0: give some row a weight")


def _list_what_needs_rows(problem: TabularProblem, preference: list[float], baseline: Baseline) -> list[str]:
    """Return warnings about what the audit leaves out because the model does not hold its rows."""
    if problem.has_rows:
        return []
    warnings = []
    if baseline.on_test is None:
        warnings.append("The test figures are left out: at a moved threshold, they need the model's rows.")
    if baseline.preference != preference:
        nearest = ", ".join(f"{weight:.4g}" for weight in baseline.preference)
        warnings.append(
            "The model does not hold its rows, so any test figures and the drift of the scores are those of the "
            f"nearest stored preference, {nearest}."
        )
    if problem.encoders:
        warnings.append(f"The drift of {format_list(list(problem.encoders))} is left out: it needs the model's rows.")
    return warnings


class _LaterColumns(TargetColumns):
    """A later file's columns, which need not hold the favourable class or the reference group."""

    def find_class(self, label: str, labels: pd.Series, field: str) -> str:
        """Return `label` as it is, whether or not the file holds it."""
        return label


def _read_targets(problem: TabularProblem, later: AppendedTable) -> tuple[pd.DataFrame, list[str]]:
    """Return each row's target for each objective, and warnings about stray values, which count as none.

    No row has a target for an objective whose columns the file lacks.
    """
    all_rows = pd.Series(True, later.table.frame.index)
    later_columns = _LaterColumns(
        later.table, (), all_rows, bands_settled=True, design_version=problem.fitted.design_version
    )
    targets, warnings = {}, []
    for objective, head in zip(problem.fitted.spec.objectives, problem.fitted.heads, strict=True):
        try:
            _, values = objective.targets(later_columns)
        except InputError as error:
            raise InputError("file", error.cause) from None
        if not set(objective.reserved_columns) <= set(later.columns):
            values = values.mask(all_rows)
        if isinstance(head, GroupedObjective):
            values = _order_known_first(values, head.groups)
        strays = _find_strays(head, values)
        if strays:
            count, columns = values.isin(strays).sum(), ", ".join(objective.reserved_columns)
            warnings.append(
                f"{columns}: {count:,} rows hold {format_list(strays, 5)}, which the model does not know. "
                f"They are too few to measure, and count in no figure of {objective.name!r}."
            )
            values = values.cat.remove_categories(strays)
        if isinstance(head, GroupedObjective) and POOLED in head.groups:
            values = _pool_rare_groups(values, head.groups)
        targets[objective.name] = values
    return pd.DataFrame(targets, all_rows.index), warnings


def _find_strays(head: TableObjective, values: pd.Series) -> list[str]:
    """Return the groups or classes that the model does not know, and that too few rows hold to be measured."""
    known = head.groups if isinstance(head, GroupedObjective) else head.list_known_labels(values)
    return [] if known is None else find_strays(values, known)


def _pool_rare_groups(groups: pd.Series, known: Sequence[str]) -> pd.Series:
    """Put the new groups that hardly any rows hold into the model's pooled one, as training did."""
    sizes = groups.value_counts(sort=False)
    rare = sizes.index[(sizes < FEWEST_ROWS_NAMED) & ~sizes.index.isin(known)]
    return groups.mask(groups.isin(rare), POOLED).cat.remove_categories(rare)


def _order_known_first(groups: pd.Series, known: Sequence[str]) -> pd.Series:
    """Order the groups' categories so that the model's own come first, as it spells them, and any new ones follow."""

    def key(group: str) -> tuple[str, ...]:
        return tuple(map(category_key, group.split(", ")))

    spellings = {key(group): group for group in known}
    present = groups.cat.remove_unused_categories()
    present = present.cat.rename_categories(lambda group: spellings.get(key(group), group))
    return present.cat.set_categories(list(dict.fromkeys([*known, *present.cat.categories])))


def _get_known_measures(problem: TabularProblem, point: Point, evidence: RowsEvidence) -> dict[str, float]:
    """Return the measures that have an estimate, by key.

    Others may have a number too, but a gap among one group, or a balanced accuracy over one class, means nothing.
    """
    measures = {key: estimate.value for key, estimate in evidence.headline.items()}
    pairs = zip(problem.description.objectives, point.objectives, strict=True)
    return measures | {objective.name: value for objective, value in pairs if objective.plotted.key in measures}


def _check_limit(limit: Limit, measures: dict[str, float], evidence: RowsEvidence) -> LimitCheck:
    """Say whether a limit holds, and whether it lies inside its measure's 95% interval."""
    key = limit.metric.key
    if key not in measures:
        verdict = f"This file cannot tell whether the model has {limit}."
        return LimitCheck(key=key, value=None, holds=None, within_chance=None, verdict=verdict)
    value, holds = measures[key], not limit.compute_excess(measures)
    # An objective's own name stands for one of its metrics, which is found by its value.
    estimates = [each for name, each in evidence.headline.items() if name.startswith(key) and each.value == value]
    within_chance = estimates[0].low < limit.bound < estimates[0].high if estimates else None
    verdict = f"{'Holds' if holds else 'Broken'}: {limit}. It is {limit.metric.format(value)}"
    verdict += ", which is within chance of the limit." if within_chance else "."
    return LimitCheck(key=key, value=value, holds=holds, within_chance=within_chance, verdict=verdict)


def _is_training_table(problem: TabularProblem, file: TableFile, row_count: int) -> bool:
    """Tell whether a file is the training file, or has the same rows in another format."""
    trained_on, sizes = problem.statistics.profile, problem.fitted.rows
    sheet, training_sheet = file.options.sheet, trained_on.options.sheet
    if trained_on.sha256 is None or (sheet and training_sheet and sheet != training_sheet):
        return False
    if hashlib.sha256(file.data).hexdigest() == trained_on.sha256:
        return True
    # Splitting the file as training did takes time, so only one of the very same size is tried.
    if row_count != sum(sizes.values()) - (sizes["validation"] if problem.is_cross_fitted else 0):
        return False
    try:
        problem.with_data(problem.fitted.spec, file.data, None)
    except InputError:
        return False
    return True


def _warn_of_missing_data(problem: TabularProblem, later: AppendedTable) -> list[str]:
    """Return warnings about the labels, groups and weights that the file lacks."""
    spec, rows = problem.fitted.spec, later.table.frame
    warnings = []
    reserved = dict.fromkeys(name for objective in spec.objectives for name in objective.reserved_columns)
    absent = [name for name in reserved if name not in later.columns]
    if absent:
        warnings.append(f"The file has no {format_list(absent)}, so the figures that need it are left out.")
    for name in sorted({task.column for task in spec.tasks}.intersection(later.columns)):
        blank = rows[name].isna().sum()
        if blank:
            warnings.append(f"{blank:,} rows have no {name!r}, and count only in the figures that need no label.")
    if spec.weights and spec.weights not in later.columns:
        warnings.append(f"The file has no {spec.weights!r}, so its rows count alike.")
    elif spec.weights:
        weightless = (rows[spec.weights] == 0).sum()
        if weightless:
            warnings.append(f"{weightless:,} rows have a weight of 0, and count in no figure.")
    if spec.split.group and spec.split.group not in later.columns:
        warnings.append(f"The file has no {spec.split.group!r}, so the intervals take its rows to be independent.")
    return warnings


def _measure_embedding_drifts(problem: TabularProblem, encoded: Tensor, weights: np.ndarray) -> list[Drift]:
    """Measure each embedded column's drift along the direction from the held-out rows' mean to the file's.

    The direction is cross-fitted: each random half of the rows is projected on the one that the other half gives.
    """
    encoding, held_count = problem.fitted.encoding, len(problem.held_rows.frame)
    inputs = torch.cat([problem.held.batch.inputs, encoded])
    is_later = torch.arange(len(inputs)) >= held_count
    first_half = torch.rand(len(inputs), generator=torch.Generator().manual_seed(0)) < 0.5
    drifts = []
    for index, column in enumerate(encoding.embedded, encoding.cell_count):
        embeddings = inputs[:, encoding.find_source_columns(inputs) == index].double()
        embeddings = embeddings - embeddings[:held_count].mean(dim=0)
        projections = torch.zeros(len(embeddings)).double()
        for half in (first_half, ~first_half):
            other_later, other_held = is_later & ~half, ~is_later & ~half
            later_mean = embeddings[other_later].sum(dim=0) / other_later.sum().clamp(min=1)
            direction = later_mean - embeddings[other_held].mean(dim=0)
            held_deviation = (embeddings[~is_later] @ direction).std().clamp(min=1e-30)
            projections[half] = embeddings[half] @ direction / held_deviation
        held, later = projections[:held_count], projections[held_count:]
        before = compute_histogram("number", pd.Series(held.numpy()), get_weights(problem.fitted, problem.held))
        drift = measure_drift(column.name, before, pd.Series(later.numpy()), weights)
        distance = later.mean().clamp(min=0)
        change = f"its {column.encoder.kind}s lie {distance:.1f} standard deviations from the held-out ones"
        drifts.append(drift.model_copy(update={"change": change}))
    return drifts
