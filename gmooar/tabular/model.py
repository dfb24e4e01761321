"""The trained model of a table."""

import math
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from gmooar import limits
from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.exportable import ExportableModel
from gmooar.core.goals import Chooser, Limit, build_fixed_limits
from gmooar.errors import InputError, MissingDataError, UnusualInputWarning
from gmooar.io.datasets import OptionsLike, ReadOptions, ScoredFile
from gmooar.io.table import TableFile
from gmooar.io.table_data import TableData, to_file_bytes
from gmooar.runtime.caching import shared_property
from gmooar.schema.goal import Goal, GoalLike
from gmooar.schema.preference import Preference
from gmooar.schema.results import Point, Prediction, RowPredictions, Split
from gmooar.tabular.analysis.audit import Baseline, audit_file
from gmooar.tabular.analysis.evidence import collect_evidence
from gmooar.tabular.analysis.explanations import Explainer
from gmooar.tabular.analysis.measuring import compute_score_histograms
from gmooar.tabular.analysis.stored_figures import StoredFigures
from gmooar.tabular.analysis.thresholding import set_thresholds
from gmooar.tabular.export.example_script import make_example_script
from gmooar.tabular.export.scored_file import score_file
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.report import Findings, render_report
from gmooar.tabular.results.audit import Audit
from gmooar.tabular.results.evidence import Evidence
from gmooar.tabular.results.explanations import Importances, RowReasons
from gmooar.tabular.selection import TableSelector
from gmooar.tabular.thresholds import Thresholds

_FIGURES_FILE = "figures.json"


