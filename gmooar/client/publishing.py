"""The client's methods for models that train elsewhere."""

import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gmooar.client.connection import ApiError, make_path
from gmooar.client.runs import RunRoutes, SubmittedRun
from gmooar.io.table_data import TableData
from gmooar.runtime.once import run_once
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar.schema.service import (
    Run,
)
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.model_folder import read_model

if TYPE_CHECKING:
    from gmooar.core.model import Model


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


class PublishingRoutes(RunRoutes):
    """Sends a server a trained model, or a script's progress."""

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
        return self._post(Run, make_path("runs", run, "live"), body)
