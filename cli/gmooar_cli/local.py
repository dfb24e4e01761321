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
    metrics = description.quoted
    table = Table(first_column, *(Column(metric.label, justify="right") for metric in metrics), caption=caption)
    for name, point in points.items():
        table.add_row(name, *(metric.format(description.measures(point)[metric.key]) for metric in metrics))
    console.out.print(table)


def train(spec_file: Path, out: Path, include_data: bool) -> None:
    spec = RunSpec.model_validate_json(spec_file.read_text("utf-8-sig", errors="replace"))
    _require_empty(out)
    from gmooar.api import fit_spec

    with console.print_warnings():
        # The folder is made before training, in case it cannot be.
        model = fit_spec(spec, progress=True, on_start=lambda: out.mkdir(parents=True, exist_ok=True))
    model.save(out, include_data=include_data)
    if not once.leads():
        return
    front = model.front()
    points = {",".join(f"{w:.3f}" for w in p.preference): p for p in sorted(front.points, key=lambda p: p.objectives)}
    _show(model.summary.description, points, "Preference", f"On validation; hypervolume {front.hypervolume:.4g}")
    console.out.print(f"Saved to {out}")


class SavedModel(NamedTuple):
    """A model's folder, with the flags that say how to open it."""

    folder: Path
    moved: list[str] | None
    data: Path | None
    test_data: Path | None

    def load(self, rows: Literal["unused", "wanted", "needed"]) -> "gmooar.Model":
        """Opens the model. Unless `rows` are unused, it takes them from the data that it was trained on.

        Where they are only wanted, and the file that training read has changed, it goes on without them.
        """
        if rows == "unused":
            model = gmooar.load(self.folder, data=self.data, test_data=self.test_data)
        else:
            model = self._load_with_rows(needed=rows == "needed")
        if not self.moved:
            return model
        table: TableModel = require_method(model, "with_threshold", "threshold")
        return table.with_threshold(thresholds.parse(self.moved))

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
    """Prints a saved model's predictions: a scored table if it scores files, and otherwise JSON."""
    weights, options = preferences.parse(preference), ReadOptions.model_validate_json(read)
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


def goal_of(maximize: str | None, minimize: str | None, confidence: float | None, **limits: list[str] | None) -> Goal:
    parsed = {field: dict(pair.rpartition("=")[::2] for pair in pairs or []) for field, pairs in limits.items()}
    return Goal.model_validate({"maximize": maximize, "minimize": minimize, "confidence": confidence, **parsed})


def ship(saved: SavedModel, out: Path, preference: str | None, goal: Goal) -> bool:
    """Whether the limits can be met. If not, nothing is written."""
    if preference is not None and goal != Goal():
        raise InputError("--preference", "give a preference or a goal, not both")
    _require_empty(out)
    model: ExportableModel = require_method(saved.load(rows="needed"), "write_export", "ship")
    selection = model.selection_at(preferences.parse(preference)) if preference else model.select(**dict(goal))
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
        written = model.write_export(out, chosen)
        (out / "report.html").write_text(report, "utf-8")
        console.out.print(f"Wrote {written} and report.html to {out}")
    return selection.feasible
