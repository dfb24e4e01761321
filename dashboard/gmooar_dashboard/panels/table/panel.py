"""Puts a table's cards together."""

from gmooar.schema.description import Description, Metric
from gmooar.schema.goal import aim_for_best
from gmooar.schema.results import Point, Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import Node, card
from gmooar_dashboard.panels.base import Panel, Query, Sections, place_answer
from gmooar_dashboard.panels.table import audit, evidence, examples, explanations, export, flips, row_editor

_EXAMPLE_ROWS = 8
_MOST_ENDS = 4  # each takes a search


class TablePanel(Panel):
    """Shows groups, intervals, explanations and held-out rows, and offers an audit, the export and scoring."""

    offers_confidence = True
    offers_axes = True

    def build(self, run: Run, summary: Summary) -> Sections:
        """Build a table's cards. With encoders, the user came to try an image or a text, so it opens there."""
        tasks = row_editor.get_tasks(run)
        # Cross-fitted validation rows are predicted out of fold, so the model that ships may decide one otherwise.
        tries_test_rows = summary.cross_fitted
        first = row_editor.fetch_first_row(run, "test" if tries_test_rows else "validation", summary.thresholds)
        check: list[Node] = [place_answer("check")]
        if len(first.inputs) > 1:
            check.append(explanations.layout([task.name for task in tasks]))
        try_it = [row_editor.layout(run, first, only_decides=summary.algorithm is not None)]
        if summary.encoders and any(task.column_of_classes for task in tasks):
            try_it.append(flips.layout())
        return Sections(
            check=[*check, audit.layout()],
            try_it=[*try_it, card("More rows to try", place_answer("try"))],
            ship=export.layout(run, first.inputs),
            opens_at="try" if summary.encoders else "choose",
            with_split=("check",) if tries_test_rows else ("check", "try"),
        )

    def answer(self, run_id: str, description: Description, query: Query) -> list[Node]:
        """Fetch the evidence on the split that is shown: its groups and intervals to check, or its rows to try."""
        client = get_client(query["thresholds"])
        if query["section"] == "check":
            return evidence.build_cards(description, client.evidence(run_id, query["preference"], query["split"], 0))
        return examples.build(client.evidence(run_id, query["preference"], query["split"], _EXAMPLE_ROWS))

    def list_figures(self, description: Description) -> list[Metric]:
        """List the headline metrics. The others are under "check", with their intervals."""
        return description.headline_metrics

    def find_ends(self, run: Run, summary: Summary) -> dict[int, Point]:
        """Ask for each task's most accurate model, which is the one that the evidence and the report compare with."""
        names = {task.name for task in row_editor.get_tasks(run)}
        tasks = {index: each for index, each in enumerate(summary.description.objectives) if each.name in names}
        if len(tasks) > _MOST_ENDS or all(point.constant for point in summary.curve):
            return {}
        client = get_client(summary.thresholds)
        return {index: client.select(run.id, **aim_for_best(task.plotted)).point for index, task in tasks.items()}
