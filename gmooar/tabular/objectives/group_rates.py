"""How one model's decisions treat each group."""

from collections.abc import Sequence

from torch import Tensor

from gmooar.tabular.analysis.bounds import Rates
from gmooar.tabular.analysis.intervals import compute_rate_interval
from gmooar.tabular.objective_specs.base import FEW_ROWS
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.results.evidence import Estimate, Group

_CALIBRATION_BANDS = 10


def measure_group_rates(
    names: Sequence[str], selected: Tensor, probability: Tensor, cells: Target, labelled: Target
) -> list[Group]:
    """Measure each group's selection, true positive and false positive rates, and its calibration.

    Args:
        names: The groups' names.
        selected: Whether each row gets the favourable outcome, shape (rows,).
        probability: Each row's probability of that outcome, shape (rows,).
        cells: A fairness objective's target, which encodes each row's group and label.
        labelled: The same target, restricted to the rows that have a label.
    """
    group, positive = cells.values.long() // 2, cells.values % 2

    def sum_by_group(values: Tensor) -> Tensor:
        return values.new_zeros(*values.shape[:-1], len(names)).index_add(-1, group, values)

    def estimate_rates(among: Target) -> list[Estimate | None]:
        counts = Rates(*among.sum_hits(selected[None], sum_by_group))
        return [
            compute_rate_interval(rate * rows, rows) for rate, rows in zip(counts.rates[0], counts.rows[0], strict=True)
        ]

    def divide_by_sizes(totals: Tensor, among: Target) -> list[float | None]:
        sizes = sum_by_group(among.apply_weights(among.mask)).tolist()
        return [total / size if size else None for total, size in zip(totals.tolist(), sizes, strict=True)]

    band = (probability * _CALIBRATION_BANDS).long().clamp(max=_CALIBRATION_BANDS - 1)
    residuals = probability.new_zeros(len(names), _CALIBRATION_BANDS)
    residuals.index_put_((group, band), labelled.apply_weights(probability - positive), accumulate=True)
    columns: dict[str, Sequence[object]] = {
        "name": names,
        "rows": sum_by_group(cells.mask).tolist(),
        "positives": sum_by_group(labelled.mask * positive).tolist(),
        "selection_rate": estimate_rates(cells),
        "true_positive_rate": estimate_rates(labelled.restrict_to(positive)),
        "false_positive_rate": estimate_rates(labelled.restrict_to(1 - positive)),
        "mean_probability": divide_by_sizes(sum_by_group(cells.apply_weights(probability)), cells),
        "positive_share": divide_by_sizes(sum_by_group(labelled.apply_weights(positive)), labelled),
        "calibration_error": divide_by_sizes(residuals.abs().sum(dim=1), labelled),
    }
    return [
        Group.model_validate({field: values[index] for field, values in columns.items()}) for index in range(len(names))
    ]


def warn_of_small_groups(groups: Sequence[Group], rows: str, favourable: str) -> list[str]:
    """Return a warning for each group that has too few rows, or too few of either label.

    Args:
        groups: The groups' rates.
        rows: What the warnings call the rows, such as "test".
        favourable: The name of the favourable class.
    """
    has_labels = any(group.positive_share is not None for group in groups)
    warnings = []
    for group in groups:
        fewest = min(group.positives, group.rows - group.positives) if has_labels else group.rows
        if fewest < FEW_ROWS:
            positives = f", {group.positives:,} of them labelled {favourable!r}" if has_labels else ""
            warnings.append(
                f"Group {group.name!r} has {group.rows:,} {rows} rows{positives}: too few for its rates to be sure."
            )
    return warnings
