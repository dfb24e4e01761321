"""The client's methods for models that train elsewhere."""

import hashlib
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from gmooar.client.connection import ApiError, make_path
from gmooar.client.runs import RunRoutes, SubmittedRun
from gmooar.client.sliders import SliderOptions, prepare_slider_files
from gmooar.errors import warn_caller
from gmooar.io.table_data import TableData
from gmooar.runtime.once import run_once
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar.schema.service import Run
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.model_folder import read_model
from gmooar.storage.slider_files import NOTE_FILE, SAMPLES_FILE, SliderNote, count_rows, make_fault_files, parse_arrays

if TYPE_CHECKING:
    from gmooar.core.model import Model
    from gmooar.network.model import NetworkModel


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


def _is_network(model: "Model | dict[str, bytes]") -> bool:
    summary = Manifest.read(model[MANIFEST_FILE]).summary if isinstance(model, dict) else model.summary
    return summary.description.inputs == "tensors"


class PublishingRoutes(RunRoutes):
    """Sends a server a trained model, or a script's progress."""

    def publish(
        self,
        model: "Model | str | Path",
        name: str | None = None,
        *,
        samples: Any = None,
        classes: Iterable[object] | None = None,
        slider: bool | bytes | str | Path = True,
        data: "TableData | None" = None,
        test_data: "TableData | None" = None,
    ) -> SubmittedRun:
        """Show a model that was fitted locally as a finished run on the server.

        No code is sent. The server's pages need a table's or a language model's validation and test rows, so those
        are sent in the columns that the model uses, and a line on standard error says so. Your own network is
        sent with its exported slider, which the server runs, and with none of your data but `samples`.

        Args:
            model: A model, or a saved model's folder.
            name: The run's name.
            samples: For your own network, a batch of inputs whose outputs the run's page is to draw. The server stores
                up to 512 rows of them until the run is deleted. A batch's labels are left out.
            classes: For your own classifier, the names of its classes, in the order of its scores.
            slider: For your own network, False to send no export. Or what `export(slider=True)` returned, as bytes or
                a file's path, which lets a folder be published with one.
            data: For a folder that was saved without its rows, the data that the model was trained on, as in
                `gmooar.load`. The default is the file that training read.
            test_data: The problem's `test_dataset`, if it had one, in the same way.

        Returns:
            The finished run.

        Raises:
            InputError: If the model's rows are needed and are not available, or the data is not the model's own, or
                the network cannot take `samples`.

        Warns:
            UserWarning: If the network cannot be exported, or the server refuses that export. It is still published.
        """
        source = _open_to_publish(Path(model), data, test_data) if isinstance(model, str | Path) else model
        identity = hashlib.sha256(source[MANIFEST_FILE]).hexdigest() if isinstance(source, dict) else source.fingerprint
        options = SliderOptions(samples, classes, slider).validate(_is_network(source))
        form = {"name": name} if name else {}
        # Every process of a shared run may make this call, and only the first uploads.
        run = run_once(
            f"publish/{identity}/{self.address}/{name}/{samples is None}",
            lambda: self._publish(source, form, options).model_dump_json(),
            lambda earlier, _: self._run_exists(json.loads(earlier)["id"]),
        )
        return self._bind(SubmittedRun.model_validate_json(run))

    def _run_exists(self, run: str) -> bool:
        try:
            self.run(run)
        except ApiError:
            return False
        return True

    def _publish(
        self, model: "Model | dict[str, bytes]", form: dict[str, str], options: SliderOptions | None = None
    ) -> SubmittedRun:
        files = model if isinstance(model, dict) else model.to_files(include_data=True)
        rows = None if isinstance(model, dict) else model.describe_saved_data()
        if rows:
            print(f"Sending {self.address} the model and, for its pages, {rows}.", file=sys.stderr)
        if options is None or not _is_network(model):
            return self._send_model(files, form)
        slider_files = prepare_slider_files(None if isinstance(model, dict) else cast("NetworkModel", model), options)
        if SAMPLES_FILE in slider_files:
            count = count_rows(parse_arrays(slider_files[SAMPLES_FILE]))
            print(f"Sending {self.address} the model and, for its page, {count} of your samples.", file=sys.stderr)
        try:
            run = self._send_model(files | slider_files, form)
        except ApiError as error:
            cause = error.faults.get("slider") or error.faults.get("samples")
            if cause is None or options.has_own_file:
                raise
            slider_files = make_fault_files(f"This server refused its exported slider: {cause}.")
            run = self._send_model(files | slider_files, form)
        fault = SliderNote.model_validate_json(slider_files[NOTE_FILE]).fault
        if fault and run.cannot_predict and options.slider is True:
            warn_caller(f"The model is published, but its page shows no outputs. {fault}", UserWarning)
        return run

    def _send_model(self, files: dict[str, bytes], form: dict[str, str]) -> SubmittedRun:
        response = self._send("POST", "/runs/publish", files=[("files", part) for part in files.items()], data=form)
        return self._bind(SubmittedRun.model_validate_json(response.content))

    def _start_live(self, spec: RunSpec, recipe: dict[str, Any]) -> Run:
        return self._post(Run, "/runs/live", {"spec": spec.model_dump(mode="json"), "recipe": recipe})

    def _report_live(self, run: str, snapshots: Sequence[Snapshot], error: str | None) -> Run:
        body = {"snapshots": [snapshot.model_dump() for snapshot in snapshots], "error": error}
        return self._post(Run, make_path("runs", run, "live"), body)
