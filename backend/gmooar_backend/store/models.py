"""Trained models, behind a bounded cache. Torch is imported only once a model is needed, or soon will be."""

import io
import threading
import zipfile
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy.exc import SQLAlchemyError

from gmooar.core.model_kinds import import_model_classes, require_method
from gmooar.runtime.caching import SharedCache
from gmooar.runtime.importing import freeze_imports
from gmooar.schema.results import Summary
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.tabular import thresholds
from gmooar_backend.store.files import Files, read_with_retry
from gmooar_backend.store.runs import Runs

if TYPE_CHECKING:
    from gmooar.core.model import Model
    from gmooar.tabular.model import TableModel

T = TypeVar("T")

_CACHED = 8
torch_import_lock = threading.Lock()
"""Torch does not survive being imported by two threads at once."""


def open_model(read: Callable[[str], bytes]) -> "Model":
    """Load a model from its files.

    Args:
        read: Returns a file's content, given its name.

    Raises:
        InputError: If the files are not a complete model.
    """
    with torch_import_lock:
        from gmooar.core.model import Model

        import_model_classes()
    model = Model.from_files(read)
    model.refuses_untrained_weights = True
    return model


def parse_run_id(path: str) -> str:
    """Return the run's id in a model's `path`, which is `runs/ID/...`."""
    return path.split("/")[1]


class Models:
    """The models of finished runs, of which the last few stay in memory.

    A path never gets other content, so the cache cannot go stale. The database is asked for the path each time, so
    a request for a deleted run raises NotFoundError, and one for a run without a model raises ConflictError.

    Args:
        runs: The runs, which know their models' paths.
        files: The file store with the models.
    """

    def __init__(self, runs: Runs, files: Files) -> None:
        self._runs = runs
        self._files = files
        # Each key starts with the model's path.
        self._manifests = SharedCache[tuple[str], Manifest](_CACHED)
        self._models = SharedCache[tuple[str], "Model"](_CACHED)
        self._with_thresholds = SharedCache[tuple[str, frozenset[str]], "Model"](_CACHED)
        self._caches = (self._manifests, self._models, self._with_thresholds)

    def preload_torch(self, stop: threading.Event) -> None:
        """Import torch once any run has started, unless `stop` is set first, so that no query waits for it."""
        while not stop.is_set():
            with suppress(SQLAlchemyError):
                if self._runs.any_started():
                    with torch_import_lock, freeze_imports():
                        import_model_classes()
                    return
            stop.wait(1)

    def list_cached_runs(self) -> set[str]:
        """Return the ids of the runs that have anything in memory."""
        return {parse_run_id(key[0]) for cache in self._caches for key in cache.cached_keys()}

    def forget(self, run_id: str) -> None:
        """Drop everything that is cached for the run `run_id`."""
        for cache in self._caches:
            cache.discard(lambda key: parse_run_id(key[0]) == run_id)

    def _get_manifest(self, path: str) -> Manifest:
        return self._manifests.get((path,), lambda: Manifest.read(self._files.read(f"{path}/{MANIFEST_FILE}")))

    def _get_model(self, path: str) -> "Model":
        return self._models.get((path,), lambda: self._load(path))

    def _get_with_thresholds(self, path: str, threshold_texts: tuple[str, ...]) -> "Model":
        parsed = thresholds.parse_thresholds(threshold_texts)
        key = (path, frozenset(thresholds.format_thresholds(parsed)))  # 0.7 and 0.70 are one threshold

        def move_threshold() -> "Model":
            model: TableModel = require_method(self._get_model(path), "with_threshold", "threshold")
            return model.with_threshold(parsed)

        return self._with_thresholds.get(key, move_threshold)

    def _load(self, path: str) -> "Model":
        names = (MANIFEST_FILE, *self._get_manifest(path).files)
        contents = {name: self._files.read(f"{path}/{name}") for name in names}
        return open_model(contents.__getitem__)

    def _read_at_model_path(self, run_id: str, read: Callable[[str], T]) -> T:
        return read_with_retry(lambda: self._runs.model_path(run_id), read)

    def get(self, run_id: str, threshold_texts: tuple[str, ...] = ()) -> "Model":
        """Return a run's model.

        Args:
            run_id: The run's id.
            threshold_texts: Decision thresholds to move, as a query gives them: "0.7" or "approved=0.7".
        """
        if threshold_texts:
            return self._read_at_model_path(run_id, lambda path: self._get_with_thresholds(path, threshold_texts))
        return self._read_at_model_path(run_id, self._get_model)

    def get_summary(self, run_id: str, threshold_texts: tuple[str, ...] = ()) -> Summary:
        """Return a model's summary. The weights are loaded only if a threshold is moved.

        Args:
            run_id: The run's id.
            threshold_texts: Decision thresholds to move, as for `get`.
        """
        if threshold_texts:
            return self.get(run_id, threshold_texts).summary
        return self._read_at_model_path(run_id, self._get_manifest).summary

    def get_manifest(self, run_id: str, path: str | None = None) -> Manifest:
        """Return the manifest of the model of the run `run_id`. Giving its `path` saves asking the database."""
        if path is not None:
            with suppress(FileNotFoundError):  # the run may just have been deleted, which the database tells
                return self._get_manifest(path)
        return self._read_at_model_path(run_id, self._get_manifest)

    def make_archive(self, run_id: str) -> bytes:
        """Return the stored files of the model of the run `run_id`, as a zip file."""
        return self._read_at_model_path(run_id, self._zip)

    def _zip(self, path: str) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in (MANIFEST_FILE, *self._get_manifest(path).files):
                archive.writestr(name, self._files.read(f"{path}/{name}"))
        return buffer.getvalue()
