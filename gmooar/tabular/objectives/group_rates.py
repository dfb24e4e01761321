"""How one model's decisions treat each group."""

from collections.abc import Sequence

from torch import Tensor

from gmooar.tabular.analysis.bounds import Rates
from gmooar.tabular.analysis.intervals import rate_interval
from gmooar.tabular.objective_specs.base import FEW_ROWS
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.results.evidence import Estimate, Group

_CALIBRATION_BANDS = 10


def group_rates(
    names: Sequence[str], selected: Tensor, probability: Tensor, cells: Target, labelled: Target
) -> list[Group]:
    """`cells` is a fairness objective's target, and `labelled` the same for the rows that have a label."""
    group, good = cells.values.long() // 2, cells.values % 2

    def by_group(rows: Tensor) -> Tensor:
        return rows.new_zeros(*rows.shape[:-1], len(names)).index_add(-1, group, rows)

    def rates(among: Target) -> list[Estimate | None]:
        found = Rates(*among.sums(selected[None], by_group))
        return [rate_interval(rate * rows, rows) for rate, rows in zip(found.rates[0], found.rows[0], strict=True)]

    def means(totals: Tensor, among: Target) -> list[float | None]:
        sizes = by_group(among.weighed(among.counted)).tolist()
        return [total / size if size else None for total, size in zip(totals.tolist(), sizes, strict=True)]

    band = (probability * _CALIBRATION_BANDS).long().clamp(max=_CALIBRATION_BANDS - 1)
    surplus = probability.new_zeros(len(names), _CALIBRATION_BANDS)
    surplus.index_put_((group, band), labelled.weighed(probability - good), accumulate=True)
    columns: dict[str, Sequence[object]] = {
        "name": names,
        "rows": by_group(cells.counted).tolist(),
        "positives": by_group(labelled.counted * good).tolist(),
        "selection_rate": rates(cells),
        "true_positive_rate": rates(labelled.only(good)),
        "false_positive_rate": rates(labelled.only(1 - good)),
        "mean_probability": means(by_group(cells.weighed(probability)), cells),
        "positive_share": means(by_group(labelled.weighed(good)), labelled),
        "calibration_error": means(surplus.abs().sum(dim=1), labelled),
    }
    return [Group.model_validate(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def too_few_rows(groups: Sequence[Group], rows: str, good: str) -> list[str]:
    labelled = any(group.positive_share is not None for group in groups)
    return [
        f"Group {group.name!r} has {group.rows:,} {rows} rows"
        + f", {group.positives:,} of them labelled {good!r}" * labelled
        + ": too few for its rates to be sure."
        for group in groups
        if (min(group.positives, group.rows - group.positives) if labelled else group.rows) < FEW_ROWS
    ]
