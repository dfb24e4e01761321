"""A Python client for the REST API."""

import copy
import hashlib
import io
import json
import os
import random
import sys
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, PrivateAttr

from gmooar.errors import format_loc
from gmooar.io.datasets import WARNINGS_HEADER, Dataset, OptionsLike, ReadOptions, Row, ScoredFile
from gmooar.io.table_data import TableData, to_file_bytes
from gmooar.language.messages import Written
from gmooar.paper.datasets.image_specs import Picture
from gmooar.runtime.once import run_once
from gmooar.runtime.progress import Bar
from gmooar.schema.catalog import Catalog
from gmooar.schema.comparison import Comparison
from gmooar.schema.goal import GoalLike, Selection
from gmooar.schema.preference import Preference, format_preference
from gmooar.schema.results import Front, Matrix, Point, Prediction, RowOutputs, Snapshot, Split, Summary
from gmooar.schema.run import RunSpec
from gmooar.schema.service import (
    UNFINISHED,
    Checked,
    Health,
    Order,
    Page,
    Pin,
    Predictions,
    Run,
    SnapshotPage,
    Status,
    SubmittedSweep,
)
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.model_folder import read_model, write_model
from gmooar.tabular import thresholds
from gmooar.tabular.results.audit import Audit
from gmooar.tabular.results.evidence import Evidence
from gmooar.tabular.results.explanations import Importances, RowReasons

if TYPE_CHECKING:
    import pandas as pd

    from gmooar.core.model import Model

M = TypeVar("M", bound=BaseModel)

_TIMEOUT_SECONDS = 600


class ApiError(Exception):
    """An error response from the server, or a failure to reach it.

    Args:
        status: The HTTP status.
        detail: The response's `detail`: a list of validation errors, or a sentence.

    Attributes:
        status: The HTTP status, which is 503 if the server could not be reached.
        faults: The message for each field at fault, such as "training.epochs". The key "" stands for the whole request.
        details: A 422 response's entries, each with `loc`, `msg` and `type`. It is empty for other errors.
    """

    def __init__(self, status: int, detail: Any) -> None:
        self.status = status
        self.details: list[dict[str, Any]] = detail if isinstance(detail, list) else []
        if isinstance(detail, list):
            self.faults = {format_loc(fault["loc"][1:]): fault["msg"] for fault in detail}
        else:
            self.faults = {"": str(detail)}
        super().__init__("; ".join(f"{field}: {cause}" if field else cause for field, cause in self.faults.items()))


class SubmittedRun(Run):
    """A run's record, as it was when the server sent it, with a method to wait for the run to end."""

    _client: "Client" = PrivateAttr()

    def wait(self, timeout: float | None = None, progress: bool = True) -> "SubmittedRun":
        """Wait until the run has succeeded, failed or been cancelled.

        Args:
            timeout: The most seconds to wait, or None for no limit.
            progress: Whether to show a progress bar in a terminal or a notebook.

        Returns:
            The run's final record. A failed run raises nothing, so check its `status` and `error`.

        Raises:
            TimeoutError: If the run has not ended after `timeout` seconds.
        """
        started = time.monotonic()
        with Bar("Training", progress) as bar:
            run = self._client.run(self.id)
            while run.status in UNFINISHED:
                if timeout is not None and time.monotonic() - started > timeout:
                    raise TimeoutError(f"run {self.id} is still {run.status} after {timeout:g} s")
                bar.show(run.progress, run.waiting or "")
                time.sleep(0.2)
                run = self._client.run(self.id)
        return run


def _make_path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _make_options_form(options: OptionsLike | None) -> dict[str, str]:
    return {"options": ReadOptions.model_validate(options).model_dump_json()} if options else {}


def _make_choice_query(preference: Preference | None, goal: GoalLike | None) -> dict[str, str]:
    query = {}
    if preference is not None:
        query["preference"] = format_preference(preference)
    if goal is not None:
        query["goal"] = json.dumps(dict(goal))
    return query


def _open_to_publish(
    folder: Path, data: "TableData | None", test_data: "TableData | None"
) -> "Model | dict[str, bytes]":
    """Load a saved model with its rows. For a kind that keeps no rows, such as your own network, return its files."""
    files = read_model(folder)
    manifest = Manifest.read(files[MANIFEST_FILE])
    if not manifest.summary.description.keeps_rows:
        return files
    from gmooar.core.model import load_model  # which needs torch

    return load_model(folder, None, *manifest.choose_data(data, test_data))


