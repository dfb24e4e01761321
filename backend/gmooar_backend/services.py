"""The parts behind the routes, put together from the settings."""

import logging
import threading
from collections.abc import Iterable

from sqlalchemy.exc import SQLAlchemyError

from gmooar.errors import InputError
from gmooar.spec.run import RunSpec
from gmooar.spec.service import Checked, Run, SubmittedSweep
from gmooar.spec.sweep import Sweep
from gmooar.spec.table import TableSpec
from gmooar_backend.queue import Queue
from gmooar_backend.settings import Settings
from gmooar_backend.store import leases
from gmooar_backend.store.database import Database, NotFoundError
from gmooar_backend.store.datasets import Datasets
from gmooar_backend.store.files import Files
from gmooar_backend.store.models import Models
from gmooar_backend.store.pins import Pins
from gmooar_backend.store.runs import Runs
from gmooar_backend.store.tables import new_id
from gmooar_migrations import upgrade

logger = logging.getLogger(__name__)


class Services:
    def __init__(self, settings: Settings) -> None:
        """Migrates the database and declares the queue."""
        settings.home.mkdir(parents=True, exist_ok=True)
        self.database, files = Database(settings.database_url), Files(settings.storage_url)
        upgrade(self.database.engine)
        self.queue = Queue(settings.broker_url)
        self.queue.declare()
        self.runs = Runs(self.database, files)
        self.datasets = Datasets(self.database, files)
        self.pins = Pins(self.database)
        self.models = Models(self.runs, files)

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

    def submit(self, spec: RunSpec) -> Run:
        return self._queued([self.check(spec)])[0]

    def submit_sweep(self, sweep: Sweep) -> SubmittedSweep:
        try:
            variants = [self.check(spec) for spec in sweep.variants()]
        except InputError as error:
            raise error if error.loc[0] == "values" else InputError(("spec", *error.loc), error.cause) from None
        specs = [
            checked.model_copy(update={"spec": sweep.member(checked.spec, seed)})
            for seed in sweep.all_seeds
            for checked in variants
        ]
        sweep_id = new_id()
        return SubmittedSweep(id=sweep_id, runs=self._queued(specs, sweep_id))

    def _queued(self, specs: list[Checked], sweep_id: str | None = None) -> list[Run]:
        runs = self.runs.create(specs, sweep_id)
        self._announce(run.id for run in runs)
        return runs

    def _announce(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            if not self.queue.send(run_id):
                break  # the others would each wait for the broker too

    def reap_until(self, stop: threading.Event) -> None:
        """Requeues runs whose worker went silent, and sends lost messages again."""
        while not stop.wait(1):
            try:
                self._announce(leases.reap(self.database))
            except SQLAlchemyError as error:
                logger.warning("The reaper cannot reach the database: %s", error)
