"""The client's methods for keeping and downloading solutions."""

import io
import json
import zipfile
from pathlib import Path

from gmooar.client.connection import Connection, make_choice_query, make_path
from gmooar.io.datasets import WARNINGS_HEADER, OptionsLike, ScoredFile
from gmooar.io.table_data import TableData, to_file_bytes
from gmooar.schema.goal import GoalLike
from gmooar.schema.preference import Preference, format_preference
from gmooar.schema.service import Page, Pin
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.model_folder import write_model


class ShippingRoutes(Connection):
    """Pins a finished run's solutions, and downloads their files."""

    def score(
        self,
        run: str,
        data: TableData,
        preference: Preference,
        options: OptionsLike | None = None,
        *,
        keep_format: bool = False,
        reasons: int = 0,
    ) -> ScoredFile:
        """Add a solution's predictions to a file's rows, as `TableModel.score` does.

        Args:
            run: The id of a finished run on a table.
            data: A DataFrame, a path or a file's bytes.
            preference: A position on the slider, or loss weights by name.
            options: How to read the file.
            keep_format: Whether to keep a text file's cells as they are, with its separator and decimal mark.
            reasons: The number of main reasons to add to each row.

        Returns:
            The scored file as CSV, with any warnings about its columns.
        """
        content = to_file_bytes(data)
        query = {"preference": format_preference(preference), "keep_format": keep_format, "reasons": reasons}
        response = self._send_file(make_path("runs", run, "score"), content, options, query)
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
        query = make_choice_query(preference, goal=None) | ({"slider": "true"} if slider else {})
        return self._send("GET", make_path("runs", run, "export"), params=query).content

    def report(self, run: str, preference: Preference, goal: GoalLike | None = None) -> str:
        """Return the report on one solution, as a self-contained HTML page.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            goal: The goal that selected the preference. If it is given, the report states the rule.
        """
        return self._send("GET", make_path("runs", run, "report"), params=make_choice_query(preference, goal)).text

    def download(self, run: str, folder: str | Path, *, include_data: bool = False) -> None:
        """Save a run's whole model to a folder, as `Model.save` does, for `gmooar.load` to open.

        Args:
            run: The id of a finished run.
            folder: The folder to write to. It is created if it does not exist.
            include_data: Whether to save the validation and test rows too. Only their owner can then read the files.

        Raises:
            InputError: If saving would overwrite a file that is not a saved model's.
        """
        response = self._send("GET", make_path("runs", run, "model"), params={"include_data": include_data})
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
        return self._post(Pin, make_path("runs", run, "pins"), body)

    def pins(self, run: str) -> list[Pin]:
        """List the pins of the run whose id is `run`."""
        return self._get(Page[Pin], make_path("runs", run, "pins")).items

    def unpin(self, run: str, pin: str) -> None:
        """Delete the pin whose id is `pin` from the run whose id is `run`."""
        self._send("DELETE", make_path("runs", run, "pins", pin))
