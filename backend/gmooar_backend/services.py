"""The stores and the queue behind the routes, built from the settings."""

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
from gmooar.schema.catalog import build_catalog
from gmooar.schema.memory import StepMemory
from gmooar.schema.run import RunSpec
from gmooar.schema.service import Checked, Run, SubmittedSweep
from gmooar.schema.sweep import Sweep
from gmooar_backend.networks.process import Allowance
from gmooar_backend.networks.service import Networks
from gmooar_backend.queue import Queue
from gmooar_backend.settings import Settings
from gmooar_backend.store import workers
from gmooar_backend.store.database import Database, NotFoundError
from gmooar_backend.store.datasets import Datasets
from gmooar_backend.store.disk import is_full, use_disk_reserve
from gmooar_backend.store.files import Files
from gmooar_backend.store.home import create_home
from gmooar_backend.store.models import Models
from gmooar_backend.store.pins import Pins
from gmooar_backend.store.reaper import Message, reap
from gmooar_backend.store.removals import finish_due_removals
from gmooar_backend.store.runs import Idempotency, Runs
from gmooar_backend.store.scrubbing import ScrubError, vacuum_once
from gmooar_backend.store.sessions import Sessions
from gmooar_backend.store.tables import new_id
from gmooar_backend.store.workers import WorkerRequirement
from gmooar_migrations import upgrade

logger = logging.getLogger(__name__)

T = TypeVar("T")

_ASLEEP_SECONDS = 2
_PRUNING_SECONDS = 10
_TIDYING_SECONDS = 2


def _read_upload(read: Callable[[str], T], dataset_id: str, field: str) -> T:
    """Return `read(dataset_id)`. A missing dataset is reported as a mistake in the problem's `field`."""
    try:
        return read(dataset_id)
    except NotFoundError as error:
        raise InputError(("problem", field), f"{error}: upload the file, and give its id") from None


