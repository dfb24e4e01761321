"""The REST API from Python."""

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

from gmooar.errors import dotted
from gmooar.io.datasets import WARNINGS_HEADER, Dataset, OptionsLike, ReadOptions, Row, ScoredFile
from gmooar.io.table_data import TableData, file_bytes
from gmooar.language.messages import Written
from gmooar.paper.datasets.image_specs import Picture
from gmooar.runtime.once import once
from gmooar.runtime.progress import Bar
from gmooar.schema.catalog import Catalog
from gmooar.schema.comparison import Comparison
from gmooar.schema.goal import GoalLike, Selection
from gmooar.schema.preference import format_preference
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

_PATIENCE_SECONDS = 600


class ApiError(Exception):
    """The server's refusal.

    Attributes:
        status: The HTTP status.
        faults: The cause by field at fault, such as "training.epochs". The key "" stands for the whole request.
        details: A 422 response's entries, each with `loc`, `msg` and `type`. Other refusals have none.
    """

    def __init__(self, status: int, detail: Any) -> None:
        self.status = status
        self.details: list[dict[str, Any]] = detail if isinstance(detail, list) else []
        if isinstance(detail, list):
            self.faults = {dotted(fault["loc"][1:]): fault["msg"] for fault in detail}
        else:
            self.faults = {"": str(detail)}
        super().__init__("; ".join(f"{field}: {cause}" if field else cause for field, cause in self.faults.items()))


class SubmittedRun(Run):
    _client: "Client" = PrivateAttr()

    def wait(self, timeout: float | None = None, progress: bool = True) -> "SubmittedRun":
        """The run once it has ended, however it ended. Raises TimeoutError after `timeout` seconds."""
        started = time.monotonic()
        with Bar("Training", progress) as bar:
            while (run := self._client.run(self.id)).status in UNFINISHED:
                if timeout is not None and time.monotonic() - started > timeout:
                    raise TimeoutError(f"run {self.id} is still {run.status} after {timeout:g} s")
                bar.show(run.progress, run.waiting or "")
                time.sleep(0.2)
        return run


def _path(*parts: str) -> str:
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _form(options: OptionsLike | None) -> dict[str, str]:
    return {"options": ReadOptions.model_validate(options).model_dump_json()} if options else {}


def _chosen(preference: Sequence[float] | None, goal: GoalLike | None) -> dict[str, str]:
    query = {} if preference is None else {"preference": format_preference(preference)}
    return query | ({} if goal is None else {"goal": json.dumps(dict(goal))})


def _open_to_publish(
    folder: Path, data: "TableData | None", test_data: "TableData | None"
) -> "Model | dict[str, bytes]":
    """Loads a saved model with its rows. One that has none, such as your own network, is sent as its files are."""
    files = read_model(folder)
    manifest = Manifest.read(files[MANIFEST_FILE])
    if not manifest.summary.description.keeps_rows:
        return files
    from gmooar.core.model import load_model  # which needs torch

    return load_model(folder, None, *manifest.choose_data(data, test_data))