class Client:
    """A connection to a gmooar server, with a typed method for each of its routes.

    Runs, datasets, sweeps and pins are named by their ids. A preference is a list or a dict, as `Model` takes it.
    Every method that makes a request raises `ApiError` if the server refuses it or cannot be reached.
    When a busy server answers with `Retry-After`, the request is repeated for up to ten minutes.

    Args:
        address: The server's address.
        token: The server's token, if it asks for one. The default is the environment variable `GMOOAR_TOKEN`.
    """

    def __init__(self, address: str = "http://127.0.0.1:8050", token: str | None = None) -> None:
        self.address = address.rstrip("/")
        self.token = token = token or os.environ.get("GMOOAR_TOKEN")
        # No proxy from the environment: it would come between the dashboard and its own server.
        self._http = httpx.Client(
            base_url=f"{self.address}/api/v1",
            timeout=httpx.Timeout(_TIMEOUT_SECONDS, connect=10),
            trust_env=False,
            headers={"Authorization": f"Bearer {token}"} if token else None,
        )
        self._thresholds: list[str] = []

    def with_threshold(self, threshold: thresholds.Thresholds) -> "Client":
        """Return a client whose requests use another cut-off for a table's model, as `TableModel.with_threshold` does.

        Args:
            threshold: A probability, or one for each classification objective's name.
        """
        client = copy.copy(self)
        client._thresholds = thresholds.format_thresholds(threshold)
        return client

    def _request_with_retry(self, method: str, path: str, request: dict[str, Any]) -> httpx.Response:
        """Send a request, and repeat it after each 429 with `Retry-After`, for up to `_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            response = self._http.request(method, path, **request)
            pause = response.headers.get("Retry-After", "")
            if response.status_code != 429 or not pause.isdecimal() or time.monotonic() + int(pause) > deadline:
                return response
            # The jitter keeps clients that were refused together from retrying together.
            time.sleep(int(pause) + random.SystemRandom().random())

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        if self._thresholds:
            request["params"] = request.get("params", {}) | {"threshold": self._thresholds}
        try:
            response = self._request_with_retry(method, path, request)
        except httpx.TransportError as error:
            raise ApiError(503, f"No answer from {self.address}: is `gmooar serve` running? ({error})") from error
        if response.is_error:
            is_json = response.headers.get("content-type") == "application/json"
            detail = response.json().get("detail", response.text) if is_json else response.text
            raise ApiError(response.status_code, detail)
        return response

    def _get(self, record: type[M], path: str, **query: Any) -> M:
        given = {name: value for name, value in query.items() if value is not None}
        return record.model_validate_json(self._send("GET", path, params=given).content)

    def _post(self, record: type[M], path: str, body: Mapping[str, Any], idempotency_key: str | None = None) -> M:
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else None
        return record.model_validate_json(self._send("POST", path, json=body, headers=headers).content)

    def health(self) -> Health:
        """Return the state of the server's database, broker, disk and workers."""
        return self._get(Health, "/health")

    def catalog(self) -> Catalog:
        """Return the problems, methods and pretrained models that the server offers."""
        return self._get(Catalog, "/catalog")

    def upload(
        self, file: str | Path, data: "bytes | pd.DataFrame | None" = None, options: OptionsLike | None = None
    ) -> Dataset:
        """Upload a table or a folder of images as a dataset.

        Args:
            file: The path of the file or folder. With `data`, it only gives the dataset its name.
            data: A DataFrame or a file's bytes, to upload in place of the file.
            options: How to read the file, such as its `sheet` or `encoding`.

        Returns:
            The dataset, with its columns, its warnings, and the `id` by which a spec names it.
        """
        part = (Path(file).name, to_file_bytes(file if data is None else data))
        response = self._send("POST", "/datasets", files={"file": part}, data=_make_options_form(options))
        return Dataset.model_validate_json(response.content)

    def datasets(self, limit: int | None = None, offset: int = 0) -> Page[Dataset]:
        """List the uploaded datasets.

        Args:
            limit: The most datasets to return. The server's default is 50.
            offset: The number of datasets to skip.
        """
        return self._get(Page[Dataset], "/datasets", limit=limit, offset=offset)

    def dataset(self, dataset: str) -> Dataset:
        """Return the dataset whose id is `dataset`."""
        return self._get(Dataset, _make_path("datasets", dataset))

    def reread(self, dataset: str, options: OptionsLike) -> Dataset:
        """Read an uploaded file again with other options, which is possible while no run uses it.

        Args:
            dataset: The dataset's id.
            options: How to read the file.

        Returns:
            The dataset as it is now read.
        """
        body = ReadOptions.model_validate(options).model_dump()
        response = self._send("PUT", _make_path("datasets", dataset, "options"), json=body)
        return Dataset.model_validate_json(response.content)

    def delete_dataset(self, dataset: str) -> None:
        """Delete the dataset whose id is `dataset`. The server refuses if a run uses it."""
        self._send("DELETE", _make_path("datasets", dataset))

    def check(self, spec: Mapping[str, Any]) -> Checked:
        """Validate a run's spec without queuing it.

        Args:
            spec: The spec, as `submit` takes it.

        Returns:
            The spec with its defaults filled in, any warnings, and the groups of each fairness objective.
        """
        return self._post(Checked, "/runs/check", spec)

    def _bind(self, run: SubmittedRun) -> SubmittedRun:
        run._client = self
        return run

    def submit(self, spec: Mapping[str, Any], idempotency_key: str | None = None) -> SubmittedRun:
        """Queue a run.

        Args:
            spec: The run's spec, such as `{"problem": {"kind": "dtlz2"}}`. Only `problem` is required.
            idempotency_key: A key that makes the call safe to repeat: the same key returns the same run.

        Returns:
            The queued run. Call its `wait` to wait for the end.
        """
        return self._bind(self._post(SubmittedRun, "/runs", spec, idempotency_key))

    def publish(
        self,
        model: "Model | str | Path",
        name: str | None = None,
        *,
        data: "TableData | None" = None,
        test_data: "TableData | None" = None,
    ) -> SubmittedRun:
        """Show a model that was fitted locally as a finished run on the server.

        No code is sent. The server's pages need a table's or a language model's validation and test rows, so those
        are sent in the columns that the model uses, and a line on standard error says so.

        Args:
            model: A model, or a saved model's folder.
            name: The run's name.
            data: For a folder that was saved without its rows, the data that the model was trained on, as in
                `gmooar.load`. The default is the file that training read.
            test_data: The problem's `test_dataset`, if it had one, in the same way.

        Returns:
            The finished run.

        Raises:
            InputError: If the model's rows are needed and are not available, or the data is not the model's own.
        """
        source = _open_to_publish(Path(model), data, test_data) if isinstance(model, str | Path) else model
        identity = hashlib.sha256(source[MANIFEST_FILE]).hexdigest() if isinstance(source, dict) else source.fingerprint
        form = {"name": name} if name else {}
        # Every process of a shared run may make this call, and only the first uploads.
        run = run_once(
            f"publish/{identity}/{self.address}/{name}",
            lambda: self._publish(source, form).model_dump_json(),
            lambda earlier, _: self._run_exists(json.loads(earlier)["id"]),
        )
        return self._bind(SubmittedRun.model_validate_json(run))

    def _run_exists(self, run: str) -> bool:
        try:
            self.run(run)
        except ApiError:
            return False
        return True

    def _publish(self, model: "Model | dict[str, bytes]", form: dict[str, str]) -> SubmittedRun:
        files = model if isinstance(model, dict) else model.to_files(include_data=True)
        rows = None if isinstance(model, dict) else model.describe_saved_data()
        if rows:
            print(f"Sending {self.address} the model and, for its pages, {rows}.", file=sys.stderr)
        response = self._send("POST", "/runs/publish", files=[("files", part) for part in files.items()], data=form)
        return self._bind(SubmittedRun.model_validate_json(response.content))

    def _start_live(self, spec: RunSpec, recipe: dict[str, Any]) -> Run:
        return self._post(Run, "/runs/live", {"spec": spec.model_dump(mode="json"), "recipe": recipe})

    def _report_live(self, run: str, snapshots: Sequence[Snapshot], error: str | None) -> Run:
        body = {"snapshots": [snapshot.model_dump() for snapshot in snapshots], "error": error}
        return self._post(Run, _make_path("runs", run, "live"), body)

    def resume(self, run: str) -> SubmittedRun:
        """Queue the cancelled or failed run whose id is `run`, to continue from its last checkpoint."""
        return self._bind(self._post(SubmittedRun, _make_path("runs", run, "resume"), {}))

    def sweep(self, sweep: Mapping[str, Any], idempotency_key: str | None = None) -> SubmittedSweep:
        """Queue a grid of runs: all of them, or none.

        Args:
            sweep: A run's `spec`, with the `methods`, `seeds` and `values` to combine. `values` lists the values of
                each setting by its path in the spec, such as `{"method.bandwidth": [0.01, 0.1]}`.
            idempotency_key: A key that makes the call safe to repeat: the same key returns the same sweep.

        Returns:
            The sweep's id and its runs.
        """
        return self._post(SubmittedSweep, "/sweeps", sweep, idempotency_key)

    def cancel_sweep(self, sweep: str) -> SubmittedSweep:
        """Cancel the queued and running runs of the sweep whose id is `sweep`."""
        return self._post(SubmittedSweep, _make_path("sweeps", sweep, "cancel"), {})

    def delete_sweep(self, sweep: str) -> None:
        """Delete all runs of the sweep whose id is `sweep`."""
        self._send("DELETE", _make_path("sweeps", sweep))

    def compare(self, runs: Sequence[str] = (), sweep: str | None = None, split: Split = "test") -> Comparison:
        """Compare runs under one reference point, grouping those that differ only by their seed.

        Args:
            runs: The ids of runs to compare.
            sweep: The id of a sweep whose runs to compare. Give this, `runs`, or both.
            split: The split to compare on. Validation is used if some run has no test data.

        Returns:
            One variant for each group of runs, with its means and confidence intervals.
        """
        return self._get(Comparison, "/compare", runs=",".join(runs), sweep=sweep, split=split)

    def runs(
        self,
        status: Status | None = None,
        search: str | None = None,
        order: Order = "newest",
        limit: int | None = None,
        offset: int = 0,
        sweep: str | None = None,
    ) -> Page[Run]:
        """List runs.

        Args:
            status: If given, only runs with this status are listed.
            search: Text to look for in the runs' names, ignoring case, accents and extra spaces.
            order: "newest", "oldest", "name" or "hypervolume".
            limit: The most runs to return. The server's default is 50.
            offset: The number of runs to skip.
            sweep: If given, only the runs of the sweep with this id are listed.
        """
        return self._get(
            Page[Run], "/runs", status=status, search=search, order=order, limit=limit, offset=offset, sweep=sweep
        )

    def run(self, run: str) -> SubmittedRun:
        """Return the current record of the run whose id is `run`."""
        return self._bind(self._get(SubmittedRun, _make_path("runs", run)))

    def cancel(self, run: str) -> Run:
        """Cancel the run whose id is `run`, and return its record."""
        return self._post(Run, _make_path("runs", run, "cancel"), {})

    def delete(self, run: str) -> None:
        """Delete the run whose id is `run`, with its snapshots, pins and model. A running run is stopped."""
        self._send("DELETE", _make_path("runs", run))

    def recipe(self, run: str) -> dict[str, Any] | None:
        """Return the settings of a run that its spec does not hold.

        Args:
            run: The run's id.

        Returns:
            The recipe, or None until training starts. It is for people to read: its keys may differ between releases.
        """
        return self._send("GET", _make_path("runs", run, "recipe")).json()

    def log(self, run: str) -> str:
        """Return the log of the run whose id is `run`."""
        return self._send("GET", _make_path("runs", run, "log")).text

    def snapshots(self, run: str, after: int | None = None) -> SnapshotPage:
        """Return the snapshots of the front that a run has taken so far.

        Args:
            run: The run's id.
            after: If given, only snapshots with a greater `seq` are returned.

        Returns:
            A page of snapshots. If its `attempt` differs from the last page's, fetch again from the start.
        """
        return self._get(SnapshotPage, _make_path("runs", run, "snapshots"), after=after)

    def summary(self, run: str) -> Summary:
        """Return the fronts, the curve and the other results of the finished run whose id is `run`."""
        return self._get(Summary, _make_path("runs", run, "summary"))

    def front(self, run: str, split: Split = "validation") -> Front:
        """Return the solutions of a run's learned reference vectors, and their hypervolume.

        Args:
            run: The id of a finished run.
            split: The split that the figures are measured on: "validation" or "test".
        """
        return self._get(Front, _make_path("runs", run, "front"), split=split)

    def evaluate(self, run: str, preference: Preference, split: Split = "validation", rows: int | None = None) -> Point:
        """Score the solution of any preference, as `Model.evaluate` does.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            split: The split to score on: "validation" or "test".
            rows: If given, only a fixed sample of this many rows is scored.

        Returns:
            The solution's objectives and metrics.
        """
        return self._post(
            Point, _make_path("runs", run, "evaluate"), {"preference": preference, "split": split, "rows": rows}
        )

    def pictures(self, run: str, preference: Preference, split: Split = "validation", count: int = 12) -> list[Picture]:
        """Return held-out images with their predictions, for one of the paper's image problems.

        The images are always the same ones, chosen because their predictions depend on the preference.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            split: The split to take the images from.
            count: The number of images.
        """
        body = {"preference": preference, "split": split, "count": count}
        return self._post(Page[Picture], _make_path("runs", run, "pictures"), body).items

    def predict(
        self, run: str, preference: Preference, inputs: Sequence[Mapping[str, Any]] | None = None
    ) -> Predictions:
        """Run the solution of a preference on some rows.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            inputs: One dict for each row: by column for a table, or by `forward`'s arguments for your own network. A
                function takes none.

        Returns:
            The normalized preference, a prediction for each row, and any warnings about the columns.
        """
        return self._post(Predictions, _make_path("runs", run, "predict"), {"preference": preference, "inputs": inputs})

    def generate(self, run: str, preference: Preference, prompt: Any = "", **options: Any) -> str:
        """Generate text with a language model's solution, as `TunedLanguageModel.generate` does.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            prompt: Some text, or a chat's messages.
            **options: `max_tokens`, `temperature` and `seed`. One that is None keeps its default.

        Returns:
            The text that follows the prompt.
        """
        given = {name: value for name, value in options.items() if value is not None}
        body = {"preference": preference, "prompt": prompt} | given
        return self._post(Written, _make_path("runs", run, "generate"), body).text

    def outputs(self, run: str, preference: Preference) -> list[RowOutputs]:
        """Return a summary of your own network's outputs on the first validation rows.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
        """
        return self._post(Page[RowOutputs], _make_path("runs", run, "outputs"), {"preference": preference}).items

    def trace(self, run: str, row: Row, preferences: Matrix) -> list[Prediction]:
        """Return one row's prediction at each of many preferences, for a table's model.

        Args:
            run: The id of a finished run.
            row: The row's cells, by column.
            preferences: The preferences, each with one weight for each objective.
        """
        body = {"input": row, "preferences": preferences}
        return self._post(Page[Prediction], _make_path("runs", run, "trace"), body).items

    def select(self, run: str, **goal: Any) -> Selection:
        """Choose a solution by a goal, as `Model.select` does.

        Args:
            run: The id of a finished run.
            **goal: The arguments of `Model.select`: `maximize` or `minimize`, `at_most`, `at_least`, `within` and
                `confidence`. With none, the knee is chosen.

        Returns:
            The chosen solution or, if none meets the limits, the nearest, with `feasible` false.
        """
        return self._post(Selection, _make_path("runs", run, "select"), goal)

    def evidence(
        self,
        run: str,
        preference: Preference,
        split: Split = "test",
        examples: int = 10,
        *,
        against: Preference | None = None,
    ) -> Evidence:
        """Return a solution's rates by group, with intervals, and some example rows, for a table's model.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            split: The split to measure on.
            examples: The most rows to return. Those whose decision differs from the most accurate solution's are first.
            against: A preference to compare decisions with, in place of the most accurate solution.
        """
        body = {"preference": preference, "split": split, "examples": examples, "against": against}
        return self._post(Evidence, _make_path("runs", run, "evidence"), body)

    def importances(self, run: str, preference: Preference) -> Importances:
        """Measure how much each column matters to a solution, to the most accurate one, and along the curve.

        Args:
            run: The id of a finished run on a table.
            preference: A position on the slider, or loss weights by name.
        """
        return self._post(Importances, _make_path("runs", run, "importances"), {"preference": preference})

    def reasons(self, run: str, preference: Preference, inputs: Sequence[Row]) -> list[RowReasons]:
        """Measure how far each column moves each row's score from the baseline, for a table's model.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            inputs: One dict of cells for each row, by column.
        """
        body = {"preference": preference, "inputs": inputs}
        return self._post(Page[RowReasons], _make_path("runs", run, "reasons"), body).items

    def audit(
        self,
        run: str,
        data: TableData,
        preference: Preference | None = None,
        goal: GoalLike | None = None,
        options: OptionsLike | None = None,
    ) -> Audit:
        """Measure a solution on a later file, as `TableModel.audit` does.

        Args:
            run: The id of a finished run on a table.
            data: A DataFrame, a path or a file's bytes.
            preference: The solution to audit. The default is the one that `goal` selects.
            goal: The arguments of `Model.select`, as a dict. Give this, `preference`, or both.
            options: How to read the file.

        Returns:
            The evidence and the drift in the file, and whether the limits of `goal` hold there.
        """
        response = self._send_rows(
            _make_path("runs", run, "audit"), _make_choice_query(preference, goal), data, options
        )
        return Audit.model_validate_json(response.content)

    def _send_rows(
        self, path: str, query: dict[str, Any], data: TableData, options: OptionsLike | None
    ) -> httpx.Response:
        return self._send(
            "POST", path, params=query, files={"file": ("rows", to_file_bytes(data))}, data=_make_options_form(options)
        )

    def score(
        self,
        run: str,
        preference: Preference,
        data: TableData,
        options: OptionsLike | None = None,
        *,
        keep_format: bool = False,
        reasons: int = 0,
    ) -> ScoredFile:
        """Add a solution's predictions to a file's rows, as `TableModel.score` does.

        Args:
            run: The id of a finished run on a table.
            preference: A position on the slider, or loss weights by name.
            data: A DataFrame, a path or a file's bytes.
            options: How to read the file.
            keep_format: Whether to keep a text file's cells as they are, with its separator and decimal mark.
            reasons: The number of main reasons to add to each row.

        Returns:
            The scored file as CSV, with any warnings about its columns.
        """
        query = {"preference": format_preference(preference), "keep_format": keep_format, "reasons": reasons}
        response = self._send_rows(_make_path("runs", run, "score"), query, data, options)
        return ScoredFile(response.content, json.loads(response.headers[WARNINGS_HEADER]))

    def export(self, run: str, preference: Preference | None = None, *, slider: bool = False) -> bytes:
        """Export one solution, or all of them, as a file that runs without gmooar.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            slider: Whether to export a file that takes the preference as an input. Give this or `preference`.

        Returns:
            The file's content: ONNX, or a zip file of a language model's adapter.
        """
        query = _make_choice_query(preference, goal=None) | ({"slider": "true"} if slider else {})
        return self._send("GET", _make_path("runs", run, "export"), params=query).content

    def report(self, run: str, preference: Preference, goal: GoalLike | None = None) -> str:
        """Return the report on one solution, as a self-contained HTML page.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            goal: The goal that selected the preference. If it is given, the report states the rule.
        """
        return self._send("GET", _make_path("runs", run, "report"), params=_make_choice_query(preference, goal)).text

    def download(self, run: str, folder: str | Path, *, include_data: bool = False) -> None:
        """Save a run's whole model to a folder, as `Model.save` does, for `gmooar.load` to open.

        Args:
            run: The id of a finished run.
            folder: The folder to write to. It is created if it does not exist.
            include_data: Whether to save the validation and test rows too. Only their owner can then read the files.

        Raises:
            InputError: If saving would overwrite a file that is not a saved model's.
        """
        response = self._send("GET", _make_path("runs", run, "model"), params={"include_data": include_data})
        archive = zipfile.ZipFile(io.BytesIO(response.content))
        names = [*Manifest.read(archive.read(MANIFEST_FILE)).files, MANIFEST_FILE]
        write_model(Path(folder), {name: archive.read(name) for name in names}, private=include_data)

    def pin(self, run: str, name: str, preference: Preference, goal: GoalLike | None = None) -> Pin:
        """Store a solution on the server under a name.

        Args:
            run: The id of a finished run.
            name: The pin's name.
            preference: A position on the slider, or loss weights by name.
            goal: The goal that selected the preference, if one did.

        Returns:
            The pin, with its id and the solution's figures.
        """
        body = {"name": name, "preference": preference, "goal": None if goal is None else dict(goal)}
        return self._post(Pin, _make_path("runs", run, "pins"), body)

    def pins(self, run: str) -> list[Pin]:
        """List the pins of the run whose id is `run`."""
        return self._get(Page[Pin], _make_path("runs", run, "pins")).items

    def unpin(self, run: str, pin: str) -> None:
        """Delete the pin whose id is `pin` from the run whose id is `run`."""
        self._send("DELETE", _make_path("runs", run, "pins", pin))
