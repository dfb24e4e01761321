"""The commands that talk to a server."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from gmooar_cli.failures import NOT_SUCCEEDED, report_errors

if TYPE_CHECKING:
    from gmooar.client import Client
    from gmooar.schema.service import Run

app = typer.Typer()

Server = Annotated[
    str | None,
    typer.Option(help="Its address. Its token is $GMOOAR_TOKEN. [default: $GMOOAR_SERVER, or http://127.0.0.1:8050]"),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Threshold = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]VALUE", help="Move a classification's threshold; may be repeated.")
]
Data = Annotated[
    Path | None,
    typer.Option(
        help="The data that the model was trained on, for what needs its rows. [default: the file that `train` read]"
    ),
]
TestData = Annotated[Path | None, typer.Option(help="Likewise, its `test_dataset`.")]
IncludeData = Annotated[bool, typer.Option("--include-data", help="Save the validation and test rows with the model.")]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id.")]


@contextmanager
def _connect(address: str | None) -> Iterator["Client"]:
    from gmooar.client import Client

    with report_errors():
        yield Client(address)


def _show(client: "Client", run: "Run", as_json: bool) -> None:
    from gmooar_cli.console import out

    if as_json:
        print(run.model_dump_json())
    else:
        out.print(f"{run.id}  {run.status}  {client.address}/runs/{run.id}  {run.error or ''}".rstrip(), soft_wrap=True)


def _print_warnings(notes: list[str]) -> None:
    from gmooar_cli.console import err

    for note in notes:
        err.print(f"Note: {note}")


def _upload_files(client: "Client", problem: dict[str, Any]) -> None:
    """Upload the data files that a problem's spec names, and put the uploads' ids in their place."""
    from gmooar.formatting import summarize_reading
    from gmooar.io.datasets import ReadOptions
    from gmooar.registry import PROBLEMS

    kind = str(problem.get("kind"))
    data_fields = PROBLEMS[kind].data_fields if kind in PROBLEMS else ()
    named = [field for field in ("dataset", "test_dataset") if field in data_fields]
    files = [field for field in named if Path(str(problem.get(field))).is_file()]
    if not files:
        return
    options = ReadOptions.model_validate(problem.pop("read", None) or {})
    for field in files:
        own_options = options.for_test_file() if field == "test_dataset" else options
        dataset = client.upload(str(problem[field]), options=own_options)
        _print_warnings(summarize_reading(dataset.warnings))
        problem[field] = dataset.id


@app.command()
def submit(
    spec: Annotated[Path, typer.Argument(help="A run's spec, as a JSON file. A dataset that is a file is uploaded.")],
    wait: Annotated[bool, typer.Option("--wait", help="Follow it to its end; exit with 4 unless it succeeds.")] = False,
    server: Server = None,
    as_json: AsJson = False,
) -> None:
    """Queue a run on a server."""
    from pydantic import JsonValue, TypeAdapter

    with _connect(server) as client:
        fields = TypeAdapter(dict[str, JsonValue]).validate_json(spec.read_text("utf-8-sig", errors="replace"))
        problem = fields.get("problem")
        if isinstance(problem, dict):
            _upload_files(client, problem)
        run = client.submit(fields)
        _print_warnings(run.warnings)
        if wait:
            already_printed = run.warnings
            run = run.wait()
            _print_warnings([warning for warning in run.warnings if warning not in already_printed])
        _show(client, run, as_json)
    if wait and run.status != "succeeded":
        raise typer.Exit(NOT_SUCCEEDED)


@app.command()
def runs(
    status: Annotated[Literal["queued", "running", "succeeded", "failed", "cancelled"] | None, typer.Option()] = None,
    search: Annotated[str | None, typer.Option(help="Text to look for in the runs' names.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many of the newest.")] = 50,
    server: Server = None,
    as_json: AsJson = False,
) -> None:
    """List a server's runs."""
    from rich.table import Table

    from gmooar_cli.console import out

    with _connect(server) as client:
        page = client.runs(status, search, limit=limit)
    if as_json:
        print(page.model_dump_json())
        return
    table = Table(
        "Id", "Status", "Progress", "Hypervolume", "Name", caption=f"{len(page.items)} of {page.total}", box=None
    )
    for run in page.items:
        volume = "" if run.hypervolume is None else f"{run.hypervolume:.4g}"
        printable_name = "".join(filter(str.isprintable, run.name))
        table.add_row(run.id, run.status, f"{run.progress:.0%}", volume, printable_name)
    out.print(table)


