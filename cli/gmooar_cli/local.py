"""Training, predicting and shipping with no server."""

import json
import sys
from pathlib import Path

from rich.console import Console
from rich.progress import Progress
from rich.table import Column, Table

import gmooar
from gmooar.errors import InputError
from gmooar.spec import preference as preferences
from gmooar.spec.choice import Goal
from gmooar.spec.datasets import ReadOptions
from gmooar.spec.description import Description
from gmooar.spec.results import Point
from gmooar.spec.run import RunSpec

_PLAIN = {"markup": False, "emoji": False, "highlight": False}  # users' names stay text
_out, _err = Console(**_PLAIN), Console(stderr=True, **_PLAIN)  # type: ignore[arg-type]


def _require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise InputError("--out", f"{folder} already holds files: name a new or empty folder")


def _show(description: Description, points: dict[str, Point], first_column: str, caption: str) -> None:
    metrics = [objective.headline for objective in description.objectives]
    table = Table(first_column, *(Column(metric.label, justify="right") for metric in metrics), caption=caption)
    for name, point in points.items():
        table.add_row(name, *(metric.format(description.measures(point)[metric.key]) for metric in metrics))
    _out.print(table)


def train(spec_file: Path, out: Path) -> None:
    spec = RunSpec.model_validate_json(spec_file.read_text("utf-8-sig", errors="replace"))
    _require_empty(out)
    from gmooar.training import Trainer

    trainer = Trainer(spec)
    out.mkdir(parents=True, exist_ok=True)
    with Progress(console=_err, transient=True) as progress:
        bar = progress.add_task("Training", total=1)
        for snapshot in trainer:
            progress.update(bar, completed=snapshot.progress)
    model = trainer.model()
    model.save(out)
    front = model.front()
    points = {",".join(f"{w:.3f}" for w in p.preference): p for p in sorted(front.points, key=lambda p: p.objectives)}
    _show(model.summary.description, points, "Preference", f"On validation; hypervolume {front.hypervolume:.4g}")
    for note in model.summary.notes:
        _err.print(f"Note: {note}")
    _out.print(f"Saved to {out}")


def predict(folder: Path, file: Path | None, preference: str, read: str) -> None:
    weights, options = preferences.parse(preference), ReadOptions.model_validate_json(read)
    model = gmooar.load(folder)
    if model.summary.description.inputs == "none":
        print(json.dumps(model.predict(preference=weights)))
    elif file is None:
        raise InputError("FILE", "name a file of rows to predict")
    else:
        scored = model.score(file.read_bytes(), weights, options)
        sys.stdout.buffer.write(scored.csv)
        for warning in scored.warnings:
            _err.print(f"Note: {warning}")


def goal_of(maximize: str | None, minimize: str | None, **limits: list[str] | None) -> Goal:
    parsed = {field: dict(pair.rpartition("=")[::2] for pair in pairs or []) for field, pairs in limits.items()}
    return Goal.model_validate({"maximize": maximize, "minimize": minimize, **parsed})


def ship(folder: Path, out: Path, preference: str | None, goal: Goal) -> bool:
    """Whether the limits can be met. If not, nothing is written."""
    if preference is not None and goal != Goal():
        raise InputError("--preference", "give a preference or a goal, not both")
    _require_empty(out)
    model = gmooar.load(folder)
    selection = model.selection_at(preferences.parse(preference)) if preference else model.select(**dict(goal))
    chosen = selection.point.preference
    _out.print(selection.rule)
    points = {"validation": selection.point, "test": selection.test}
    _show(model.summary.description, points, "Split", f"Preference {preferences.spell(chosen)}")
    for warning in selection.warnings:
        _err.print(warning)
    if selection.feasible:
        exported, report = model.export(chosen), model.report(chosen, None if preference else goal)
        out.mkdir(parents=True, exist_ok=True)
        (out / "model.onnx").write_bytes(exported)
        (out / "report.html").write_text(report, "utf-8")
        _out.print(f"Wrote model.onnx and report.html to {out}")
    return selection.feasible
