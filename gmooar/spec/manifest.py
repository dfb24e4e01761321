"""The JSON file of a saved model, which can be read without torch."""

import json
from typing import Self

from pydantic import BaseModel

from gmooar.errors import InputError
from gmooar.spec.results import Summary
from gmooar.spec.run import RunSpec

MANIFEST_FILE = "model.json"
FORMAT_VERSION = 1


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    spec: RunSpec
    summary: Summary
    files: list[str]
    """The model's other files, which lie beside this one."""

    @classmethod
    def read(cls, data: bytes) -> Self:
        content = json.loads(data)
        if (version := content["format_version"]) > FORMAT_VERSION:
            raise InputError("model", f"it has format {version}, which is newer than this gmooar reads: upgrade gmooar")
        return cls.model_validate(content)