class Client:
    """A connection to a server. Every method raises ApiError when the server refuses or cannot be reached."""

    def __init__(self, address: str = "http://127.0.0.1:8050", token: str | None = None) -> None:
        """`token` defaults to $GMOOAR_TOKEN."""
        self.address = address.rstrip("/")
        self.token = token = token or os.environ.get("GMOOAR_TOKEN")
        # No proxy from the environment: it would come between the dashboard and its own server.
        self._http = httpx.Client(
            base_url=f"{self.address}/api/v1",
            timeout=httpx.Timeout(_PATIENCE_SECONDS, connect=10),
            trust_env=False,
            headers={"Authorization": f"Bearer {token}"} if token else None,
        )
        self._moved: list[str] = []

    def with_threshold(self, threshold: thresholds.Thresholds) -> "Client":
        """The same connection, to models with their cut-off moved as by `TableModel.with_threshold`."""
        moved = copy.copy(self)
        moved._moved = thresholds.spell(threshold)
        return moved

    def _answer(self, method: str, path: str, request: dict[str, Any]) -> httpx.Response:
        """Asks again for as long as a busy server says so, within the time that one answer may take."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            response = self._http.request(method, path, **request)
            pause = response.headers.get("Retry-After", "")
            if response.status_code != 429 or not pause.isdecimal() or time.monotonic() + int(pause) > deadline:
                return response
            # So that those who were turned away together do not return together.
            time.sleep(int(pause) + random.SystemRandom().random())

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        if self._moved:
            request["params"] = request.get("params", {}) | {"threshold": self._moved}
        try:
            response = self._answer(method, path, request)
        except httpx.TransportError as error:
            raise ApiError(503, f"No answer from {self.address}: is `gmooar serve` running? ({error})") from error
        if response.is_error:
            as_json = response.headers.get("content-type") == "application/json"
            raise ApiError(
                response.status_code, response.json().get("detail", response.text) if as_json else response.text
            )
        return response

    def _get(self, record: type[M], path: str, **query: Any) -> M:
        given = {name: value for name, value in query.items() if value is not None}
        return record.model_validate_json(self._send("GET", path, params=given).content)

    def _post(self, record: type[M], path: str, body: Mapping[str, Any], idempotency_key: str | None = None) -> M:
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else None
        return record.model_validate_json(self._send("POST", path, json=body, headers=headers).content)

    def health(self) -> Health:
        return self._get(Health, "/health")

    def catalog(self) -> Catalog:
        return self._get(Catalog, "/catalog")

    def upload(
        self, file: str | Path, data: "bytes | pd.DataFrame | None" = None, options: OptionsLike | None = None
    ) -> Dataset:
        """Uploads a table file or a folder of images, or else `data` under its name."""
        part = (Path(file).name, file_bytes(file if data is None else data))
        response = self._send("POST", "/datasets", files={"file": part}, data=_form(options))
        return Dataset.model_validate_json(response.content)

    def datasets(self, limit: int | None = None, offset: int = 0) -> Page[Dataset]:
        return self._get(Page[Dataset], "/datasets", limit=limit, offset=offset)

    def dataset(self, dataset: str) -> Dataset:
        return self._get(Dataset, _path("datasets", dataset))

    def reread(self, dataset: str, options: OptionsLike) -> Dataset:
        """Reads an upload's file again under other options."""
        body = ReadOptions.model_validate(options).model_dump()
        response = self._send("PUT", _path("datasets", dataset, "options"), json=body)
        return Dataset.model_validate_json(response.content)

    def delete_dataset(self, dataset: str) -> None:
        self._send("DELETE", _path("datasets", dataset))

    def check(self, spec: Mapping[str, Any]) -> Checked:
        """What `submit` would make of `spec`, with nothing queued."""
        return self._post(Checked, "/runs/check", spec)

    def _awaitable(self, run: SubmittedRun) -> SubmittedRun:
        run._client = self
        return run

    def submit(self, spec: Mapping[str, Any], idempotency_key: str | None = None) -> SubmittedRun:
        """A repeat with the same `idempotency_key` gives the same run."""
        return self._awaitable(self._post(SubmittedRun, "/runs", spec, idempotency_key))

    def publish(
        self,
        model: "Model | str | Path",
        name: str | None = None,
        *,
        data: "TableData | None" = None,
        test_data: "TableData | None" = None,
    ) -> SubmittedRun:
        """Shows a model that was fitted here as a finished run.

        No code is sent. The server's pages need a table's or a language model's validation and test rows, so those
        are sent in the columns that the model uses, and a line on standard error says so.

        Args:
            model: A model, or a saved one's folder.
            name: Of the run.
            data: For a folder without its rows, as in `gmooar.load`. The default is the file that training read.
            test_data: Likewise.
        """
        source = _open_to_publish(Path(model), data, test_data) if isinstance(model, str | Path) else model
        identity = hashlib.sha256(source[MANIFEST_FILE]).hexdigest() if isinstance(source, dict) else source.fingerprint
        form = {"name": name} if name else {}
        run = once(
            f"publish/{identity}/{self.address}/{name}",
            lambda: self._publish(source, form).model_dump_json(),
            lambda earlier, _: self._exists(json.loads(earlier)["id"]),
        )
        return self._awaitable(SubmittedRun.model_validate_json(run))

    def _exists(self, run: str) -> bool:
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
        return self._awaitable(SubmittedRun.model_validate_json(response.content))

    def _start_live(self, spec: RunSpec, recipe: dict[str, Any]) -> Run:
        return self._post(Run, "/runs/live", {"spec": spec.model_dump(mode="json"), "recipe": recipe})

    def _report_live(self, run: str, snapshots: Sequence[Snapshot], error: str | None) -> Run:
        body = {"snapshots": [snapshot.model_dump() for snapshot in snapshots], "error": error}
        return self._post(Run, _path("runs", run, "live"), body)

    def resume(self, run: str) -> SubmittedRun:
        """Queues a cancelled or failed run, to go on from its last checkpoint."""
        return self._awaitable(self._post(SubmittedRun, _path("runs", run, "resume"), {}))

    def sweep(self, sweep: Mapping[str, Any], idempotency_key: str | None = None) -> SubmittedSweep:
        return self._post(SubmittedSweep, "/sweeps", sweep, idempotency_key)

    def cancel_sweep(self, sweep: str) -> SubmittedSweep:
        """Cancels those of its runs that are queued or running."""
        return self._post(SubmittedSweep, _path("sweeps", sweep, "cancel"), {})

    def delete_sweep(self, sweep: str) -> None:
        self._send("DELETE", _path("sweeps", sweep))

    def compare(self, runs: Sequence[str] = (), sweep: str | None = None, split: Split = "test") -> Comparison:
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
        return self._get(
            Page[Run], "/runs", status=status, search=search, order=order, limit=limit, offset=offset, sweep=sweep
        )

    def run(self, run: str) -> SubmittedRun:
        return self._awaitable(self._get(SubmittedRun, _path("runs", run)))

    def cancel(self, run: str) -> Run:
        return self._post(Run, _path("runs", run, "cancel"), {})

    def delete(self, run: str) -> None:
        self._send("DELETE", _path("runs", run))

    def recipe(self, run: str) -> dict[str, Any] | None:
        """For people to read: its keys may differ between releases. None until training starts."""
        return self._send("GET", _path("runs", run, "recipe")).json()

    def log(self, run: str) -> str:
        return self._send("GET", _path("runs", run, "log")).text

    def snapshots(self, run: str, after: int | None = None) -> SnapshotPage:
        return self._get(SnapshotPage, _path("runs", run, "snapshots"), after=after)

    def summary(self, run: str) -> Summary:
        return self._get(Summary, _path("runs", run, "summary"))

    def front(self, run: str, split: Split = "validation") -> Front:
        return self._get(Front, _path("runs", run, "front"), split=split)

    def evaluate(
        self, run: str, preference: Sequence[float], split: Split = "validation", rows: int | None = None
    ) -> Point:
        return self._post(
            Point, _path("runs", run, "evaluate"), {"preference": preference, "split": split, "rows": rows}
        )

    def pictures(
        self, run: str, preference: Sequence[float], split: Split = "validation", count: int = 12
    ) -> list[Picture]:
        body = {"preference": preference, "split": split, "count": count}
        return self._post(Page[Picture], _path("runs", run, "pictures"), body).items

    def predict(
        self, run: str, preference: Sequence[float], inputs: Sequence[Mapping[str, Any]] | None = None
    ) -> Predictions:
        return self._post(Predictions, _path("runs", run, "predict"), {"preference": preference, "inputs": inputs})

    def generate(self, run: str, preference: Sequence[float], prompt: Any = "", **options: Any) -> str:
        """Takes the arguments of `TunedLanguageModel.generate`."""
        body = {"preference": preference, "prompt": prompt} | {k: v for k, v in options.items() if v is not None}
        return self._post(Written, _path("runs", run, "generate"), body).text

    def outputs(self, run: str, preference: Sequence[float]) -> list[RowOutputs]:
        """In brief, what your own network gives for the first validation rows."""
        return self._post(Page[RowOutputs], _path("runs", run, "outputs"), {"preference": preference}).items

    def trace(self, run: str, row: Row, preferences: Matrix) -> list[Prediction]:
        """One row's prediction at each preference."""
        body = {"input": row, "preferences": preferences}
        return self._post(Page[Prediction], _path("runs", run, "trace"), body).items

    def select(self, run: str, **goal: Any) -> Selection:
        """Takes the arguments of `Model.select`."""
        return self._post(Selection, _path("runs", run, "select"), goal)

    def evidence(
        self,
        run: str,
        preference: Sequence[float],
        split: Split = "test",
        examples: int = 10,
        *,
        against: Sequence[float] | None = None,
    ) -> Evidence:
        body = {"preference": preference, "split": split, "examples": examples, "against": against}
        return self._post(Evidence, _path("runs", run, "evidence"), body)

    def importances(self, run: str, preference: Sequence[float]) -> Importances:
        return self._post(Importances, _path("runs", run, "importances"), {"preference": preference})

    def reasons(self, run: str, preference: Sequence[float], inputs: Sequence[Row]) -> list[RowReasons]:
        body = {"preference": preference, "inputs": inputs}
        return self._post(Page[RowReasons], _path("runs", run, "reasons"), body).items

    def audit(
        self,
        run: str,
        data: TableData,
        preference: Sequence[float] | None = None,
        goal: GoalLike | None = None,
        options: OptionsLike | None = None,
    ) -> Audit:
        """Takes the arguments of `TableModel.audit`."""
        response = self._send_rows(_path("runs", run, "audit"), _chosen(preference, goal), data, options)
        return Audit.model_validate_json(response.content)

    def _send_rows(
        self, path: str, query: dict[str, Any], data: TableData, options: OptionsLike | None
    ) -> httpx.Response:
        return self._send("POST", path, params=query, files={"file": ("rows", file_bytes(data))}, data=_form(options))

    def score(
        self,
        run: str,
        preference: Sequence[float],
        data: TableData,
        options: OptionsLike | None = None,
        *,
        keep_format: bool = False,
        reasons: int = 0,
    ) -> ScoredFile:
        """Takes the arguments of `TableModel.score`."""
        query = {"preference": format_preference(preference), "keep_format": keep_format, "reasons": reasons}
        response = self._send_rows(_path("runs", run, "score"), query, data, options)
        return ScoredFile(response.content, json.loads(response.headers[WARNINGS_HEADER]))

    def export(self, run: str, preference: Sequence[float]) -> bytes:
        """As `ExportableModel.export`."""
        return self._send(
            "GET", _path("runs", run, "export"), params={"preference": format_preference(preference)}
        ).content

    def report(self, run: str, preference: Sequence[float], goal: GoalLike | None = None) -> str:
        """As HTML. Give the `goal` that selected the preference, and it states the rule."""
        return self._send("GET", _path("runs", run, "report"), params=_chosen(preference, goal)).text

    def download(self, run: str, folder: str | Path, *, include_data: bool = False) -> None:
        """Saves a run's whole model to a folder, as `Model.save` does."""
        response = self._send("GET", _path("runs", run, "model"), params={"include_data": include_data})
        archive = zipfile.ZipFile(io.BytesIO(response.content))
        names = [*Manifest.read(archive.read(MANIFEST_FILE)).files, MANIFEST_FILE]
        write_model(Path(folder), {name: archive.read(name) for name in names}, private=include_data)

    def pin(self, run: str, name: str, preference: Sequence[float], goal: GoalLike | None = None) -> Pin:
        body = {"name": name, "preference": preference, "goal": None if goal is None else dict(goal)}
        return self._post(Pin, _path("runs", run, "pins"), body)

    def pins(self, run: str) -> list[Pin]:
        return self._get(Page[Pin], _path("runs", run, "pins")).items

    def unpin(self, run: str, pin: str) -> None:
        self._send("DELETE", _path("runs", run, "pins", pin))
