"""The JSON file of a saved model, which can be read without torch."""

import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, StringConstraints, TypeAdapter, field_validator

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.base import invalid
from gmooar.spec.results import Snapshot, Summary
from gmooar.spec.run import StoredSpec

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
