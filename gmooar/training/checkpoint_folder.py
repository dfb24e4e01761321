"""Keeps a script's run in a folder, so that the same call goes on from there."""

import math
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gmooar.errors import InputError
from gmooar.runtime.private_files import make_private_folder, open_private
from gmooar.schema.results import Snapshot
from gmooar.storage.checkpoint import Checkpoint, Script
from gmooar.training.trainer import Trainer

_LONGEST_SECONDS = 60
_SHARE_OF_TIME = 0.1
_AFRESH = "To start afresh, delete the folder or name another."


def _differences(stored: Any, asked: Any, name: str = "") -> Iterator[str]:
    """A field that one of them lacks was added by a release."""
    if isinstance(stored, Mapping) and isinstance(asked, Mapping) and name != "encoders":
        for key in (key for key in stored if key in asked):
            yield from _differences(stored[key], asked[key], key)
    elif stored != asked:
        yield f"its `{name}` was {'not given' if stored is None else repr(stored)[:100]}"


class CheckpointFolder:
    def __init__(self, folder: str | os.PathLike[str], asked: dict[str, Any]) -> None:
        make_private_folder(Path(folder))
        self._file, self._asked = Path(folder, "checkpoint.safetensors"), asked
        self._written, self._writing_seconds = time.monotonic(), 0.0
        self._script: Script | None = None

    def read(self) -> bytes | None:
        """Raises InputError if it holds another run."""
        if not self._file.exists():
            return None
        self._script = Checkpoint.read(data := self._file.read_bytes()).record.script
        if self._script is None:
            raise InputError("checkpoint", f"it holds a run that `fit` did not write. {_AFRESH}")
        if difference := next(_differences(self._script.asked, self._asked), None):
            raise InputError("checkpoint", f"it holds another run: {difference}. {_AFRESH}")
        return data

    def earlier_snapshots(self, trainer: Trainer) -> list[Snapshot]:
        """Raises InputError if the problem has changed, where a new split would put training rows in validation."""
        if self._script is None:
            return []
        pairs = zip(self._script.fingerprint, trainer.witness(), strict=True)
        if not all(math.isclose(then, now, rel_tol=2e-3, abs_tol=1e-12) for then, now in pairs):
            cause = "its weights score differently now, so the losses, the network or the validation rows have changed"
            raise InputError("checkpoint", f"{cause}. A random split needs a seed. {_AFRESH}")
        return self._script.snapshots

    def is_due(self, at_snapshot: bool) -> bool:
        waited = time.monotonic() - self._written
        return (at_snapshot or waited > _LONGEST_SECONDS) and waited * _SHARE_OF_TIME >= self._writing_seconds

    def write(self, trainer: Trainer, snapshots: list[Snapshot]) -> None:
        """Whole or not at all."""
        started, partial = time.monotonic(), self._file.with_suffix(".partial")
        with open_private(partial) as file:
            file.write(
                trainer.checkpoint(Script(asked=self._asked, snapshots=snapshots, fingerprint=trainer.witness()))
            )
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._file)
        self._written = time.monotonic()
        self._writing_seconds = self._written - started
