"""The JSON file of a saved model, which can be read without torch."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, StringConstraints, TypeAdapter, field_validator

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.table_data import TableData
from gmooar.schema.base import invalid
from gmooar.schema.results import Snapshot, Summary
from gmooar.schema.run import StoredSpec
from gmooar.tabular.spec import UploadSpec

MANIFEST_FILE = "model.json"
SNAPSHOTS_FILE = "snapshots.json"
FORMAT_VERSION = 3
SNAPSHOTS = TypeAdapter(list[Snapshot])


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    spec: StoredSpec
    recipe: dict[str, Any] | None = None
    """Format 1 has none."""
    summary: Summary
    files: list[Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9.-]{0,60}$")]]
    """The model's other files, which lie beside this one."""
    data_paths: list[str] = []
    """Where training read its data and then its test file, if it read files. The commands look there for the rows."""

    @field_validator("recipe")
    @classmethod
    def _shallow(cls, recipe: dict[str, Any] | None) -> dict[str, Any] | None:
        level: list[Any] = [recipe]
        for _ in range(limits.JSON_DEPTH):
            containers = (
                each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
            )
            level = [item for container in containers for item in container]
        if level:
            raise invalid(f"it is nested over {limits.JSON_DEPTH} deep")
        return recipe

    def choose_data(
        self, data: "TableData | None", test_data: "TableData | None"
    ) -> tuple["TableData | None", "TableData | None"]:
        """Fills in, for the data and the test data that a caller left out, the files that training read."""
        return (self._find_file(0) if data is None else data, self._find_file(1) if test_data is None else test_data)

    def _find_file(self, place: int) -> Path | None:
        """Looks where the file was, and then where the spec names it from the working directory."""
        if place >= len(self.data_paths) or not isinstance(self.spec.problem, UploadSpec):
            return None
        named = (self.spec.problem.dataset, self.spec.problem.test_dataset_name)[place]
        paths = (Path(name) for name in (self.data_paths[place], named) if name)
        return next((path for path in paths if path.is_file() or path.is_dir()), None)

    @classmethod
    def read(cls, data: bytes) -> Self:
        content = json.loads(data)
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise InputError("model", f"it has format {version}, which is newer than this gmooar reads: upgrade gmooar")
        manifest = cls.model_validate(content)
        if version < 3:
            _drop_repeated_validation(manifest.summary)
        return manifest


def _drop_repeated_validation(summary: Summary) -> None:
    """Up to format 2, a model with no test data showed validation's figures as its test figures, and had a note."""
    notes = [note for note in summary.notes if not note.startswith("There is no test loader")]
    if notes != summary.notes:
        summary.notes, summary.test = notes, None
