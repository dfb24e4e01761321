"""`gmooar audit`: prints an audit in a terminal."""

from pathlib import Path
from typing import TYPE_CHECKING

from rich.table import Column, Table

from gmooar.core.model_kinds import require_method
from gmooar.io.datasets import ReadOptions
from gmooar.schema import preference as preferences
from gmooar.schema.description import Description
from gmooar.schema.goal import Goal
from gmooar.tabular.results.audit import Audit
from gmooar_cli import console

if TYPE_CHECKING:
    from gmooar.core.model import Model
    from gmooar.tabular.model import TableModel

_DRIFTS_SHOWN = 10


def audit(model: "Model", file: Path, preference: str | None, goal: Goal, read: str, as_json: bool) -> Audit:
    """Audit a model on a later file, and print the result.

    Args:
        model: A table's model.
        file: The later table, with or without labels.
        preference: Comma-separated weights, or None for those that `goal` selects.
        goal: The limits to check, which may be empty.
        read: The file's `ReadOptions`, as JSON.
        as_json: Whether to print JSON in place of tables.

    Returns:
        The audit.
    """
    table: TableModel = require_method(model, "audit")
    chosen = None if preference is None else preferences.parse_preference(preference)
    found = table.audit(file, chosen, None if goal == Goal() else goal, ReadOptions.model_validate_json(read))
    if as_json:
        print(found.model_dump_json())
    else:
        _show(found, model.summary.description)
    for warning in found.warnings:
        console.err.print(f"Note: {warning}")
    return found


def _show(found: Audit, description: Description) -> None:
    caption = f"{found.rows:,} rows, at the preference {preferences.describe_preference(found.preference)}"
    measures = Table("Measure", Column("Test", justify="right"), Column("This file", justify="right"), caption=caption)
    for metric in description.reported:
        if metric.key in found.measures:
            on_test = metric.format(found.on_test[metric.key]) if metric.key in found.on_test else ""
            measures.add_row(metric.label, on_test, metric.format(found.measures[metric.key]))
    drifts = Table("Drift of", Column("PSI", justify="right"), "Level", "Largest change")
    for drift in found.score_drift:
        drifts.add_row(f"{drift.column} (score)", f"{drift.psi:.3f}", drift.level, drift.change)
    for rank, drift in enumerate(found.drift):
        if rank < _DRIFTS_SHOWN or drift.level != "stable":
            drifts.add_row(drift.column, f"{drift.psi:.3f}", drift.level, drift.change)
    console.out.print(measures, drifts)
    for limit in found.limits:
        console.out.print(limit.verdict)
