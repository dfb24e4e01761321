"""Puts a table's cards together."""

from gmooar.schema.results import Point, Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import side_by_side
from gmooar_dashboard.panels.base import Context, Evaluation, Layout, Panel, Query
from gmooar_dashboard.panels.table import audit, evidence, explanations, export, flips, row_editor

_EXAMPLE_ROWS = 8
_MOST_ENDS = 4  # each takes a search


class TablePanel(Panel):
    """Shows held-out rows, intervals, groups and explanations, and offers the export, scoring and an audit."""

    limits_any_metric = True
    offers_confidence = True
    offers_axes = True
    warns_if_dominated = True

    def build(self, context: Context) -> Layout:
        """Build a table's cards. For a model with encoders, the row editor comes first."""
        run = context.run
        thresholds = context.summary.thresholds
        tasks = row_editor.get_tasks(run)
        first = row_editor.fetch_first_row(run, thresholds)
        predictions = context.build_predictions_card()
        editor = row_editor.layout(run, first)
        importances = explanations.layout([task.name for task in tasks])
        if context.summary.encoders:  # the user came to try an image or a text, so the editor is right under the slider
            cards = [editor]
            if any(task.column_of_classes for task in tasks):
                cards.append(flips.layout())
            cards.append(predictions)
            if len(first.inputs) > 1:
                cards.append(importances)
        else:
            cards = [predictions, importances, editor]
        cards += [side_by_side(export.layout(run, thresholds, first.inputs), context.pins), audit.layout()]
        return Layout(cards)

    def find_ends(self, run: Run, summary: Summary) -> dict[int, Point]:
        """Ask for each task's most accurate model, which is the one that the evidence and the report compare with."""
        names = {task.name for task in row_editor.get_tasks(run)}
        tasks = {index: each for index, each in enumerate(summary.description.objectives) if each.name in names}
        if len(tasks) > _MOST_ENDS or all(point.constant for point in summary.curve):
            return {}
        client = get_client(summary.thresholds)
        return {index: client.select(run.id, minimize=task.plotted.key).point for index, task in tasks.items()}

    def evaluate(self, query: Query) -> Evaluation:
        """Fetch the metrics on both splits, and the evidence and example rows of the one that is shown."""
        client = get_client(query.thresholds)
        found = client.evidence(query.run_id, query.preference, query.split, examples=_EXAMPLE_ROWS)
        validation = found.point if query.split == "validation" else client.evaluate(query.run_id, query.preference)
        test = found.point if query.split == "test" else client.evaluate(query.run_id, query.preference, "test")
        return Evaluation(
            validation,
            test,
            predictions=evidence.build_details(query.description, found),
            remarks=evidence.build_summary(found),
            rows=[row_editor.to_editable(example) for example in found.examples],
        )
