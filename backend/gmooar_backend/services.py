"""The parts behind the routes, put together from the settings."""

import gc
import hashlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from gmooar.errors import InputError
from gmooar.io.table import Table
from gmooar.runtime.memory import machine_bytes
from gmooar.schema.base import ProblemSpec, Review, UploadSpec
from gmooar.schema.catalog import catalog
from gmooar.schema.memory import StepMemory
from gmooar.schema.run import RunSpec
from gmooar.schema.service import Checked, Run, SubmittedSweep
from gmooar.schema.sweep import Sweep
from gmooar_backend.queue import Queue
from gmooar_backend.settings import Settings
from gmooar_backend.store import workers
from gmooar_backend.store.database import Database, NotFoundError
from gmooar_backend.store.datasets import Datasets
from gmooar_backend.store.disk import is_full, making_room
from gmooar_backend.store.files import Files
from gmooar_backend.store.home import create_home
from gmooar_backend.store.models import Models
from gmooar_backend.store.pins import Pins
from gmooar_backend.store.reaper import Message, reap
from gmooar_backend.store.removals import finish_due_removals
from gmooar_backend.store.runs import Once, Runs
from gmooar_backend.store.scrubbing import ScrubError, vacuum_once
from gmooar_backend.store.sessions import Sessions
from gmooar_backend.store.tables import new_id
from gmooar_backend.store.workers import Need
from gmooar_migrations import upgrade

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ASLEEP_SECONDS = 2
_PRUNING_SECONDS = 10
_TIDYING_SECONDS = 2


def _uploaded(read: Callable[[str], T], dataset_id: str, field: str) -> T:
    try:
        return read(dataset_id)
    except NotFoundError as error:
        raise InputError(("problem", field), f"{error}: upload the file, and give its id") from None


class Services:
    def __init__(self, settings: Settings) -> None:
        """Migrates the database and declares the queue."""
        create_home(settings.home)
        self.settings = settings
        self.database, self.files = Database(settings.database_url), Files(settings.storage_url)
        self.files.restrict()
        catalog()  # loads the plug-ins now, since two threads must not import torch at once
        with making_room(self.database.file):
            upgrade(self.database.engine)
        self.queue = Queue(settings.broker_url)
        self.queue.declare()
        self.runs = Runs(self.database, self.files, settings.max_queued, self._forget_deleted_runs)
        self.datasets = Datasets(self.database, self.files)
        self.pins = Pins(self.database)
        self.models = Models(self.runs, self.files)
        self.sessions = Sessions(self.database, settings.token)
        self._erase_what_was_left()

    def _erase_what_was_left(self) -> None:
        """By a server that was killed, or by an earlier release. A full disk must not keep a server from starting."""
        try:
            self.datasets.move_descriptions_out()
            finish_due_removals(self.database, self.files)
            vacuum_once(self.database)
        except (OSError, ScrubError, SQLAlchemyError) as error:
            logger.warning("The database may hold deleted rows until the server is started again: %s", error)

    def _forget_deleted_runs(self) -> None:
        cached = self.models.cached_runs()
        deleted = cached - self.runs.existing(cached) if cached else set()
        for run_id in deleted:
            self.models.forget(run_id)
        if deleted:
            gc.collect()  # a model's parts refer to each other

    def tidy(self) -> None:
        """Finish the deletes that were cut short, and drop from memory what any server has deleted."""
        self._forget_deleted_runs()
        self.datasets.forget_deleted()
        finish_due_removals(self.database, self.files)

    def tidy_until(self, stop: threading.Event) -> None:
        """Apart from the reaper, which must not wait for a slow file store."""
        while not stop.wait(_TIDYING_SECONDS):
            with suppress(SQLAlchemyError):  # the reaper logs an outage
                self.tidy()

    @property
    def disk_is_full(self) -> bool:
        return is_full(self.database.file) or is_full(self.files.folder)

    def check(self, spec: RunSpec) -> Checked:
        return self._checked([spec])[0]

    def _checked(self, specs: Sequence[RunSpec]) -> list[Checked]:
        """Laying a problem over its table takes the time, and a sweep's specs mostly share one problem."""
        with self.database.read() as session:
            connected = workers.connected(session)
        reviews: dict[str, Review] = {}
        results = []
        for given in specs:
            table = self._table(given.problem)
            if (key := given.problem.model_dump_json()) not in reviews:
                reviews[key] = given.problem.with_offered_models(self.settings.offered_models, table).review(table)
            problem, warnings, groups = reviews[key]
            memory = StepMemory(spec := given.completed(problem, table), table)
            if self.queue.is_local and not Need.of_new(spec).on_gpu(connected):
                memory.require(machine_bytes(), "this machine")
            results.append(Checked(spec=spec, warnings=warnings + memory.warnings(), groups=groups))
        return results

    def _table(self, problem: ProblemSpec) -> Table | None:
        if not isinstance(problem, UploadSpec):
            return None
        if problem.read is not None:
            raise InputError(("problem", "read"), "an upload has its own: set them at /datasets/{id}/options")
        table = _uploaded(
            self.datasets.verbatim if problem.verbatim else self.datasets.table, problem.dataset, "dataset"
        )
        if problem.test_dataset_name is None:
            return table
        return replace(table, test_file=_uploaded(self.datasets.file, problem.test_dataset_name, "test_dataset"))

    def submit(self, spec: RunSpec, key: str | None = None) -> Run:
        return self._queued(spec, key, lambda: [self.check(spec)])[0]

    def submit_sweep(self, sweep: Sweep, key: str | None = None) -> SubmittedSweep:
        runs = self._queued(sweep, key, lambda: self._members(sweep), new_id())
        return SubmittedSweep(id=str(runs[0].sweep), runs=runs)

    def _members(self, sweep: Sweep) -> list[Checked]:
        try:
            variants = self._checked(sweep.variants())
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
        self._send(Message(run.id, Need.of_new(run.spec).queue(connected)) for run in runs)
        return runs

    def _send(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if not self.queue.send(*message):
                break  # the others would each wait for the broker too

    def reap_until(self, stop: threading.Event) -> None:
        """Requeues runs whose worker went silent, sends lost messages again, and drops used ones."""
        patient_until = 0.0
        for second in itertools.count():
            before = time.time()  # the monotonic clock stands still while a machine sleeps
            if stop.wait(1):
                return
            if time.time() - before > _ASLEEP_SECONDS:  # and so, probably, were the workers
                patient_until = time.monotonic() + self.settings.lease_seconds
            if second % _PRUNING_SECONDS == 0:
                self.queue.prune()
            try:
                self._send(reap(self.database, expire=time.monotonic() > patient_until))
            except SQLAlchemyError as error:
                logger.warning("The reaper cannot reach the database: %s", error)
                # Workers could not renew their leases either.
                patient_until = time.monotonic() + self.settings.lease_seconds
