"""Training, predicting and shipping with no server."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from rich.table import Column, Table

import gmooar
from gmooar.core.model_kinds import require_method
from gmooar.errors import InputError, WrongDataError
from gmooar.io.datasets import ReadOptions
from gmooar.runtime import once
from gmooar.schema import preference as preferences
from gmooar.schema.description import Description
from gmooar.schema.goal import Goal
from gmooar.schema.results import Point
from gmooar.schema.run import RunSpec
from gmooar.storage.model_folder import read_manifest
from gmooar.tabular import thresholds
from gmooar_cli import console

if TYPE_CHECKING:
    from gmooar.core.exportable import ExportableModel
    from gmooar.tabular.model import TableModel


def _require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise InputError("--out", f"{folder} already holds files: name a new or empty folder")


def _show(description: Description, points: dict[str, Point], first_column: str, caption: str) -> None:
    metrics = description.headline_metrics
    columns = [Column(metric.label, justify="right") for metric in metrics]
    table = Table(first_column, *columns, caption=caption)
    for name, point in points.items():
        cells = [description.format_measure(point, metric.key) for metric in metrics]
        table.add_row(name, *cells)
    console.out.print(table)


def train(spec_file: Path, out: Path, include_data: bool) -> None:
    """Train a run in this process, save its model, and print its front.

    Args:
        spec_file: The run's spec, as a JSON file.
        out: A new or empty folder for the model.
        include_data: Whether to save the validation and test rows with the model.
    """
    spec = RunSpec.model_validate_json(spec_file.read_text("utf-8-sig", errors="replace"))
    _require_empty(out)
    from gmooar.api import fit_spec

    with console.print_warnings():
        # The folder is made before training, in case it cannot be.
        model = fit_spec(spec, progress=True, on_start=lambda: out.mkdir(parents=True, exist_ok=True))
    model.save(out, include_data=include_data)
    if not once.is_main_process():
        return
    front = model.front()
    points = {}
    for point in sorted(front.points, key=lambda each: each.objectives):
        label = ",".join(f"{weight:.3f}" for weight in point.preference)
        points[label] = point
    _show(model.summary.description, points, "Preference", f"On validation; hypervolume {front.hypervolume:.4g}")
    console.out.print(f"Saved to {out}")


class SavedModel(NamedTuple):
    """A model's folder, with the flags that say how to open it.

    Attributes:
        folder: The folder.
        threshold_texts: The values of `--threshold`, such as "0.7" or "approved=0.7".
        data: The data that the model was trained on, in place of the file that training read.
        test_data: Likewise, its test data.
    """

    folder: Path
    threshold_texts: list[str] | None
    data: Path | None
    test_data: Path | None

    def load(self, rows: Literal["unused", "wanted", "needed"]) -> "gmooar.Model":
        """Load the model, with its thresholds moved.

        Args:
            rows: Whether the command uses the model's held-out rows. Unless they are "unused", they are taken from the
                data that it was trained on. If they are only "wanted", and the file that training read has changed,
                the model is loaded without them.

        Raises:
            InputError: If the rows are "needed", and the file that training read has changed.
        """
        if rows == "unused":
            model = gmooar.load(self.folder, data=self.data, test_data=self.test_data)
        else:
            model = self._load_with_rows(needed=rows == "needed")
        if not self.threshold_texts:
            return model
        table: TableModel = require_method(model, "with_threshold", "threshold")
        return table.with_threshold(thresholds.parse_thresholds(self.threshold_texts))

    def _load_with_rows(self, needed: bool) -> "gmooar.Model":
        data, test_data = read_manifest(self.folder).choose_data(self.data, self.test_data)
        try:
            return gmooar.load(self.folder, data=data, test_data=test_data)
        except WrongDataError:
            if self.data or self.test_data:
                raise
            if needed:
                raise InputError("--data", f"{data} has changed since training: give a copy from that time") from None
            console.err.print(f"Note: {data} has changed since training, so the model's rows are not used.")
            return gmooar.load(self.folder)


def predict(
    saved: SavedModel,
    file: Path | None,
    preference: str,
    read: str,
    keep_format: bool,
    reasons: int,
) -> None:
    """Print a saved model's predictions: CSV if the model scores files, and otherwise JSON.

    Args:
        saved: The model.
        file: The inputs, or None for a model that takes none.
        preference: Comma-separated weights, one for each objective.
        read: The file's `ReadOptions`, as JSON.
        keep_format: Whether the CSV has the file's own separator and decimal mark.
        reasons: How many of each row's main reasons to add.
    """
    weights = preferences.parse_preference(preference)
    options = ReadOptions.model_validate_json(read)
    model = saved.load(rows="needed" if reasons else "unused")
    if not hasattr(model, "score"):
        print(json.dumps(model.predict_file(file, weights)))
        return
    if file is None:
        raise InputError("FILE", "name a file of rows to predict")
    scored = model.score(file, weights, options, keep_format=keep_format, reasons=reasons)
    sys.stdout.buffer.write(scored.csv)
    for warning in scored.warnings:
        console.err.print(f"Note: {warning}")


def _parse_limits(pairs: list[str]) -> dict[str, str]:
    limits = {}
    for pair in pairs:
        key, _, value = pair.rpartition("=")
        limits[key] = value
    return limits


def parse_goal(
    maximize: str | None, minimize: str | None, confidence: float | None, **limits: list[str] | None
) -> Goal:
    """Build a goal from a command's flags.

    Args:
        maximize: The key of the metric to maximize.
        minimize: The key of the metric to minimize.
        confidence: The probability with which the limits must hold on new rows, or None for the default.
        **limits: `KEY=VALUE` texts for each of `at_most`, `at_least` and `within`.
    """
    parsed = {field: _parse_limits(pairs or []) for field, pairs in limits.items()}
    return Goal.model_validate({"maximize": maximize, "minimize": minimize, "confidence": confidence, **parsed})


def ship(saved: SavedModel, out: Path, preference: str | None, goal: Goal) -> bool:
    """Choose one preference, print its metrics, and write its export and report.

    Args:
        saved: The model.
        out: A new or empty folder.
        preference: Comma-separated weights, or None to choose by `goal`.
        goal: What to choose by. It must be empty if there is a preference.

    Returns:
        Whether the goal's limits can be met. If not, nothing is written.
    """
    if preference is not None and goal != Goal():
        raise InputError("--preference", "give a preference or a goal, not both")
    _require_empty(out)
    model: ExportableModel = require_method(saved.load(rows="needed"), "write_export", "ship")
    selection = (
        model.selection_at(preferences.parse_preference(preference)) if preference else model.select(**dict(goal))
    )
    chosen = selection.point.preference
    console.out.print(selection.rule)
    if selection.guarantee:
        console.out.print(selection.guarantee)
    points = {"validation": selection.point}
    if selection.test is not None:
        points["test"] = selection.test
    _show(model.summary.description, points, "Split", f"Preference {preferences.format_preference(chosen)}")
    for warning in selection.warnings:
        console.err.print(warning)
    if selection.feasible:
        report = model.report(chosen, None if preference else goal)
        written_files = model.write_export(out, chosen)
        (out / "report.html").write_text(report, "utf-8")
        console.out.print(f"Wrote {written_files} and report.html to {out}")
    return selection.feasible
