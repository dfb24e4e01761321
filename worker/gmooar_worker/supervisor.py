"""Sees one run through: claims it, stores what its training process reports, and stops that when the lease is lost."""

import logging
import tempfile
import threading
from pathlib import Path

from gmooar.spec.manifest import MANIFEST_FILE, Manifest
from gmooar.spec.results import Snapshot
from gmooar_backend.settings import Settings
from gmooar_backend.store import leases
from gmooar_backend.store.database import Database
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import Lease, LeaseLostError
from gmooar_worker.process import TrainingProcess
from gmooar_worker.trainer import MODEL_FOLDER, TABLE_FILE

logger = logging.getLogger(__name__)

_TICK_SECONDS = 0.2


class Supervisor:
    def __init__(self, name: str, settings: Settings, database: Database) -> None:
        self.stopping = threading.Event()
        self._name = name
        self._lease_seconds = settings.lease_seconds
        self._database = database
        self._files = Files(settings.storage_url)
        self._spare = TrainingProcess()

    def take(self, run_id: str) -> None:
        lease = leases.claim(self._database, run_id, self._name, self._lease_seconds)
        if lease is None:
            return
        logger.info("Run %s: started attempt %d", run_id, lease.attempt)
        process = self._spare if self._spare.alive else TrainingProcess()
        try:
            with tempfile.TemporaryDirectory(prefix="gmooar-") as folder:
                outcome = self._see_through(lease, process, Path(folder))
        except LeaseLostError:
            outcome = "stopped, as it was cancelled, deleted or given to another worker"
            self._files.remove(_attempt_path(lease))
        finally:
            process.kill()
            if not self.stopping.is_set():
                self._spare = TrainingProcess()
        logger.info("Run %s: %s", run_id, outcome)

    def close(self) -> None:
        self._spare.kill()

    def _see_through(self, lease: Lease, process: TrainingProcess, folder: Path) -> str:
        try:
            if lease.table_path is not None:
                (folder / TABLE_FILE).write_bytes(self._files.read(lease.table_path))
            process.give({"spec": lease.spec, "folder": str(folder)})
            while not self.stopping.wait(_TICK_SECONDS):
                if outcome := self._tick(lease, process, folder):
                    return outcome
        except OSError as error:
            lease.fail(f"The file store failed: {error}. Check that it is there and has room, then submit again.")
            return f"failed: {error}"
        lease.release()
        return "queued again, as this worker is shutting down"

    def _tick(self, lease: Lease, process: TrainingProcess, folder: Path) -> str | None:
        """Every tick writes, which renews the lease and is how a cancel is noticed."""
        events = process.events()
        if snapshots := [Snapshot(**event["snapshot"]) for event in events if "snapshot" in event]:
            lease.add(snapshots)
        else:
            lease.renew()
        for event in events:
            match event:
                case {"spec": spec}:
                    lease.start(spec)
                case {"activity": activity}:
                    lease.busy_with(activity)
                case {"saved": _}:
                    self._store_model(lease, folder / MODEL_FOLDER)
                    return "succeeded"
                case {"error": error}:
                    lease.fail(error)
                    return f"failed: {error}"
                case {"exited": code}:
                    lease.die(f"The training process died with exit code {code}; -9 usually means too little memory.")
                    return "its training process died"
        return None

    def _store_model(self, lease: Lease, folder: Path) -> None:
        path = f"{_attempt_path(lease)}/model"
        for file in folder.iterdir():
            self._files.write(f"{path}/{file.name}", file.read_bytes())
            lease.renew()
        lease.succeed(path, Manifest.read((folder / MANIFEST_FILE).read_bytes()).summary)


def _attempt_path(lease: Lease) -> str:
    return f"runs/{lease.run_id}/attempt-{lease.attempt}"
