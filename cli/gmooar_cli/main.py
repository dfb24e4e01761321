"""The commands and their flags. Each imports what it needs when it runs, so that `--help` answers at once."""

import logging
import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from gmooar.runtime.importing import freeze_imports
from gmooar_cli import remote
from gmooar_cli.failures import LIMITS_NOT_MET, report_errors

app = typer.Typer(
    help="Train one network, see the whole trade-off, slide to the point you want, ship it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(remote.app)

Home = Annotated[Path | None, typer.Option(help="Where runs are kept. [default: $GMOOAR_HOME, or ~/.gmooar]")]
ModelFolder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `gmooar train` wrote.")]
Limits = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A limit; may be repeated.")]
Within = Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="How far KEY may miss its best.")]
Maximize = Annotated[str | None, typer.Option(metavar="KEY", help="Such as income.accuracy.")]
Minimize = Annotated[str | None, typer.Option(metavar="KEY", help="Such as fairness.gap.")]
Read = Annotated[str, typer.Option(metavar="JSON", help='How to read the file: {"day_first": true}.')]


def _start_service(home: Path | None) -> None:
    if home is not None:
        os.environ["GMOOAR_HOME"] = str(home)  # so that workers inherit it
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("gmooar_worker").setLevel(logging.INFO)


@app.command()
def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs GMOOAR_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes any free one.")] = 8050,
    home: Home = None,
    workers: Annotated[int, typer.Option(min=0, help="How many runs train at once.")] = 1,
    demo: Annotated[bool, typer.Option("--demo", help="Queue example runs if there are none.")] = False,
) -> None:
    """Serve the dashboard and the API, with workers to train."""
    _start_service(home)
    with freeze_imports():
        from gmooar_cli import server, upkeep

    with report_errors(), upkeep.translate_database_errors():
        server.serve(host, port, workers, demo)


@app.command()
def worker(
    device: Annotated[
        str,
        typer.Option(help="cpu, or such as cuda:0; cuda:0,cuda:1 can share a run. auto takes the first GPU if any."),
    ] = "auto",
    home: Home = None,
    check: Annotated[bool, typer.Option("--check", help="Only exit with 0 if one is connected from here.")] = False,
    embedded: Annotated[int | None, typer.Option(hidden=True)] = None,
) -> None:
    """Run one more worker for a server."""
    from gmooar_worker.lifeline import hold_lifeline

    if embedded is not None:
        hold_lifeline()
    _start_service(home)
    with freeze_imports():
        from gmooar_backend.settings import Settings
        from gmooar_cli import upkeep
        from gmooar_worker.app import is_connected, work

    with report_errors(), upkeep.translate_database_errors():
        if check:
            raise typer.Exit(0 if is_connected(Settings()) else 1)
        work(Settings(), device, embedded or 0)


@app.command()
def migrate(home: Home = None) -> None:
    """Bring the database up to date. `serve` does so too."""
    _start_service(home)
    from gmooar_cli.upkeep import open_stores
    from gmooar_migrations import upgrade

    with report_errors(), open_stores() as (database, _):
        upgrade(database.engine)


@app.command()
def backup(file: Annotated[Path, typer.Argument(help="A new zip file.")], home: Home = None) -> None:
    """Write every run, dataset, model and checkpoint to one file. The server may keep running."""
    _start_service(home)
    from gmooar_backend.store.backup import back_up
    from gmooar_cli.upkeep import open_stores, warn_of_lost_files

    with report_errors(), open_stores() as (database, files):
        warn_of_lost_files(back_up(database, files, file))


@app.command()
def restore(file: Annotated[Path, typer.Argument(help="What `gmooar backup` wrote.")], home: Home = None) -> None:
    """Fill a new home, or an empty database and file store, from a backup."""
    _start_service(home)
    from gmooar_backend.store import backup
    from gmooar_cli.upkeep import open_stores, warn_of_lost_files

    with report_errors(), open_stores() as (database, files):
        warn_of_lost_files(backup.restore(database, files, file))


@app.command()
def train(
    spec: Annotated[Path, typer.Argument(help="A run's spec, as a JSON file.")],
    out: Annotated[Path, typer.Option(help="A new or empty folder for the model.")],
    include_data: remote.IncludeData = False,
) -> None:
    """Train with no server, print the front and save the model."""
    from gmooar_cli import local

    with report_errors():
        local.train(spec, out, include_data)


