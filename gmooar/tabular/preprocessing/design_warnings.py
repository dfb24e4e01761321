"""Warn about a table problem that would train, but mislead."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from gmooar.formatting import format_list
from gmooar.io.table import Table
from gmooar.tabular.objective_specs.base import FEW_ROWS
from gmooar.tabular.preprocessing.design import Design
from gmooar.tabular.preprocessing.targets import TargetColumns, find_tertile_cuts, format_band_names

_SAMPLE_ROWS = 10_000
_PROXY_ACCURACY = 0.75  # halfway from chance to certainty


def list_design_warnings(design: Design) -> list[str]:
    """List what `design` leaves out or what would mislead, with about one line for each kind of trouble.

    A model stores these lines. So they name columns, and classes and groups as `design.targets` has them, but no cell.
    """
    table, validation = design.table, design.targets.loc[design.splits["validation"]]
    inputs = [name for name in design.inputs if name not in design.spec.encoders]
    sample = table.frame.loc[design.splits["train"][:_SAMPLE_ROWS], inputs]
    bins = {name: _discretize(values) for name, values in sample.items()}
    warnings = design.notes + _check_leaks(design, sample, bins) + _check_proxies(design, sample.index, bins)
    warnings += _check_numeric_groups(design, table)
    warnings += _check_tiny_groups(design, validation)
    warnings += _check_few_labels(design, validation)
    for objective in design.spec.objectives:
        warnings += objective.find_warnings(validation)
    return list(dict.fromkeys(warnings))


def _check_few_labels(design: Design, validation: pd.DataFrame) -> list[str]:
    counts = validation[[task.name for task in design.spec.tasks]].count()
    few = counts[counts < min(FEW_ROWS, len(validation))]
    if few.empty:
        return []
    if len(few) == 1:
        rows = f"Only {few.iloc[0]:,} validation rows"
        return [f"{rows} have a label for {few.index[0]!r}, so its figures are mostly chance."]
    rows = f"At most {few.max():,} validation rows"
    return [f"{rows} have a label for each of {format_list(list(few.index), 5)}, so their figures are mostly chance."]


def _check_numeric_groups(design: Design, table: Table) -> list[str]:
    warnings = []
    for objective in design.spec.objectives:
        for name, cuts in objective.grouping.items():
            column = table.columns[name]
            if column.kind != "number" or column.distinct <= 2:
                continue
            if cuts is None:
                warnings.append(
                    f"Each of the {column.distinct} numbers in {name!r} is a group. If they are amounts and not "
                    "codes, say with `bands` where to cut them."
                )
            elif cuts == find_tertile_cuts(table.frame[name], design.spec.design_version):  # the default, filled in
                warnings.append(
                    f"{name!r} is cut into thirds, as far as its values allow: {'; '.join(format_band_names(cuts))}. "
                    "Choose other cuts with `bands` or, if its numbers are codes, make its kind `category`."
                )
    return list(dict.fromkeys(warnings))


def _check_leaks(design: Design, sample: pd.DataFrame, bins: Mapping[str, np.ndarray]) -> list[str]:
    """Warn about inputs that, each on its own, nearly determine a task's target."""

    def gives_away(name: str, labels: pd.Series) -> bool:
        if labels.dtype == "category":
            return _compute_relative_error(bins[name][labels.notna()], labels.dropna()) < 0.1
        values = sample[name]
        return values.dtype == "float64" and values.nunique() > 1 and abs(values.corr(labels)) > 0.995

    found = []
    for task in design.spec.tasks:
        labels = design.targets.loc[sample.index, task.name]
        names = [name for name in sample if gives_away(name, labels)]
        if names:
            verb = "alone nearly gives" if len(names) == 1 else "each nearly give"
            found.append(f"{format_list(names, 5)} {verb} {task.column!r} away")
    if not found:
        return []
    leaks = format_list(list(dict.fromkeys(found)), 5, str)
    return [f"{leaks}. If a column is not known at the time of the decision, leave it out with `ignore`."]