class TableModel(ExportableModel):
    """A model of a table, which also explains, audits and moves its thresholds.

    A preference that is a list is a position on the slider, with one number for each objective: pass a point's
    `preference` as it is. A dict by name is loss weights in the losses' own units, as in a point's `weights`, so the
    same numbers mean another model. Weights beyond every slope of the front give its end, and an `OutOfRangeWarning`.

    `evidence`, `importances`, `reasons` and `report` need the validation and test rows, and raise MissingDataError
    if the model was loaded without them.
    """

    kind_name = "a table's model"
    exports_slider = True
    _figures: StoredFigures | None = None
    """Figures that replace the held-out rows, if the model was saved without them."""
    _as_saved: "TableModel | None" = None
    """The original model, which still has figures, if this one's threshold was moved without the rows."""

    @property
    def problem(self) -> TabularProblem:
        """The table's encoding and objectives, and its held-out rows if the model has them."""
        return cast(TabularProblem, self.conditioned.problem)

    @property
    def has_data(self) -> bool:
        """Whether it holds its validation and test rows, which a loaded model does only if it was given them."""
        return self.can_run and self.problem.has_rows

    def predict(self, inputs: Any = None, *, preference: Preference) -> RowPredictions:
        """Predict with the solution of a preference, and return a dict for each row.

        Args:
            inputs: A DataFrame, an array in the table's column order, or dicts from column to cell. No label is needed.
                An image cell holds a file's bytes or base64, a `Path` or a Pillow image.
            preference: A list, which is a position on the slider, or a dict of loss weights by name.

        Returns:
            A list with a dict for each row, by objective. A regression's entry has a `value`. A classification's has
            the `label`, the `probabilities` by class and, if a class is favourable, the `score`.

        Raises:
            InputError: If the rows cannot be read as the model's inputs, or one has a blank in a `score_column`.

        Warns:
            UnusualInputWarning: If a column is blank or unseen in every row, or typically 30 times larger or smaller
                than in training; if a number is over ten times as large as any that the column is known to hold; or if
                a `score_column` lies mostly outside its range in training. What chance explains gives no warning.
        """
        predictions: RowPredictions = super().predict(inputs, preference=preference)
        for warning in predictions.warnings:
            warnings.warn(warning, UnusualInputWarning, stacklevel=2)
        return predictions

    def trace(self, input: Any, preferences: Sequence[Preference]) -> list[Prediction]:
        """Return the prediction for one row, `input`, a dict from column to cell, at each of the `preferences`.

        A prediction among over two classes also has their `scores`, of which the highest decides.
        """
        table, conditioned = self.problem, self.conditioned
        vectors = conditioned.vectors([self._normalize(preference) for preference in preferences])
        outputs = table.outputs(conditioned.network, vectors, table.encode([input]))[:, 0]
        predictions = table.decode(outputs)
        for task in table.tasks:
            for prediction, details in zip(predictions, task.decode_details(outputs), strict=True):
                prediction[task.name] |= details
        return predictions

    def score(
        self,
        data: TableData,
        preference: Preference,
        options: OptionsLike | None = None,
        *,
        keep_format: bool = False,
        reasons: int = 0,
    ) -> ScoredFile:
        """Return a file's rows with their predictions, as comma-separated UTF-8 with decimal points.

        A cell that a spreadsheet would run as a formula gets a leading apostrophe.

        Args:
            data: A DataFrame, a path or a file's bytes.
            preference: A list, which is a position on the slider, or a dict of loss weights by name.
            options: How to read the file.
            keep_format: Whether a text file's cells stay as they are, and its separator and decimal mark are used.
            reasons: How many of each row's main reasons to add, each with its effect, between the `baseline` and the
                `other effects`. A declined row gets only those that counted against it. If none did beside the typical
                rows, it is compared with selected rows instead. The effects are on the score that decides, so they
                include any shift for fairness.

        Returns:
            The file's bytes as `csv`, and the `warnings` that `predict` would raise.

        Raises:
            InputError: If `reasons` is out of range, or the file cannot be read as the model's inputs.
        """
        table, weights = self.problem, self._normalize(preference)
        if not 0 <= reasons <= limits.REASONS:
            raise InputError("reasons", f"give a number from 0 to {limits.REASONS}")
        explain = partial(self._explainer.make_file_columns, weights, reasons=reasons) if reasons else None
        return score_file(table, self.conditioned, _open_file(data, options), weights, keep_format, explain)

    def with_threshold(self, threshold: Thresholds) -> Self:
        """Return a model with the same network, and a classification's threshold moved.

        Its predictions, export and audits follow. So do its figures, bounds and report if it holds its rows. If it
        does not, the new model has no figures and cannot be saved.

        Args:
            threshold: A probability, or one for each objective's name.

        Raises:
            InputError: If an objective has no threshold.
        """
        summary, conditioned = set_thresholds(self.problem, self.conditioned, self.summary, threshold)
        model = self._derive(summary, conditioned)
        if not self.has_data:
            model._as_saved = self._as_saved or self
        return model

    def evidence(
        self,
        preference: Preference,
        split: Split = "test",
        examples: int = 10,
        *,
        against: Preference | None = None,
    ) -> Evidence:
        """Return a solution's rates by group, with 95% intervals, and some example rows.

        A group's rates have Wilson intervals, which stay wide when a small group's rate is 0 or 1. Means have bootstrap
        intervals, or normal ones from 2,000 rows. A gap's interval covers every pair of groups, so it can include 0.

        Args:
            preference: A list, which is a position on the slider, or a dict of loss weights by name.
            split: The rows to measure on.
            examples: The most rows to give. First come those whose decision differs from the most accurate model's.
            against: A preference to compare decisions with, in place of the most accurate model.
        """
        table, point = self._require_rows("evidence"), self.evaluate(preference, split)
        if against is None:
            baselines = [each.preference for each in self._find_most_accurate()]
        else:
            baselines = [self._normalize(against)] * len(table.tasks)
        return collect_evidence(table, self.conditioned, baselines, point, self.summary.curve, split, examples)

    def importances(self, preference: Preference) -> Importances:
        """Measure how far each task's score moves when a column's cell is swapped for another row's.

        The mean is over up to 1,024 validation rows. An image or a text counts as one column.

        Args:
            preference: A list, which is a position on the slider, or a dict of loss weights by name.

        Returns:
            The importances at that preference, in the most accurate solution and, with two objectives, along the curve.
        """
        self._require_rows("importances")
        return self._explainer.compute_importances(self._normalize(preference), self._find_most_accurate())

    def reasons(self, inputs: Any, *, preference: Preference) -> list[RowReasons]:
        """Return how far each column moves each task's score from the baseline, for each row.

        The effects are Shapley values, estimated from 64 orders of the columns. They add up exactly to the score less
        the baseline, which is the mean score of 32 typical validation rows. The score is that of the favourable class.
        Without one, it is that of the second of two classes, or of the likeliest of more.

        A fair decision's score is adjusted to narrow a gap, and is no probability. Its `effects` include each column's
        part in that shift, so a column can count against a row whose probability it raises. `effects_without_shift`
        has the effects on the probability alone.

        Args:
            inputs: Rows, as `predict` takes them.
            preference: A list, which is a position on the slider, or a dict of loss weights by name.
        """
        rows = self._require_rows("reasons").encode(inputs)
        return self._explainer.compute_reasons(self._normalize(preference), rows)

    def audit(
        self,
        data: TableData,
        preference: Preference | None = None,
        goal: GoalLike | None = None,
        options: OptionsLike | None = None,
    ) -> Audit:
        """Measure a solution on a later file: its evidence, its drift, and whether the limits of `goal` hold.

        A new group is compared like any other. A `within` stands for the limit that it came to on validation.

        Drift is measured on the held-out rows' tenths or commonest categories, with all unnamed categories as one. For
        images and text, it is measured along the line between the old and the new embeddings' means. A model without
        its rows leaves that out, and takes its test figures and score drift from the nearest stored preference.

        Args:
            data: A DataFrame, a path or a file's bytes. Without labels, the audit gives what needs none.
            preference: The solution to audit. By default, the one that `goal` selects.
            goal: The arguments of `select`.
            options: How to read the file.

        Raises:
            InputError: If neither `preference` nor `goal` is given, `select` would refuse the goal, or the file lacks a
                column.
        """
        table, parsed_goal = self.problem, Goal.model_validate(dict(goal or {}))
        if preference is None and goal is None:
            raise InputError("preference", "say which model to audit: give its preference, or the goal that selects it")
        selection_warnings: list[str] = []
        if preference is None:
            selection = self.select(**dict(parsed_goal))
            preference = selection.point.preference
            selection_warnings = [] if selection.feasible else selection.warnings
        goal_limits, weights = self._get_limits(parsed_goal), self._normalize(preference)
        with_figures = self._as_saved or self
        baseline = with_figures._compute_baseline(table, weights)
        most_accurate = with_figures._find_most_accurate()
        if with_figures is not self:
            baseline = baseline._replace(on_test=None)
        file = _open_file(data, options)
        result = audit_file(table, self.conditioned, file, weights, baseline, most_accurate, goal_limits)
        result.warnings[:0] = selection_warnings
        return result

    def export(self, preference: Preference | None = None, *, slider: bool = False) -> bytes:
        """Return one solution as ONNX or, with `slider`, all of them. The preprocessing and encoders are inside.

        Args:
            preference: A list, which is a position on the slider, or a dict of loss weights by name.
            slider: Whether the graph takes the preference as one more input, `preference`: float32, with one number
                for each objective. It is checked against `predict` at ten preferences and the corners, to 1e-4.

        Raises:
            InputError: If both arguments or neither are given, or the model cannot be written so.
        """
        from gmooar.tabular.export import onnx_graph

        if slider == (preference is not None):
            raise InputError("preference", "give either a preference, or `slider=True` for a file that takes any")
        if preference is None:
            return onnx_graph.export_slider(self.problem, self.conditioned.network, self.summary)

        return onnx_graph.export(self.problem, self.conditioned.network, self._normalize(preference))

    def write_export(self, folder: Path, preference: Preference) -> str:
        """Write the export to `folder`, with an example script if images or texts must be prepared for it."""
        file_names = super().write_export(folder, preference)
        if not self.summary.encoders:
            return file_names
        (folder / "example.py").write_text(make_example_script(self.problem.fitted.encoding.kinds), "utf-8")
        return f"{file_names}, example.py"

    def report(self, preference: Preference, goal: GoalLike | None = None) -> str:
        """Return a self-contained HTML report. Given the `goal` that selected `preference`, it states the rule."""
        table, selection = self._require_rows("report"), self.selection_at(preference, goal)
        best, *others = self._find_most_accurate()
        findings = Findings(
            selection=selection,
            goal=None if goal is None else Goal.model_validate(dict(goal)),
            evidence=self.evidence(preference),
            importances=self.importances(preference),
            most_accurate=None if others else self.evaluate(best.preference, "test"),
        )
        return render_report(table, self.spec, self.summary, findings)

    def describe_saved_data(self) -> str:
        """Say in words which rows and columns the files hold with `include_data`."""
        return self.problem.describe_saved_rows()

    @shared_property
    def _selector(self) -> TableSelector:
        continuous = self.spec.method.continuous
        return TableSelector(self.summary, self._conditioned, continuous, self.has_data, self._figures)

    @shared_property
    def _explainer(self) -> Explainer:
        return Explainer(self._require_rows("reasons"), self.conditioned, self.summary.curve)

    def _require_rows(self, method: str) -> TabularProblem:
        if not self.problem.has_rows:
            raise MissingDataError(f"`{method}`")
        return self.problem

    def _find_most_accurate(self) -> list[Point]:
        return self._selector.find_most_accurate(tuple(task.name for task in self.problem.tasks))

    def _get_limits(self, goal: Goal) -> list[Limit]:
        if not goal.within:
            return build_fixed_limits(goal, self.summary.description)
        if not self.summary.curve:
            raise MissingDataError("`within` at a moved threshold")
        return Chooser(goal, self.summary.description, self.summary.curve).limits

    def _compute_baseline(self, table: TabularProblem, preference: list[float]) -> Baseline:
        """Return what an audit compares with: a solution's test figures and the histograms of its scores."""
        if self._figures is not None:
            nearest = min(self._figures.points, key=lambda point: math.dist(point.test.preference, preference))
            return Baseline(nearest.test.preference, nearest.test, nearest.scores)
        conditioned = self.conditioned
        (on_test,) = conditioned.points([preference], "test")
        outputs = table.outputs(conditioned.network, conditioned.vectors([preference]), table.held.batch.inputs)
        return Baseline(preference, on_test, compute_score_histograms(table, outputs))

    def _make_extra_files(self, include_data: bool) -> dict[str, bytes]:
        if include_data:
            return {}
        if not self.summary.curve:
            raise MissingDataError("saving it with a moved threshold")
        figures = self._figures or StoredFigures.compute(self.problem, self.conditioned, self.summary)
        return {_FIGURES_FILE: figures.model_dump_json().encode()}

    def _finish_opening(self, files: Mapping[str, bytes]) -> Self:
        if self.can_run and not self.has_data:
            self._figures = StoredFigures.model_validate_json(files[_FIGURES_FILE])
        return self._rescore_if_outdated()

    def _restore_data(self, data: "TableData | None", test_data: "TableData | None") -> Self:
        if self.spec.problem.dataset_name is None:
            with suppress(InputError):  # a built-in table is public, but may not be on this machine
                return self._attach_data(None, None)
            return self
        return self if data is None else self._attach_data(data, test_data)

    def _attach_data(self, data: "TableData | None", test_data: "TableData | None") -> Self:
        spec: Any = self.spec.problem
        table, conditioned = self.problem.with_data(spec, data, test_data), self.conditioned
        model = self._derive(self.summary, ConditionedModel(table, conditioned.network, conditioned.recipe))
        return model._rescore_if_outdated()

    def _rescore_if_outdated(self) -> Self:
        """Score the stored points again if they lack a metric that was added after the model was saved."""
        if self.has_data and self.problem.description.metrics.keys() - self.summary.description.metrics.keys():
            return self.with_threshold({})  # moves no threshold, but scores every stored point anew
        return self


def _open_file(data: TableData, options: OptionsLike | None) -> TableFile:
    return TableFile(to_file_bytes(data), ReadOptions.model_validate(options or {}))
