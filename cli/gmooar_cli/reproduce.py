"""`gmooar reproduce`: one of the paper's experiments, run here, and taken up again where it was interrupted."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import plotly.io
from rich.markup import escape
from rich.table import Column, Table

from gmooar.comparison import Entrant, as_csv, compare
from gmooar.errors import InputError
from gmooar.paper.experiments import EXPERIMENTS, SHOWN_BY, Experiment, Panel
from gmooar.runtime.progress import Bar
from gmooar.schema.base import Preset
from gmooar.schema.comparison import Comparison, Outcome
from gmooar.schema.description import significant
from gmooar.schema.run import RunSpec
from gmooar.training.trainer import Trainer
from gmooar_backend.settings import Settings
from gmooar_cli.console import out
from gmooar_dashboard.figures.comparison import plot_fronts, plot_hypervolume_by_setting, plot_time_by_objectives
from gmooar_dashboard.figures.style import Figure, apply_light_theme


@dataclass(frozen=True)
class Budget:
    seeds: int | None
    epochs: int | None
    steps: int | None
    preset: Preset

    @property
    def as_published(self) -> bool:
        return self.preset == "paper" and self.epochs is None and self.steps is None

    def departures(self, experiment: Experiment) -> list[str]:
        changes = {
            f"{self.seeds} seed{'s' * (self.seeds != 1)} (the paper has {experiment.seeds})": self.seeds
            not in (None, experiment.seeds),
            f"{self.epochs} epoch{'s' * (self.epochs != 1)}": self.epochs,
            f"{self.steps} steps": self.steps,
            "our default preset": self.preset == "default",
        }
        return [change for change, made in changes.items() if made]


def _write_whole(path: Path, data: bytes) -> None:
    path.with_suffix(".part").write_bytes(data)
    path.with_suffix(".part").replace(path)


def _entrant(spec: RunSpec, folder: Path, label: str) -> Entrant:
    """Trains the run, unless the folder has it. A run is known by its whole spec, so a changed one trains anew."""
    key = hashlib.sha256(spec.model_dump_json().encode()).hexdigest()[:12]
    finished, checkpoint = folder / f"{key}.json", folder / f"{key}.checkpoint"
    if not finished.exists():
        with Bar(label) as bar:
            kept = checkpoint.read_bytes() if checkpoint.exists() else None
            trainer = Trainer(spec, report=bar.prepare, checkpoint=kept)
            if kept:
                out.print(f"{label}: resumed from step {trainer.position.step:,}")
            interval, saved = Settings().checkpoint_seconds, time.monotonic()
            for _ in trainer.ticks():
                bar.show(trainer.progress)
                if time.monotonic() - saved > interval:
                    _write_whole(checkpoint, trainer.checkpoint())
                    saved = time.monotonic()
            outcome = Outcome.of(trainer.model().summary)
        record = {"spec": trainer.spec.model_dump(mode="json"), "outcome": outcome.model_dump()}
        _write_whole(finished, json.dumps(record).encode())
        checkpoint.unlink(missing_ok=True)
    record = json.loads(finished.read_bytes())
    return Entrant(key, RunSpec.model_validate(record["spec"]), Outcome.model_validate(record["outcome"]))


def _table(panel: Panel, comparison: Comparison, published: dict[str, str]) -> Table:
    headings = [
        "Seeds",
        "Steps",
        "Hypervolume ± SD",
        *(["Published"] if published else []),
        "Spread",
        "Parameters",
        "Seconds",
    ]
    table = Table(
        "Method", *(Column(name, justify="right", no_wrap=True) for name in headings), title=escape(panel.name)
    )
    for variant in comparison.variants:
        volume = variant.hypervolume
        table.add_row(
            *(variant.label, str(len(variant.runs)), f"{variant.steps:,}"),
            significant(volume.mean, 4) + ("" if volume.deviation is None else f" ± {volume.deviation:.3f}"),
            *([published.get(variant.method, "")] if published else []),
            *(f"{variant.spread.mean:.2f}", f"{variant.parameters:,}", significant(variant.seconds.mean)),
        )
    return table


def _page(figures: dict[str, Figure]) -> str:
    parts = [
        f"<h2>{title}</h2>"
        + plotly.io.to_html(
            apply_light_theme(figure),
            {"showSendToCloud": False, "toImageButtonOptions": {"format": "svg"}},
            include_plotlyjs=not index,
            full_html=False,
            default_height="520px",
            validate=False,
        )
        for index, (title, figure) in enumerate(figures.items())
    ]
    return '<!doctype html><meta charset="utf-8"><body style="font-family: sans-serif">' + "".join(parts)


def _chosen(name: str, only: Sequence[str]) -> tuple[Experiment, list[Panel]]:
    key = name.lower().replace(" ", "-")
    if (experiment := EXPERIMENTS.get(SHOWN_BY.get(key, key))) is None:
        raise InputError(
            "EXPERIMENT", f"there is no {name!r}; there are {', '.join(sorted([*EXPERIMENTS, *SHOWN_BY]))}"
        )
    panels = {panel.name: panel for panel in experiment.panels}
    if unknown := set(only) - set(panels):
        raise InputError("--only", f"{key} has no part {unknown.pop()!r}; it has {', '.join(panels)}")
    return experiment, [panel for panel in experiment.panels if not only or panel.name in only]


def reproduce(name: str, folder: Path, budget: Budget, only: Sequence[str], methods: Sequence[str]) -> None:
    experiment, panels = _chosen(name, only)
    length = {"epochs": budget.epochs, "steps": budget.steps}
    sweeps = [panel.sweep(budget.seeds or experiment.seeds, budget.preset, methods, length) for panel in panels]
    grids = [[spec.checked() for spec in sweep.variants()] for sweep in sweeps]  # refuse before anything trains
    out.print(experiment.title)
    if departures := budget.departures(experiment):
        out.print(f"Unlike the paper, this uses {' and '.join(departures)}.")
    if not budget.as_published and any(panel.published for panel in panels):
        out.print("The published values are left out, as they are for the paper's recipe and length.")
    for caveat in experiment.caveats:
        out.print(caveat)

    (folder / "runs").mkdir(parents=True, exist_ok=True)
    comparisons, figures = [], {}
    for panel, sweep, variants in zip(panels, sweeps, grids, strict=True):
        specs = [spec.model_copy(update={"seed": seed}) for seed in sweep.all_seeds for spec in variants]
        entrants = [
            _entrant(spec, folder / "runs", f"{panel.name}, run {number} of {len(specs)}, {spec.method.kind}")
            for number, spec in enumerate(specs, 1)
        ]
        comparisons.append(comparison := compare(entrants, "test"))
        outcome = entrants[0].outcome
        same_data = outcome is not None and experiment.training_rows in (None, outcome.rows.get("train"))
        if not same_data:
            out.print("This is not the paper's data, so no published value is shown.")
        published = dict(zip(panel.methods, panel.published, strict=False)) if budget.as_published and same_data else {}
        out.print(_table(panel, comparison, published))
        (folder / f"{panel.name}.csv").write_bytes(as_csv(comparison))
        figures[f"{panel.name}: test fronts of the median seed"] = plot_fronts(comparison, losses=True)
        figures |= {
            f"{panel.name}: {key}": plot_hypervolume_by_setting(comparison, key)
            for key in comparison.swept
            if key in panel.values
        }
    if len({len(comparison.description.objectives) for comparison in comparisons}) > 2:
        figures["Time"] = plot_time_by_objectives(comparisons)
    (folder / "figures.html").write_text(_page(figures), "utf-8")
    out.print(
        f"Hypervolume is on test, with 2 as the reference in every objective. Tables and figures.html are in {folder}"
    )