@app.command()
def cancel(run: RunId, server: Server = None, as_json: AsJson = False) -> None:
    """Stop a queued or running run."""
    with _connect(server) as client:
        _show(client, client.cancel(run), as_json)


@app.command()
def resume(run: RunId, server: Server = None, as_json: AsJson = False) -> None:
    """Queue a cancelled or failed run, to continue from its last checkpoint."""
    with _connect(server) as client:
        _show(client, client.resume(run), as_json)


@app.command()
def export(
    run: RunId,
    out: Annotated[Path, typer.Option(help="A new file (ONNX, or an adapter's zip), or a whole model's folder.")],
    preference: Annotated[str | None, typer.Option(help="Such as 0.7,0.3, or weights: rate=1,mse=100.")] = None,
    slider: Annotated[bool, typer.Option("--slider", help="Export one file that takes any preference.")] = False,
    server: Server = None,
    as_json: AsJson = False,
    threshold: Threshold = None,
    include_data: IncludeData = False,
) -> None:
    """Download a run's export, at one preference or with its slider. With neither, download the whole saved model."""
    import json

    from gmooar.errors import InputError
    from gmooar.schema.preference import parse_preference
    from gmooar.tabular import thresholds

    with _connect(server) as client:
        if out.exists():
            raise InputError("--out", f"{out} exists: name a new one")
        is_whole_model = preference is None and not slider
        if is_whole_model and threshold:
            raise InputError("--threshold", "only an export's threshold can be moved: give --preference or --slider")
        if include_data and not is_whole_model:
            raise InputError("--include-data", "an export holds no rows: leave out --preference and --slider")
        if is_whole_model:
            client.download(run, out, include_data=include_data)
        else:
            with_thresholds = client.with_threshold(thresholds.parse_thresholds(threshold or []))
            chosen = None if preference is None else parse_preference(preference)
            out.write_bytes(with_thresholds.export(run, chosen, slider=slider))
    print(json.dumps({"run": run, "path": str(out)}) if as_json else f"Wrote {out}")


@app.command()
def publish(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A saved model.")],
    name: Annotated[str | None, typer.Option(help="Of the run.")] = None,
    server: Server = None,
    as_json: AsJson = False,
    data: Data = None,
    test_data: TestData = None,
    slider: Annotated[Path | None, typer.Option(help="Your own network's `export(slider=True)`, to run there.")] = None,
    samples: Annotated[Path | None, typer.Option(help="Inputs for its page to draw: a .npy or .npz file.")] = None,
    classes: Annotated[Path | None, typer.Option(help="Its classes' names: a text file with one on each line.")] = None,
) -> None:
    """Show a model that was trained here on a server, as a finished run. A table's held-out rows go with it."""
    with _connect(server) as client:
        arrays = None if samples is None else _load_arrays(samples)
        names = None if classes is None else classes.read_text("utf-8-sig", errors="replace").strip().splitlines()
        run = client.publish(
            folder, name, samples=arrays, classes=names, slider=slider or True, data=data, test_data=test_data
        )
        _show(client, run, as_json)


def _load_arrays(file: Path) -> Any:
    """Read one array from a .npy file, or several by name from a .npz file."""
    import zipfile

    import numpy as np

    from gmooar.errors import InputError

    try:
        loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(
            "--samples", f"{file} is no file of numbers that `numpy.save` or `numpy.savez` wrote"
        ) from None
