"""`gmooar reproduce`: runs one of the paper's experiments locally, and resumes it after an interruption."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import plotly.io
from rich.markup import escape
from rich.table import Column, Table

from gmooar.comparison import Entrant, compare, format_csv
from gmooar.errors import InputError
from gmooar.paper.experiments import EXPERIMENTS, SHOWN_BY, Experiment, Panel
from gmooar.runtime.progress import Bar
from gmooar.schema.base import Preset
from gmooar.schema.comparison import Comparison, Outcome
from gmooar.schema.description import format_significant
from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.callbacks import SaveCheckpoints, ShowProgress
from gmooar.training.driver import train
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from gmooar_backend.settings import Settings
from gmooar_cli.console import out
from gmooar_dashboard.figures.comparison import plot_fronts, plot_hypervolume_by_setting, plot_time_by_objectives
from gmooar_dashboard.figures.style import Figure, apply_light_theme


@dataclass(frozen=True)
class Budget:
    """How much of an experiment to run.

    Attributes:
        seeds: How many seeds, or None for as many as the paper has.
        epochs: A number of epochs in place of the recipe's length.
        steps: A number of steps in place of the recipe's length.
        preset: The training recipe.
    """

    seeds: int | None
    epochs: int | None
    steps: int | None
    preset: Preset

    @property
    def as_published(self) -> bool:
        """Whether runs have the paper's recipe and length, so that their results compare with the published ones."""
        return self.preset == "paper" and self.epochs is None and self.steps is None

    def list_departures(self, experiment: Experiment) -> list[str]:
        """Return a phrase for each way in which this budget differs from the paper's for `experiment`."""
        changes = []
        if self.seeds not in (None, experiment.seeds):
            noun = "seed" if self.seeds == 1 else "seeds"
            changes.append(f"{self.seeds} {noun} (the paper has {experiment.seeds})")
        if self.epochs:
            noun = "epoch" if self.epochs == 1 else "epochs"
            changes.append(f"{self.epochs} {noun}")
        if self.steps:
            changes.append(f"{self.steps} steps")
        if self.preset == "default":
            changes.append("our default preset")
        return changes


def _write_atomically(path: Path, data: bytes) -> None:
    path.with_suffix(".part").write_bytes(data)
    path.with_suffix(".part").replace(path)


def _train_or_load(spec: RunSpec, folder: Path, label: str) -> Entrant:
    """Train a run, unless `folder` has its result. A run is keyed by its whole spec, so a changed one trains anew."""
    key = hashlib.sha256(spec.model_dump_json().encode()).hexdigest()[:12]
    finished = folder / f"{key}.json"
    checkpoint = folder / f"{key}.checkpoint"
    if not finished.exists():
        with Bar(label) as bar:
            kept = checkpoint.read_bytes() if checkpoint.exists() else None
            trainer = Trainer(prepare_run(spec, report=bar.prepare, checkpoint=kept))
            if kept:
                out.print(f"{label}: resumed from step {trainer.position.step:,}")
            saving = SaveCheckpoints(
                lambda trainer: _write_atomically(checkpoint, trainer.checkpoint()), Settings().checkpoint_seconds
            )
            train(trainer, [ShowProgress(bar), saving])
            outcome = Outcome.from_summary(build_model(trainer).summary)
        record = {"spec": trainer.spec.model_dump(mode="json"), "outcome": outcome.model_dump()}
        _write_atomically(finished, json.dumps(record).encode())
        checkpoint.unlink(missing_ok=True)
    record = json.loads(finished.read_bytes())
    return Entrant(key, RunSpec.model_validate(record["spec"]), Outcome.model_validate(record["outcome"]))


def _build_table(panel: Panel, comparison: Comparison, published: dict[str, str]) -> Table:
    headings = ["Seeds", "Steps", "Hypervolume ± SD"]
    if published:
        headings.append("Published")
    headings += ["Spread", "Parameters", "Seconds"]
    columns = [Column(heading, justify="right", no_wrap=True) for heading in headings]
    table = Table("Method", *columns, title=escape(panel.name))
    for variant in comparison.variants:
        volume = variant.hypervolume
        volume_text = format_significant(volume.mean, 4)
        if volume.deviation is not None:
            volume_text += f" ± {volume.deviation:.3f}"
        cells = [variant.label, str(len(variant.runs)), f"{variant.steps:,}", volume_text]
        if published:
            cells.append(published.get(variant.method, ""))
        cells += [f"{variant.spread.mean:.2f}", f"{variant.parameters:,}", format_significant(variant.seconds.mean)]
        table.add_row(*cells)
    return table


