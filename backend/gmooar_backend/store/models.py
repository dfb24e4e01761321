"""Trained models, from a bounded cache. Torch is imported only once there is one, or soon will be."""

import io
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from gmooar.core.model_kinds import import_model_classes, require_method
from gmooar.runtime.caching import SharedCache
from gmooar.runtime.importing import lasting_imports
from gmooar.schema.results import Summary
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.tabular import thresholds
from gmooar_backend.store.files import Files, pointed_to
from gmooar_backend.store.runs import Runs

if TYPE_CHECKING:
    from gmooar.core.model import Model
    from gmooar.tabular.model import TableModel

T = TypeVar("T")

_CACHED = 8
importing_torch = threading.Lock()
"""Torch does not survive being imported by two threads at once."""


def open_model(read: Callable[[str], bytes]) -> "Model":
    """Open the model whose files `read` gives by name. Raises InputError unless they are a whole model."""
    with importing_torch:
        from gmooar.core.model import Model

        import_model_classes()
    return Model.from_files(read)


def _run_id_in(path: str) -> str:
    """A model's path is `runs/ID/...`."""
    return path.split("/")[1]


class Models:
    """A path never gets other content, so the cache cannot go stale; whether a run exists is asked each time."""

    def __init__(self, runs: Runs, files: Files) -> None:
        self._runs = runs
        self._files = files
        # Each key starts with the model's path.
        self._manifests = SharedCache[tuple[str], Manifest](_CACHED)
        self._models = SharedCache[tuple[str], "Model"](_CACHED)
        self._with_thresholds = SharedCache[tuple[str, frozenset[str]], "Model"](_CACHED)
        self._caches = (self._manifests, self._models, self._with_thresholds)

    def prepare(self, stop: threading.Event) -> None:
        """Imports torch as soon as a run has started, so that nobody's first question waits seconds for it."""
        while not stop.is_set():
            with suppress(SQLAlchemyError):
                if self._runs.any_started():
                    with importing_torch, lasting_imports():
                        import_model_classes()
                    return
            stop.wait(1)

    def cached_runs(self) -> set[str]:
        """List the runs of which anything is in memory."""
        return {_run_id_in(key[0]) for cache in self._caches for key in cache.cached_keys()}

    def forget(self, run_id: str) -> None:
        """Drop all that is in memory of a run."""
        for cache in self._caches:
            cache.discard(lambda key: _run_id_in(key[0]) == run_id)

    def _manifest(self, path: str) -> Manifest:
        return self._manifests.get((path,), lambda: Manifest.read(self._files.read(f"{path}/{MANIFEST_FILE}")))

    def _model(self, path: str) -> "Model":
        return self._models.get((path,), lambda: self._load(path))

    def _recut(self, path: str, moved: tuple[str, ...]) -> "Model":
        parsed = thresholds.parse(moved)
        key = (path, frozenset(thresholds.spell(parsed)))  # 0.7 and 0.70 are one threshold

        def move_threshold() -> "Model":
            model: TableModel = require_method(self._model(path), "with_threshold", "threshold")
            return model.with_threshold(parsed)

        return self._with_thresholds.get(key, move_threshold)

    def _load(self, path: str) -> "Model":
        names = (MANIFEST_FILE, *self._manifest(path).files)
        return open_model({name: self._files.read(f"{path}/{name}") for name in names}.__getitem__)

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
