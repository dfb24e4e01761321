"""An audit in a terminal."""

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
    """Audits a model on a later file, and prints what it found."""
    table: TableModel = require_method(model, "audit")
    chosen = None if preference is None else preferences.parse(preference)
    found = table.audit(file, chosen, None if goal == Goal() else goal, ReadOptions.model_validate_json(read))
    if as_json:
        print(found.model_dump_json())
    else:
        _show(found, model.summary.description)
    for warning in found.warnings:
        console.err.print(f"Note: {warning}")
    return found


def _show(found: Audit, description: Description) -> None:
    caption = f"{found.rows:,} rows, at the preference {preferences.format_preference(found.preference)}"
    measures = Table("Measure", Column("Test", justify="right"), Column("This file", justify="right"), caption=caption)
    for metric in description.reported:
        if metric.key in found.measures:
            on_test = metric.format(found.on_test[metric.key]) if metric.key in found.on_test else ""
            measures.add_row(metric.label, on_test, metric.format(found.measures[metric.key]))
    drifts = Table("Drift of", Column("PSI", justify="right"), "Level", "Largest change")
    shown = [each for place, each in enumerate(found.drift) if place < _DRIFTS_SHOWN or each.level != "stable"]
    for name, each in [*((f"{e.column} (score)", e) for e in found.score_drift), *((e.column, e) for e in shown)]:
        drifts.add_row(name, f"{each.psi:.3f}", each.level, each.change)
    console.out.print(measures, drifts)
    for limit in found.limits:
        console.out.print(limit.verdict)
