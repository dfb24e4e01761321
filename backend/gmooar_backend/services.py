"""The parts behind the routes, put together from the settings."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable

from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from gmooar.errors import InputError
from gmooar.spec.catalog import catalog
from gmooar.spec.run import RunSpec
from gmooar.spec.service import Checked, Run, SubmittedSweep
from gmooar.spec.sweep import Sweep
from gmooar.spec.table import TableSpec
from gmooar_backend.queue import Queue
from gmooar_backend.settings import Settings
from gmooar_backend.store import workers
from gmooar_backend.store.database import Database, NotFoundError
from gmooar_backend.store.datasets import Datasets
from gmooar_backend.store.files import Files
from gmooar_backend.store.models import Models
from gmooar_backend.store.pins import Pins
from gmooar_backend.store.reaper import Message, reap
from gmooar_backend.store.runs import Once, Runs
from gmooar_backend.store.tables import new_id
from gmooar_migrations import upgrade

logger = logging.getLogger(__name__)


class Services:
    def __init__(self, settings: Settings) -> None:
        """Migrates the database and declares the queue."""
        settings.home.mkdir(parents=True, exist_ok=True)
        self.settings = settings
        self.database, self.files = Database(settings.database_url), Files(settings.storage_url)
        catalog()  # loads the plug-ins now, since two threads must not import torch at once
        upgrade(self.database.engine)
        self.queue = Queue(settings.broker_url)
        self.queue.declare()
        self.runs = Runs(self.database, self.files, settings.max_queued)
        self.datasets = Datasets(self.database, self.files)
        self.pins = Pins(self.database)
        self.models = Models(self.runs, self.files)

    def check(self, spec: RunSpec) -> Checked:
        table = None
        if isinstance(spec.problem, TableSpec):
            if spec.problem.read is not None:
                raise InputError(("problem", "read"), "an upload has its own: set them at /datasets/{id}/options")
            try:
                table = self.datasets.table(spec.problem.dataset)
            except NotFoundError as error:
                raise InputError(("problem", "dataset"), f"{error}: upload the file, and give its id") from None
        spec = spec.checked(table)
        return Checked(spec=spec, warnings=spec.problem.warnings(table))

    def submit(self, spec: RunSpec, key: str | None = None) -> Run:
        return self._queued(spec, key, lambda: [self.check(spec)])[0]

    def submit_sweep(self, sweep: Sweep, key: str | None = None) -> SubmittedSweep:
        runs = self._queued(sweep, key, lambda: self._members(sweep), new_id())
        return SubmittedSweep(id=str(runs[0].sweep), runs=runs)

    def _members(self, sweep: Sweep) -> list[Checked]:
        try:
            variants = [self.check(spec) for spec in sweep.variants()]
        except InputError as error:
            raise error if error.loc[0] == "values" else InputError(("spec", *error.loc), error.cause) from None
        return [
            checked.model_copy(update={"spec": sweep.member(checked.spec, seed)})
            for seed in sweep.all_seeds
            for checked in variants
        ]

    def _queued(
        self, request: RunSpec | Sweep, key: str | None, specs: Callable[[], list[Checked]], sweep_id: str | None = None
    ) -> list[Run]:
        once = Once(key, hashlib.sha256(request.model_dump_json().encode()).hexdigest()) if key else None
        if once and (earlier := self.runs.submitted_before(once)):
            return earlier
        with self.database.read() as session:
            connected = workers.connected(session)
        try:
            runs = self.runs.create(specs(), sweep_id, once)
        except IntegrityError:
            if once and (earlier := self.runs.submitted_before(once)):  # its twin came in between
                return earlier
            raise
        self._send(Message(run.id, workers.queue_for(run.spec.device, connected)) for run in runs)
        return runs

    def _send(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if not self.queue.send(*message):
                break  # the others would each wait for the broker too

    def reap_until(self, stop: threading.Event) -> None:
        """Requeues runs whose worker went silent, and sends lost messages again."""
        patient_until = 0.0
        while not stop.wait(1):
            try:
                self._send(reap(self.database, expire=time.monotonic() > patient_until))
            except SQLAlchemyError as error:
                logger.warning("The reaper cannot reach the database: %s", error)
                # Workers could not renew their leases either.
                patient_until = time.monotonic() + self.settings.lease_seconds
