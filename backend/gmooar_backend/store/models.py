"""Trained models, from a bounded cache. Torch is imported only once there is one, or soon will be."""

import importlib
import io
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from gmooar.machine.importing import lasting_imports
from gmooar.spec import thresholds
from gmooar.spec.manifest import MANIFEST_FILE, Manifest
from gmooar.spec.results import Summary
from gmooar_backend.store.files import Files, pointed_to
from gmooar_backend.store.runs import Runs

if TYPE_CHECKING:
    from gmooar.model import Model

T = TypeVar("T")

_CACHED = 8
importing_torch = threading.Lock()
"""Torch does not survive being imported by two threads at once."""


class Models:
    """A path never gets other content, so the cache cannot go stale; whether a run exists is asked each time."""

    def __init__(self, runs: Runs, files: Files) -> None:
        self._runs = runs
        self._files = files
        self._manifest = lru_cache(_CACHED)(lambda path: Manifest.read(files.read(f"{path}/{MANIFEST_FILE}")))
        self._model = lru_cache(_CACHED)(self._load_in_turn)
        self._recut = lru_cache(_CACHED)(lambda path, texts: self._model(path).with_threshold(thresholds.parse(texts)))
        self._last_loaded = lru_cache(1)(self._load)

    def prepare(self, stop: threading.Event) -> None:
        """Imports torch as soon as a run has started, so that nobody's first question waits seconds for it."""
        while not stop.is_set():
            with suppress(SQLAlchemyError):
                if self._runs.any_started():
                    with importing_torch, lasting_imports():
                        importlib.import_module("gmooar.model")
                    return
            stop.wait(1)

    def _load_in_turn(self, path: str) -> "Model":
        """Requests that miss the cache together share one load, and so one model's memory."""
        with importing_torch:
            return self._last_loaded(path)

    def _load(self, path: str) -> "Model":
        from gmooar.model import Model

        names = (MANIFEST_FILE, *self._manifest(path).files)
        return Model.from_files({name: self._files.read(f"{path}/{name}") for name in names}.__getitem__)

    def _of(self, run_id: str, read: Callable[[str], T]) -> T:
        return pointed_to(lambda: self._runs.model_path(run_id), read)

    def get(self, run_id: str, moved: tuple[str, ...] = ()) -> "Model":
        """`moved` are cut-offs, as a query spells them."""
        return self._of(run_id, lambda path: self._recut(path, moved) if moved else self._model(path))

    def summary(self, run_id: str, moved: tuple[str, ...] = ()) -> Summary:
        return (self.get(run_id, moved) if moved else self._of(run_id, self._manifest)).summary

    def archive(self, run_id: str) -> bytes:
        """The model's folder as a zip file."""
        return self._of(run_id, self._zipped)

    def _zipped(self, path: str) -> bytes:
        with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name in (MANIFEST_FILE, *self._manifest(path).files):
                archive.writestr(name, self._files.read(f"{path}/{name}"))
        return buffer.getvalue()
