"""The card that audits the chosen model on a later file."""

from typing import Any

from dash import State, html

from gmooar.schema.description import Description
from gmooar.tabular.results.audit import Audit
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card, drop_zone, error_alert, hint, table, warning_notes
from gmooar_dashboard.panels.base import Choice, describe_choice, tie_to_choice
from gmooar_dashboard.panels.table import evidence, file_drop


def layout() -> Node:
    """Build the card."""
    return card(
        "Audit it on later rows",
        drop_zone(
            "audit-file", "Audit a file", "With or without labels: its figures, its limits and what has drifted."
        ),
        *file_drop.build_results("audit", "Auditing…"),
    )


def _build_verdicts(audit: Audit) -> list[Node]:
    if not audit.limits:
        return [hint("This choice has no limits to check. To have some checked, choose the model by a limit.")]
    return [
        html.P(limit.verdict, className="rule") if limit.holds else error_alert(limit.verdict)
        for limit in audit.limits
        if limit.holds is not None
    ]


def _build_measures(audit: Audit, description: Description) -> Node:
    rows = []
    for metric in description.reported:
        if metric.key in audit.measures:
            on_test = metric.format(audit.on_test[metric.key]) if metric.key in audit.on_test else ""
            rows.append([metric.label, on_test, evidence.format_measure(metric, audit, audit.measures)])
    return table("Audited figures", ["Measure", "On test", "In this file, 95% interval"], rows)


def _build_drift(audit: Audit) -> Node:
    labelled = [(f"The score of {drift.column}", drift) for drift in audit.score_drift]
    labelled += [(drift.column, drift) for drift in audit.drift]
    rows = []
    for label, drift in labelled:
        level = drift.level if drift.level == "stable" else html.Span(drift.level, className="changed")
        rows.append([label, f"{drift.psi:.3f}", level, drift.change])
    return html.Div(table("Drift", ["Column", "PSI", "Level", "Largest change"], rows), className="capped")


def _build_result(name: str, choice: Choice, audit: Audit, description: Description) -> list[Node]:
    return [
        html.P([html.Strong(name), f": {audit.rows:,} rows, at {describe_choice(choice)}."]),
        *_build_verdicts(audit),
        *warning_notes(audit.warnings),
        _build_measures(audit, description),
        *evidence.build_group_tables(audit, "this file"),
        html.H3("Drift since the held-out rows"),
        _build_drift(audit),
        hint("The population stability index is moderate from 0.1 and major from 0.25, unless chance explains it."),
    ]


def _audit_file(file: file_drop.DroppedFile, description: dict[str, Any]) -> Node:
    choice = file.choice
    client = get_client(choice["thresholds"])
    audit = client.audit(file.run_id, file.data, choice["preference"], choice["goal"], file.options)
    result = _build_result(file.name, choice, audit, Description.model_validate(description))
    otherwise = f"{file.name} was audited for another model. Drop it again to audit this one."
    return tie_to_choice("audit", choice, result, otherwise)


file_drop.register("audit", "audit", _audit_file, State("explore-description", "data"))
