"""The parts behind the routes, put together from the settings."""

import logging
import threading

from sqlalchemy.exc import SQLAlchemyError

from gmooar.errors import InputError
from gmooar.spec.run import RunSpec
from gmooar.spec.service import Checked, Run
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
        run = self.runs.create(self.check(spec))
        self.queue.send(run.id)
        return run

    def reap_until(self, stop: threading.Event) -> None:
        """Requeues runs whose worker went silent, and sends lost messages again."""
        while not stop.wait(1):
            try:
                for run_id in leases.reap(self.database):
                    if not self.queue.send(run_id):
                        break
            except SQLAlchemyError as error:
                logger.warning("The reaper cannot reach the database: %s", error)