def _check_proxies(design: Design, rows: pd.Index, bins: Mapping[str, np.ndarray]) -> list[str]:
    """Warn about inputs that, each on its own, reveal a row's group to a model that is not told it."""
    if design.spec.group_use == "known":
        return []
    columns = TargetColumns(design.table, (), pd.Series(design.table.frame.index.isin(rows)), bands_settled=True)
    grouping: dict[str, list[float] | None] = {}
    for objective in design.spec.objectives:
        grouping |= objective.grouping
    warnings = []
    for column, cuts in grouping.items():
        _, _, groups = columns.read_groups([column], {column: cuts} if cuts else {})
        groups = groups.loc[rows]
        known = groups.notna().to_numpy()
        accuracies = {name: _compute_proxy_accuracy(codes[known], groups[known]) for name, codes in bins.items()}
        proxies = [name for name, accuracy in accuracies.items() if accuracy]
        proxies.sort(key=lambda name: -accuracies[name])
        if proxies:
            best = proxies[0]
            warnings.append(
                f"{format_list(proxies, 5)} can stand in for {column!r}: {best!r} alone tells a group from the others "
                f"with a balanced accuracy of {accuracies[best]:.0%}. The model may use such a proxy, though it never "
                f"sees {column!r}. If that is not allowed, leave it out with `ignore`."
            )
    return warnings


def _discretize(values: pd.Series) -> np.ndarray:
    """Give each row a bin: its category, or a quantile of its numbers. Missing cells share a bin."""
    if values.dtype != "category":
        values = (values.rank(pct=True) * min(len(values) // 8, 200)).round()
    return pd.factorize(values, use_na_sentinel=False)[0]


def _count_by_half(bins: np.ndarray, labels: pd.Series) -> np.ndarray:
    """Count the rows with each bin and label, in each half of the rows: shape (2, bins, labels)."""
    counts = np.zeros((2, bins.max(initial=0) + 1, len(labels.cat.categories)), int)
    half = (np.arange(len(bins)) >= len(bins) // 2).astype(int)
    np.add.at(counts, (half, bins, labels.cat.codes.to_numpy()), 1)
    return counts


def _compute_relative_error(bins: np.ndarray, labels: pd.Series) -> float:
    """Compute the errors of predicting each bin's commonest label, relative to those of a constant prediction.

    Both are fitted on one half of the rows and tested on the other.
    """
    fitting, testing = _count_by_half(bins, labels)
    commonest = fitting.sum(axis=0).argmax()
    predicted = np.where(fitting.any(axis=1), fitting.argmax(axis=1), commonest)
    correct = testing[np.arange(len(predicted)), predicted].sum()
    return float(testing.sum() - correct + 1) / float(testing.sum() - testing[:, commonest].sum() + 1)


def _compute_proxy_accuracy(bins: np.ndarray, groups: pd.Series) -> float:
    """Compute the best balanced accuracy with which the bins tell one group from the rest.

    The rule is fitted on one half of the rows and tested on the other. The result is 0 unless it is clearly high enough
    to show a proxy.
    """
    members = _count_by_half(bins, groups)
    others = members.sum(axis=2, keepdims=True) - members
    member_totals = members.sum(axis=1, keepdims=True).clip(min=1)
    other_totals = others.sum(axis=1, keepdims=True).clip(min=1)
    fitting, testing = members / member_totals - others / other_totals
    accuracy = 0.5 + (testing * (fitting > 0)).sum(axis=0) / 2
    margin = np.sqrt(1 / member_totals[1, 0] + 1 / other_totals[1, 0]) / 2  # two standard errors, at most
    return float(accuracy[accuracy - margin >= _PROXY_ACCURACY].max(initial=0))


def _check_tiny_groups(design: Design, validation: pd.DataFrame) -> list[str]:
    by_name = {objective.name: objective for objective in design.spec.objectives}
    found = []
    for objective in by_name.values():
        if not objective.grouping:
            continue
        counted, what = objective.select_compared_rows(validation, by_name)
        sizes = counted[objective.name].value_counts()
        tiny = sizes.index[sizes < FEW_ROWS].tolist()
        if tiny:
            found.append(
                f"{objective.name!r} rests on fewer than {FEW_ROWS} {what} in validation for {format_list(tiny, 5)}"
            )
    if not found:
        return []
    gaps = "its gap is" if len(found) == 1 else "their gaps are"
    remedy = "Merge groups in the file, name the larger ones in `compare`, or give validation a larger share."
    return [f"{format_list(found, 3, str)}, so {gaps} mostly chance. {remedy}"]
