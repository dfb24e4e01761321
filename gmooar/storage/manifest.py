"""The JSON file of a saved model, which can be read without torch."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, StringConstraints, TypeAdapter, field_validator

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.table_data import TableData
from gmooar.schema.base import invalid
from gmooar.schema.results import Snapshot, Summary
from gmooar.schema.run import StoredSpec
from gmooar.storage import upgrade
from gmooar.storage.upgrade import FORMAT_VERSION

MANIFEST_FILE = "model.json"
SNAPSHOTS_FILE = "snapshots.json"
SNAPSHOTS = TypeAdapter(list[Snapshot])

UpgradedSpec = Annotated[StoredSpec, BeforeValidator(upgrade.upgrade_spec)]
"""A spec that any release may have written."""


class Manifest(BaseModel):
    """What a saved model's `model.json` holds."""

    format_version: int = FORMAT_VERSION
    spec: StoredSpec
    recipe: dict[str, Any]
    summary: Summary
    files: list[Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9.-]{0,60}$")]]
    """The model's other files, which lie beside this one."""
    data_paths: list[str] = []
    """Where training read its data and then its test file, if it read files. The commands look there for the rows."""

    @field_validator("recipe")
    @classmethod
    def _validate_depth(cls, recipe: dict[str, Any]) -> dict[str, Any]:
        level: list[Any] = [recipe]
        for _ in range(limits.JSON_DEPTH):
            children: list[Any] = []
            for item in level:
                if isinstance(item, dict):
                    children.extend(item.values())
                elif isinstance(item, list):
                    children.extend(item)
            level = children
        if level:
            raise invalid(f"it is nested over {limits.JSON_DEPTH} deep")
        return recipe

    def choose_data(
        self, data: "TableData | None", test_data: "TableData | None"
    ) -> tuple["TableData | None", "TableData | None"]:
        """Choose the data to score the model on, falling back on the files that training read.

        Args:
            data: The caller's data, or None.
            test_data: The caller's test data, or None.

        Returns:
            The data and the test data. Each is None if the caller gave none and training's file is not found.
        """
        if data is None:
            data = self._find_file(0)
        if test_data is None:
            test_data = self._find_file(1)
        return data, test_data

    def _find_file(self, place: int) -> Path | None:
        """Find the data (`place` 0) or test file (1): at its stored path, or else at the path that the spec names."""
        if place >= len(self.data_paths) or self.spec.problem.dataset_name is None:
            return None
        named = (self.spec.problem.dataset_name, self.spec.problem.test_dataset_name)[place]
        paths = (Path(name) for name in (self.data_paths[place], named) if name)
        return next((path for path in paths if path.is_file() or path.is_dir()), None)

    @classmethod
    def read(cls, data: bytes) -> Self:
        """Read a `model.json`, and upgrade it to the current format.

        Args:
            data: The file's bytes.

        Raises:
            InputError: If a newer release wrote the file.
            ValueError, LookupError or TypeError: If it is not a manifest.
        """
        content = json.loads(data)
        version = content["format_version"]
        if version > FORMAT_VERSION:
            raise InputError("model", f"it has format {version}, which is newer than this gmooar reads: upgrade gmooar")
        try:
            content = upgrade.upgrade_manifest(content)
        except AttributeError as error:
            raise ValueError(f"the manifest is not laid out as format {version} is") from error
        return cls.model_validate(content)


def open_model_files(files: Mapping[str, bytes]) -> tuple[Manifest, dict[str, bytes]]:
    """Read a saved model's files, and upgrade them to the current format.

    Args:
        files: The contents of `model.json` and of the files beside it, by name.

    Returns:
        The manifest, and the files that it lists.

    Raises:
        InputError: If a newer release wrote the files.
        ValueError, LookupError or TypeError: If they are not a whole model.
    """
    manifest = Manifest.read(files[MANIFEST_FILE])
    version = json.loads(files[MANIFEST_FILE])["format_version"]
    return manifest, upgrade.upgrade_model_files({name: files[name] for name in manifest.files}, version)
