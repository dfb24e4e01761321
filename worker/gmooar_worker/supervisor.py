"""Runs one attempt at a run: stores what its training processes report, and stops them when the lease is lost."""

import logging
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy.exc import DBAPIError

from gmooar.runtime.private_files import make_private_folder
from gmooar.schema.results import Snapshot
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.slider_files import SLIDER_FILE
from gmooar_backend.store.database import is_outage
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import Lease, LeaseLostError
from gmooar_backend.store.tables import DatasetRow, RunRow
from gmooar_worker.process import Event, TrainingProcesses, start_training_processes
from gmooar_worker.scratch import EMBEDDINGS, scratch_folder

logger = logging.getLogger(__name__)

T = TypeVar("T")

STOP_SECONDS = 20
"""How long a shutdown waits for a checkpoint."""
_TICK_SECONDS = 0.2
_STORE_TRIES = 3
_FINAL_EVENTS = {"saved", "stopped", "broken checkpoint", "error", "exited"}


def _extract_snapshots(events: list[Event]) -> list[Snapshot]:
    return [Snapshot(**event["snapshot"]) for event in events if "snapshot" in event]


def _extract_checkpoints(events: list[Event]) -> list[dict[str, Any]]:
    return [event["checkpoint"] for event in events if "checkpoint" in event]


def _collect_events(process: TrainingProcesses, deadline: float, events: list[Event]) -> list[Event]:
    """Return `wait_for_events` and those that follow, until the deadline passes or an event ends the attempt."""
    while all(_FINAL_EVENTS.isdisjoint(event) for event in events):
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            break
        events = events + process.wait_for_events(seconds_left)
    return events


