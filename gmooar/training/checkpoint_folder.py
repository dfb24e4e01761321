"""Keeps a script's checkpoint in a folder, so that the same call to `fit` resumes from there."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gmooar.errors import InputError
from gmooar.runtime.private_files import make_private_folder, open_private
from gmooar.schema.results import Snapshot
from gmooar.storage.checkpoint import Checkpoint, ScriptState
from gmooar.training.callbacks import SaveCheckpoints
from gmooar.training.trainer import Trainer

_INTERVAL_SECONDS = 60
_MAX_TIME_SHARE = 0.1
_HOW_TO_RESTART = "To start afresh, delete the folder or name another."


def _describe_differences(stored: Any, asked: Any, name: str = "") -> Iterator[str]:
    """Describe each field that differs. One that either side lacks was added by a release, and is skipped."""
    if isinstance(stored, Mapping) and isinstance(asked, Mapping) and name != "encoders":
        for key in stored:
            if key in asked:
                yield from _describe_differences(stored[key], asked[key], key)
    elif stored != asked:
        yield f"its `{name}` was {'not given' if stored is None else repr(stored)[:100]}"


class CheckpointFolder:
    """The folder that `fit` is given as `checkpoint`.

    Args:
        folder: The folder's path. It is created if it does not exist.
        asked: The arguments that decide the run, which a resumed call must repeat.
    """

    def __init__(self, folder: str | os.PathLike[str], asked: dict[str, Any]) -> None:
        make_private_folder(Path(folder))
        self._file, self._asked = Path(folder, "checkpoint.safetensors"), asked
        self._script: ScriptState | None = None

    def read(self) -> bytes | None:
        """Return the stored checkpoint, or None if there is none yet.

        Raises:
            InputError: If the folder holds another run.
        """
        if not self._file.exists():
            return None
        data = self._file.read_bytes()
        self._script = Checkpoint.read(data).record.script
        if self._script is None:
            raise InputError("checkpoint", f"it holds a run that `fit` did not write. {_HOW_TO_RESTART}")
        difference = next(_describe_differences(self._script.asked, self._asked), None)
        if difference:
            raise InputError("checkpoint", f"it holds another run: {difference}. {_HOW_TO_RESTART}")
        return data

    def load_earlier_snapshots(self, trainer: Trainer) -> list[Snapshot]:
        """Return the snapshots of the checkpoint that `read` found, after checking that the problem is unchanged.

        Args:
            trainer: The trainer that resumed from the checkpoint.

        Raises:
            InputError: If the weights now score differently. A new split would put training rows in validation.
        """
        if self._script is None:
            return []
        pairs = zip(self._script.fingerprint, trainer.compute_fingerprint(), strict=True)
        if not all(math.isclose(then, now, rel_tol=2e-3, abs_tol=1e-12) for then, now in pairs):
            cause = "its weights score differently now, so the losses, the network or the validation rows have changed"
            raise InputError("checkpoint", f"{cause}. A random split needs a seed. {_HOW_TO_RESTART}")
        return self._script.snapshots

    def make_callback(self, snapshots: list[Snapshot]) -> SaveCheckpoints:
        """Return the callback that keeps the folder up to date. Each checkpoint holds `snapshots` as they then are."""
        return SaveCheckpoints(
            lambda trainer: self._write(trainer, snapshots),
            _INTERVAL_SECONDS,
            at_snapshots=True,
            at_finish=True,
            max_time_share=_MAX_TIME_SHARE,
        )

    def _write(self, trainer: Trainer, snapshots: list[Snapshot]) -> None:
        """Replace the checkpoint atomically."""
        script = ScriptState(asked=self._asked, snapshots=snapshots, fingerprint=trainer.compute_fingerprint())
        partial = self._file.with_suffix(".partial")
        with open_private(partial) as file:
            file.write(trainer.checkpoint(script))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._file)