@app.command()
def predict(
    folder: ModelFolder,
    preference: Annotated[str, typer.Option(help="Such as 0.7,0.3, or weights: rate=1,mse=100.")],
    file: Annotated[Path | None, typer.Argument(help="A table, an image, a prompt, or JSON rows.")] = None,
    read: Read = "{}",
    keep_format: Annotated[
        bool, typer.Option("--keep-format", help="Write the file's own separator and decimal mark.")
    ] = False,
    reasons: Annotated[int, typer.Option(help="Add so many of each row's main reasons.")] = 0,
    threshold: remote.Threshold = None,
    data: remote.Data = None,
    test_data: remote.TestData = None,
) -> None:
    """Print a file's rows with their predictions as CSV; for any other kind of model, print JSON."""
    from gmooar_cli import local

    with report_errors():
        saved = local.SavedModel(folder, threshold, data, test_data)
        local.predict(saved, file, preference, read, keep_format, reasons)


@app.command()
def ship(
    folder: ModelFolder,
    out: Annotated[Path, typer.Option(help="A new or empty folder for the export and report.html.")],
    preference: Annotated[str | None, typer.Option(help="Ship this one, such as 0.7,0.3, and choose nothing.")] = None,
    maximize: Maximize = None,
    minimize: Minimize = None,
    at_most: Limits = None,
    at_least: Limits = None,
    within: Within = None,
    confidence: Annotated[
        float | None,
        typer.Option(help="Limits must hold on new rows with this probability. 0: as measured. [default: 0.9]"),
    ] = None,
    threshold: remote.Threshold = None,
    data: remote.Data = None,
    test_data: remote.TestData = None,
) -> None:
    """Choose one model (by default the knee), and write its export (ONNX or an adapter) and its report."""
    from gmooar_cli import local

    with report_errors():
        goal = local.parse_goal(maximize, minimize, confidence, at_most=at_most, at_least=at_least, within=within)
        if not local.ship(local.SavedModel(folder, threshold, data, test_data), out, preference, goal):
            raise typer.Exit(LIMITS_NOT_MET)


@app.command()
def audit(
    folder: ModelFolder,
    file: Annotated[Path, typer.Argument(help="A later table, with or without labels.")],
    preference: Annotated[str | None, typer.Option(help="The model that was shipped. [default: the goal's]")] = None,
    maximize: Maximize = None,
    minimize: Minimize = None,
    at_most: Limits = None,
    at_least: Limits = None,
    within: Within = None,
    confidence: Annotated[
        float | None, typer.Option(help="As it was given to `ship`, to select the same model.")
    ] = None,
    threshold: remote.Threshold = None,
    read: Read = "{}",
    as_json: remote.AsJson = False,
    data: remote.Data = None,
    test_data: remote.TestData = None,
) -> None:
    """Check a model on a later file: its figures, its limits and each column's drift. Exit with 3 on a broken limit."""
    from gmooar_cli import auditing, local

    with report_errors():
        goal = local.parse_goal(maximize, minimize, confidence, at_most=at_most, at_least=at_least, within=within)
        model = local.SavedModel(folder, threshold, data, test_data).load(rows="wanted")
        if auditing.audit(model, file, preference, goal, read, as_json).holds is False:
            raise typer.Exit(LIMITS_NOT_MET)


@app.command()
def reproduce(
    experiment: Annotated[str, typer.Argument(help="One of the paper's: figure-2 to figure-8, or table-1 to table-4.")],
    out: Annotated[
        Path | None, typer.Option(help="Results go here, and are not made twice. [default: results/EXPERIMENT]")
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=1, max=50, help="[default: as many as the paper]")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="In place of the recipe's length.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="In place of the recipe's length.")] = None,
    preset: Annotated[Literal["paper", "default"], typer.Option(help="The training recipe.")] = "paper",
    only: Annotated[list[str] | None, typer.Option(metavar="PART", help="Such as adult; may be repeated.")] = None,
    method: Annotated[list[str] | None, typer.Option(metavar="KIND", help="Such as cosmos; may be repeated.")] = None,
) -> None:
    """Run an experiment of the paper, and print our results beside the published ones. It resumes if run again."""
    from gmooar_cli.reproduce import Budget, reproduce

    with report_errors():
        reproduce(
            experiment,
            out or Path("results", experiment),
            Budget(seeds, epochs, steps, preset),
            only or [],
            method or [],
        )