class Services:
    """Everything that the routes use. Creating it migrates the database and declares the queue.

    Attributes:
        settings: The configuration from which the rest is built.
        database: The database.
        files: The file store.
        queue: The queue that tells workers about runs.
        runs: The stored runs.
        datasets: The uploads.
        pins: The named points of the runs' fronts.
        models: The trained models.
        networks: The users' own networks, which run from their exported sliders.
        sessions: The sessions of browsers that have signed in.
    """

    def __init__(self, settings: Settings) -> None:
        create_home(settings.home)
        self.settings = settings
        self.database = Database(settings.database_url)
        self.files = Files(settings.storage_url)
        self.files.restrict()
        build_catalog()  # loads the plug-ins now, since two threads must not import torch at once
        with use_disk_reserve(self.database.file):
            upgrade(self.database.engine)
        self.queue = Queue(settings.broker_url)
        self.queue.declare()
        self.runs = Runs(self.database, self.files, settings.max_queued, self._forget_deleted_runs)
        self.datasets = Datasets(self.database, self.files)
        self.pins = Pins(self.database)
        self.models = Models(self.runs, self.files)
        allowance = Allowance(settings.network_seconds, settings.network_memory_mib * 2**20)
        self.networks = Networks(self.runs, self.models, self.files, allowance)
        self.sessions = Sessions(self.database, settings.token)
        self._erase_leftovers()

    def _erase_leftovers(self) -> None:
        """Erase the data that a killed server or an earlier release left behind.

        A failure is only logged, since a full disk must not keep a server from starting.
        """
        try:
            self.datasets.move_descriptions_out()
            finish_due_removals(self.database, self.files)
            vacuum_once(self.database)
        except (OSError, ScrubError, SQLAlchemyError) as error:
            logger.warning("The database may hold deleted rows until the server is started again: %s", error)

    def _forget_deleted_runs(self) -> None:
        cached = self.models.list_cached_runs() | self.networks.list_cached_runs()
        deleted = cached - self.runs.filter_existing(cached) if cached else set()
        for run_id in deleted:
            self.models.forget(run_id)
            self.networks.forget(run_id)
        if deleted:
            gc.collect()  # a model's parts refer to each other

    def tidy(self) -> None:
        """Finish the deletes that were cut short, and drop from memory what any server has deleted."""
        self._forget_deleted_runs()
        self.datasets.forget_deleted()
        self.networks.close_idle()
        finish_due_removals(self.database, self.files)

    def tidy_until(self, stop: threading.Event) -> None:
        """Call `tidy` every few seconds until `stop` is set.

        This has a thread of its own, since the reaper must not wait for a slow file store.
        """
        while not stop.wait(_TIDYING_SECONDS):
            with suppress(SQLAlchemyError):  # the reaper logs an outage
                self.tidy()

    @property
    def disk_is_full(self) -> bool:
        """Whether the local disk of the database or of the file store is full."""
        return is_full(self.database.file) or is_full(self.files.folder)

    def check(self, spec: RunSpec) -> Checked:
        """Validate a run's spec without queueing it.

        Args:
            spec: The spec as the caller gave it.

        Returns:
            The spec with its defaults filled in, its warnings, and the groups of its fairness objectives.

        Raises:
            InputError: If the spec does not fit its dataset or this server.
        """
        return self._check_specs([spec])[0]

    def _check_specs(self, specs: Sequence[RunSpec]) -> list[Checked]:
        """Validate several specs, reviewing each distinct problem once.

        Reviewing a problem against its table is the slow part, and a sweep's specs mostly share one problem.
        """
        with self.database.read() as session:
            connected = workers.list_connected(session)
        reviews: dict[str, Review] = {}
        results = []
        for given in specs:
            table = self._load_table(given.problem)
            key = given.problem.model_dump_json()
            if key not in reviews:
                reviews[key] = given.problem.with_offered_models(self.settings.offered_models, table).review(table)
            problem, warnings, groups = reviews[key]
            spec = given.fill_run_defaults(problem, table)
            memory = StepMemory(spec, table)
            if self.queue.is_local and not WorkerRequirement.from_spec(spec).runs_on_gpu(connected):
                memory.require(machine_bytes(), "this machine")
            results.append(Checked(spec=spec, warnings=warnings + memory.warnings(), groups=groups))
        return results

    def _load_table(self, problem: ProblemSpec) -> Table | None:
        """Load the upload that a problem names, with its test file. Return None if the problem takes no upload."""
        if not isinstance(problem, UploadSpec):
            return None
        if problem.read is not None:
            raise InputError(("problem", "read"), "an upload has its own: set them at /datasets/{id}/options")
        read = self.datasets.verbatim if problem.verbatim else self.datasets.table
        table = _read_upload(read, problem.dataset, "dataset")
        if problem.test_dataset_name is None:
            return table
        test_file = _read_upload(self.datasets.file, problem.test_dataset_name, "test_dataset")
        return replace(table, test_file=test_file)

    def submit(self, spec: RunSpec, key: str | None = None) -> Run:
        """Validate a spec, and queue it as a run.

        Args:
            spec: The spec as the caller gave it.
            key: An idempotency key. A repeat of the request with the same key returns the first one's run.

        Raises:
            InputError: If the spec does not fit its dataset or this server.
            ConflictError: If the key was used for another request.
            QueueFullError: If too many runs are queued.
        """
        return self._queue_runs(spec, key, lambda: [self.check(spec)])[0]

    def submit_sweep(self, sweep: Sweep, key: str | None = None) -> SubmittedSweep:
        """Queue all of a sweep's runs, or none. The errors are those of `submit`.

        Args:
            sweep: The grid of settings and seeds.
            key: An idempotency key. A repeat of the request with the same key returns the first one's runs.
        """
        runs = self._queue_runs(sweep, key, lambda: self.check_sweep(sweep), new_id())
        return SubmittedSweep(id=str(runs[0].sweep), runs=runs)

    def check_sweep(self, sweep: Sweep) -> list[Checked]:
        """Validate a `sweep` as `check` does a spec, and return one result for each seed and variant."""
        try:
            variants = self._check_specs(sweep.variants())
        except InputError as error:
            if error.loc[0] == "values":
                raise  # with its cause, from which the response lists the mistakes
            raise InputError(("spec", *error.loc), error.cause, code=error.code, fields=error.fields) from None
        return [
            checked.model_copy(update={"spec": sweep.make_run_spec(checked.spec, seed)})
            for seed in sweep.all_seeds
            for checked in variants
        ]

    def _queue_runs(
        self,
        request: RunSpec | Sweep,
        key: str | None,
        check_specs: Callable[[], list[Checked]],
        sweep_id: str | None = None,
    ) -> list[Run]:
        """Store and queue the runs that `check_specs` gives, unless a request with the same `key` already has."""
        idempotency = None
        if key:
            digest = hashlib.sha256(request.model_dump_json().encode()).hexdigest()
            idempotency = Idempotency(key, digest)
            earlier = self.runs.find_submitted(idempotency)
            if earlier:
                return earlier
        with self.database.read() as session:
            connected = workers.list_connected(session)
        try:
            runs = self.runs.create(check_specs(), sweep_id, idempotency)
        except IntegrityError:
            # A concurrent request with the same key may have been stored first.
            earlier = self.runs.find_submitted(idempotency) if idempotency else []
            if earlier:
                return earlier
            raise
        self._send(Message(run.id, WorkerRequirement.from_spec(run.spec).choose_queue(connected)) for run in runs)
        return runs

    def _send(self, messages: Iterable[Message]) -> None:
        for message in messages:
            if not self.queue.send(*message):
                break  # the others would each wait for the broker too

    def reap_until(self, stop: threading.Event) -> None:
        """Run the reaper once a second until `stop` is set.

        It requeues the runs of silent workers, sends lost messages again, and prunes delivered ones. After this
        machine has slept or the database was down, no lease expires until workers have had time to renew theirs.
        """
        grace_until = 0.0
        for second in itertools.count():
            before = time.time()  # the monotonic clock stands still while a machine sleeps
            if stop.wait(1):
                return
            if time.time() - before > _ASLEEP_SECONDS:  # this machine slept, and probably the workers too
                grace_until = time.monotonic() + self.settings.lease_seconds
            if second % _PRUNING_SECONDS == 0:
                self.queue.prune()
            try:
                self._send(reap(self.database, expire=time.monotonic() > grace_until))
            except SQLAlchemyError as error:
                logger.warning("The reaper cannot reach the database: %s", error)
                # Workers could not renew their leases either.
                grace_until = time.monotonic() + self.settings.lease_seconds