def _render_page(figures: dict[str, Figure]) -> str:
    parts = []
    for index, (title, figure) in enumerate(figures.items()):
        plot = plotly.io.to_html(
            apply_light_theme(figure),
            {"showSendToCloud": False, "toImageButtonOptions": {"format": "svg"}},
            include_plotlyjs=index == 0,
            full_html=False,
            default_height="520px",
            validate=False,
        )
        parts.append(f"<h2>{title}</h2>{plot}")
    return '<!doctype html><meta charset="utf-8"><body style="font-family: sans-serif">' + "".join(parts)


def _select_panels(name: str, only: Sequence[str]) -> tuple[Experiment, list[Panel]]:
    key = name.lower().replace(" ", "-")
    experiment = EXPERIMENTS.get(SHOWN_BY.get(key, key))
    if experiment is None:
        raise InputError(
            "EXPERIMENT", f"there is no {name!r}; there are {', '.join(sorted([*EXPERIMENTS, *SHOWN_BY]))}"
        )
    panels = {panel.name: panel for panel in experiment.panels}
    unknown = set(only) - set(panels)
    if unknown:
        raise InputError("--only", f"{key} has no part {unknown.pop()!r}; it has {', '.join(panels)}")
    return experiment, [panel for panel in experiment.panels if not only or panel.name in only]


def reproduce(name: str, folder: Path, budget: Budget, only: Sequence[str], methods: Sequence[str]) -> None:
    """Run an experiment, print its tables, and write them as CSV files beside a page of figures.

    Args:
        name: The figure or table of the paper, such as "figure-2".
        folder: Where the results go. Runs that it already holds are not trained again.
        budget: The number of seeds, the length of training, and the recipe.
        only: The parts of the experiment to run, or empty for all.
        methods: The kinds of method to run, or empty for the experiment's own.

    Raises:
        InputError: If there is no such experiment or part.
    """
    experiment, panels = _select_panels(name, only)
    length = {"epochs": budget.epochs, "steps": budget.steps}
    sweeps = [panel.sweep(budget.seeds or experiment.seeds, budget.preset, methods, length) for panel in panels]
    grids = [[spec.fill_defaults() for spec in sweep.variants()] for sweep in sweeps]  # refuse before anything trains
    out.print(experiment.title)
    departures = budget.list_departures(experiment)
    if departures:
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
            _train_or_load(spec, folder / "runs", f"{panel.name}, run {number} of {len(specs)}, {spec.method.kind}")
            for number, spec in enumerate(specs, 1)
        ]
        comparison = compare(entrants, "test")
        comparisons.append(comparison)
        outcome = entrants[0].outcome
        same_data = outcome is not None and experiment.training_rows in (None, outcome.rows.get("train"))
        if not same_data:
            out.print("This is not the paper's data, so no published value is shown.")
        published = dict(zip(panel.methods, panel.published, strict=False)) if budget.as_published and same_data else {}
        out.print(_build_table(panel, comparison, published))
        (folder / f"{panel.name}.csv").write_bytes(format_csv(comparison))
        figures[f"{panel.name}: test fronts of the median seed"] = plot_fronts(comparison, losses=True)
        for key in comparison.swept:
            if key in panel.values:
                figures[f"{panel.name}: {key}"] = plot_hypervolume_by_setting(comparison, key)
    if len({len(comparison.description.objectives) for comparison in comparisons}) > 2:
        figures["Time"] = plot_time_by_objectives(comparisons)
    (folder / "figures.html").write_text(_render_page(figures), "utf-8")
    out.print(
        f"Hypervolume is on test, with 2 as the reference in every objective. Tables and figures.html are in {folder}"
    )
