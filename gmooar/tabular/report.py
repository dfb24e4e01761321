"""The report on one solution of a table's model."""

import shlex
from typing import Any, NamedTuple

from gmooar.core.report import format_flags, format_limit_flags, format_ship_command, load_template, render_page
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.preference import format_preference
from gmooar.schema.results import Point, Summary
from gmooar.schema.run import RunSpec
from gmooar.tabular.export.example_script import make_example_script
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.results.evidence import AMOUNT, GAP, RATE, Evidence
from gmooar.tabular.results.explanations import Importances
from gmooar.tabular.spec import TableSpec


class Findings(NamedTuple):
    """What a table's report says of its chosen solution.

    Attributes:
        selection: The solution, and the rule that chose it.
        goal: The goal behind that rule, or None if the solution was chosen by preference.
        evidence: Its rates and intervals on the test split.
        importances: How much each column matters to it.
        most_accurate: The most accurate solution's test figures, or None if there are several tasks.
    """

    selection: Selection
    goal: Goal | None
    evidence: Evidence
    importances: Importances
    most_accurate: Point | None


def render_report(problem: TabularProblem, spec: RunSpec, summary: Summary, findings: Findings) -> str:
    """Return the report as one HTML page.

    Args:
        problem: The model's problem, which must hold its validation and test rows.
        spec: The spec of the run that trained the model.
        summary: The model's summary.
        findings: What was measured of the chosen solution.
    """
    fitted, goal = problem.fitted, findings.goal or Goal()
    preference = findings.selection.point.preference
    audit_flags = ["--preference", format_preference(preference), *format_flags("threshold", summary.thresholds)]
    return render_page(
        load_template("gmooar.tabular", "report.html"),
        spec,
        summary,
        findings.selection,
        _make_shown_spec(problem, spec),
        table=fitted.spec,
        limited=goal.limited,
        decides=any(task.decides for task in problem.tasks),
        favourable={task.name: task.metadata["favourable"] for task in problem.tasks if "favourable" in task.metadata},
        thresholds=problem.thresholds,
        group_titles={each.name: f"{each.name}: by {' and '.join(each.grouping)}" for each in fitted.spec.objectives},
        periods=fitted.periods,
        profile=problem.held_rows.profile,
        evidence=findings.evidence,
        importances=findings.importances,
        most_accurate=findings.most_accurate,
        rate=RATE,
        gap=GAP,
        amount=AMOUNT,
        has_decision_layer=problem.settings.is_shifted,
        probabilities_are_shifted=all(task.scorer_start is None for task in problem.tasks),
        is_cross_fitted=problem.is_cross_fitted,
        held_shares={task.name: getattr(task, "selection_rate", None) for task in problem.tasks},
        trained_thresholds=summary.trained_thresholds,
        has_trees=bool(fitted.scorer.forests),
        inputs=fitted.encoding.kinds,
        example=make_example_script(fitted.encoding.kinds),
        ship_command=format_ship_command(preference, findings.goal, summary.thresholds),
        audit_command=shlex.join(["gmooar", "audit", "model", "later.csv", *audit_flags, *format_limit_flags(goal)]),
    )


def _make_shown_spec(problem: TabularProblem, spec: RunSpec) -> dict[str, Any]:
    """Return the spec with file names in place of a user's uploads and paths."""
    shown = spec.model_dump(mode="json", exclude_none=True)
    if isinstance(spec.problem, TableSpec):
        suffix = "zip" if "image" in problem.fitted.encoding.kinds.values() else "csv"
        shown["problem"]["dataset"] = f"table.{suffix}"
        shown["problem"]["read"] = problem.held_rows.profile.options.model_dump(exclude_defaults=True)
        if problem.fitted.spec.test_dataset:
            shown["problem"]["test_dataset"] = f"test.{suffix}"
    return shown