class Supervisor:
    """The link between one attempt's training processes and the database and file store, which they never touch.

    Args:
        lease: The attempt's lease.
        files: The file store.
        stopping: Set when the worker is shutting down.
    """

    def __init__(self, lease: Lease, files: Files, stopping: threading.Event) -> None:
        self._lease = lease
        self._files = files
        self._stopping = stopping
        self._path = f"runs/{lease.run_id}/attempt-{lease.attempt}"
        self._checkpoint_path = lease.checkpoint_path
        self._lost_checkpoints = 0
        self._embeddings_folder: Path | None = None
        """The training processes' folder of embeddings, until they have been stored."""
        self._stored_embeddings: set[str] = set()

    def run_attempt(self, options: dict[str, Any]) -> str:
        """Run the attempt to its end, and remove the files that are no longer needed.

        Args:
            options: Added to the training processes' job: `devices`, `cpu_only` and `checkpoint_seconds`.

        Returns:
            How the attempt ended, for the worker's log.
        """
        lease = self._lease
        job = {"run": lease.run_id, "spec": lease.spec, **options}
        try:
            try:
                with scratch_folder() as folder:
                    try:
                        self._fetch_embeddings(folder / EMBEDDINGS)
                        with start_training_processes(job | self._fetch_inputs(folder), len(job["devices"])) as process:
                            return self._follow(process)
                    finally:
                        self._store_embeddings()  # if it was stopped while it encoded
            except OSError as error:
                self._write(lease.fail, f"The file store failed: {error}. Check that it has room, then resume the run.")
                return f"failed: {error}"
        except LeaseLostError:
            return "stopped, as it was cancelled, deleted or given to another worker"
        finally:
            self._tidy()

    def _write(self, write: Callable[..., None], *values: Any) -> None:
        """Call the lease's method `write`, waiting out a database outage while training goes on.

        If the run was requeued meanwhile and is still unclaimed, this takes it back and writes again.
        """
        while True:
            try:
                with suppress(LeaseLostError):
                    return write(*values)
                if not self._lease.retake():
                    raise LeaseLostError
            except DBAPIError as error:
                if not is_outage(error):
                    raise
                logger.warning("Run %s: cannot reach the database: %s", self._lease.run_id, error.orig)
                if self._stopping.wait(1):
                    raise LeaseLostError from error

    def _call_store(self, work: Callable[[], T], tries: int = _STORE_TRIES) -> T:
        """Run `work` on the file store in a thread, with retries, and return its result.

        The lease is renewed meanwhile, since a large file may take longer than the lease lasts.
        """
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(work)
            while not wait([job], _TICK_SECONDS).done:
                self._write(self._lease.renew)
        error = job.exception()
        if tries > 1 and isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            time.sleep(1)
            self._write(self._lease.renew)
            return self._call_store(work, tries - 1)
        return job.result()

    def _read(self, path: str) -> bytes:
        return self._call_store(lambda: self._files.read(path))

    def _fetch_inputs(self, folder: Path) -> dict[str, Any]:
        """Return the job's inputs. The tables go as bytes, so that no kill can leave them on this machine's disk."""
        checkpoint = None
        if self._checkpoint_path:
            checkpoint = folder / "checkpoint"
            checkpoint.touch(mode=0o600)
            with suppress(FileNotFoundError):  # it stays empty, and is reported as broken
                checkpoint.write_bytes(self._read(self._checkpoint_path))
        paths = {"table": self._lease.table_path, "test": self._lease.test_path, "upload": self._lease.upload_path}
        return {
            "folder": str(folder),
            "checkpoint": str(checkpoint) if checkpoint else None,
            "test_options": self._lease.test_options,
            **{name: self._read(path) if path else None for name, path in paths.items()},
        }

    def _fetch_embeddings(self, cache: Path) -> None:
        """Fill the training processes' cache with what earlier runs on the same datasets encoded, on any machine."""
        stored = self._lease.embeddings_path
        if stored is None:
            return
        make_private_folder(cache)
        for path in self._call_store(lambda: self._files.list_files(stored)):
            name = path.rpartition("/")[2]
            self._stored_embeddings.add(name)
            (cache / name).write_bytes(self._read(path))
        self._embeddings_folder = cache

    def _store_embeddings(self) -> None:
        """Move to the file store what this attempt encoded, once. A failure only costs a later run the time."""
        cache, self._embeddings_folder = self._embeddings_folder, None
        if cache is None:
            return
        try:
            for file in cache.iterdir():
                if file.name not in self._stored_embeddings and self._datasets_exist():
                    self._files.write(f"{self._lease.embeddings_path}/{file.name}", file.read_bytes())
        except (OSError, DBAPIError) as error:
            logger.warning("Run %s: its embeddings are not kept: %s", self._lease.run_id, error)
        shutil.rmtree(cache, ignore_errors=True)

    def _datasets_exist(self) -> bool:
        with self._lease.database.read() as session:
            return all(session.get(DatasetRow, dataset_id) for dataset_id in self._lease.dataset_ids)

    def _follow(self, process: TrainingProcesses) -> str:
        """Store the processes' events until the attempt ends, and return how it ended.

        Every tick writes to the database, which renews the lease and is how a cancel is noticed.
        """
        deadline = None
        while deadline is None or time.monotonic() < deadline:
            if deadline is None and self._stopping.is_set():
                process.ask_to_stop()
                deadline = time.monotonic() + STOP_SECONDS
            events = _collect_events(process, time.monotonic() + _TICK_SECONDS, [])
            try:
                outcome = self._store_events(events)
                if outcome:
                    return outcome
            except LeaseLostError:
                with suppress(OSError, DBAPIError):  # the previous checkpoint still counts
                    self._keep_parting_checkpoint(process, events)
                raise
        return self._release()

    def _keep_parting_checkpoint(self, process: TrainingProcesses, events: list[Event]) -> None:
        """If the run has just been cancelled, store one more checkpoint. `wait_for_events` are those not stored yet."""
        deadline = time.monotonic() + self._lease.get_parting_seconds() - _TICK_SECONDS
        if time.monotonic() > deadline:
            return
        process.ask_to_stop()
        events = _collect_events(process, deadline, events)
        checkpoints = _extract_checkpoints(events)
        if not checkpoints:
            return
        newest = checkpoints[-1]
        file = Path(newest["file"])
        path = f"{self._path}/{file.name}"
        self._files.write(path, file.read_bytes())
        self._lease.record_parting_checkpoint(_extract_snapshots(events), path, newest["snapshots"])

    def _release(self) -> str:
        self._write(self._lease.release)
        return "queued again, as this worker is shutting down"

    def _store_events(self, events: list[Event]) -> str | None:
        """Store one tick's events. Return how the attempt ended, or None if it goes on."""
        lease = self._lease
        checkpoints = _extract_checkpoints(events)
        snapshots = _extract_snapshots(events)
        if snapshots:
            self._write(lease.add, snapshots)
            if self._embeddings_folder:  # a snapshot shows that every process has read its embeddings
                self._call_store(self._store_embeddings)
        else:
            self._write(lease.renew)
        for event in events:
            match event:
                case {"started": started}:
                    self._write(lease.start, started["spec"], started["recipe"], started["step"], started["processes"])
                case {"activity": activity}:
                    self._write(lease.set_activity, activity)
                case {"checkpoint": checkpoint}:
                    if checkpoint is checkpoints[-1]:
                        self._store_checkpoint(Path(checkpoint["file"]), checkpoint["snapshots"])
                    Path(checkpoint["file"]).unlink()
                case {"saved": folder}:
                    self._store_model(Path(folder))
                    return "succeeded"
                case {"stopped": _}:
                    return self._release()
                case {"broken checkpoint": cause}:
                    self._write(lease.discard_checkpoint, cause)
                    return "queued again, as its checkpoint is broken"
                case {"error": error}:
                    self._write(lease.fail, error)
                    return "failed; the run's page says why"  # an error may quote a cell, and a log is never deleted
                case {"exited": code}:
                    reason = f"A training process died with exit code {code}; -9 usually means too little memory."
                    self._write(lease.report_death, reason)
                    return "its training process died"
        return None

    def _store_checkpoint(self, file: Path, snapshots: int) -> None:
        """Copy a checkpoint to the file store, point the run to it, and remove the previous one.

        It counts only once the database points to it, so a half-written one is never read.
        """
        path = f"{self._path}/{file.name}"
        outdated = self._checkpoint_path
        try:
            self._call_store(lambda: self._files.write(path, file.read_bytes()), tries=1)
        except OSError as error:
            self._lost_checkpoints += 1
            if self._lost_checkpoints == _STORE_TRIES:
                raise
            self._write(self._lease.log, f"A checkpoint could not be stored: {error}.")
            return
        self._write(self._lease.point_to_checkpoint, path, snapshots)
        self._checkpoint_path = path
        self._lost_checkpoints = 0
        if outdated:
            with suppress(OSError):  # `_tidy` tries again
                self._call_store(lambda: self._files.remove(outdated), tries=1)

    def _store_model(self, folder: Path) -> None:
        path = f"{self._path}/model"

        def copy_files() -> None:
            for file in folder.iterdir():
                self._files.write(f"{path}/{file.name}", file.read_bytes())

        self._call_store(copy_files)
        manifest = Manifest.read((folder / MANIFEST_FILE).read_bytes())
        self._write(self._lease.succeed, path, manifest, (folder / SLIDER_FILE).exists())

    def _tidy(self) -> None:
        """Remove what this attempt and earlier ones wrote, except what the run points to."""
        lease = self._lease
        try:
            with lease.database.read() as session:
                row = session.get(RunRow, lease.run_id)
            if row is None:
                if lease.embeddings_path and not self._datasets_exist():
                    self._files.remove(lease.embeddings_path)
                self._files.remove(f"runs/{lease.run_id}")
                return
            for path in self._files.list_files(f"runs/{lease.run_id}"):
                attempt = int(path.split("/")[2].removeprefix("attempt-"))
                is_in_use = path == row.checkpoint_path or path.rpartition("/")[0] == row.model_path
                if attempt <= lease.attempt and not is_in_use:
                    self._files.remove(path)
        except (OSError, ValueError, DBAPIError) as error:
            logger.warning("Run %s: some of its files stay until it is deleted: %s", lease.run_id, error)
