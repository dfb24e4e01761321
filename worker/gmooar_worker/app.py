"""The Celery worker."""

import logging
import os
import re
import socket
import threading
import time
from typing import Any

from celery.signals import worker_ready, worker_shutting_down
from sqlalchemy.exc import DBAPIError

from gmooar.errors import InputError
from gmooar.schema.service import Worker
from gmooar_backend.queue import TASK, create_celery_app
from gmooar_backend.settings import Settings
from gmooar_backend.store import leases, workers
from gmooar_backend.store.database import Database
from gmooar_backend.store.files import Files
from gmooar_backend.store.home import secure_home
from gmooar_migrations import revision_of, revisions
from gmooar_worker import process
from gmooar_worker.scratch import remove_abandoned_scratch
from gmooar_worker.supervisor import Supervisor
from gmooar_worker.systems import stop_on_hangup

logger = logging.getLogger(__name__)

_ANNOUNCE_SECONDS = 3
_SWEEP_SECONDS = 10


def _resolve_device(device: str, slot: int) -> tuple[str, str]:
    """Return the torch device for one part of `--device`, and the name of its hardware.

    With `auto`, the worker in each slot takes the GPU of that number if there is one, and otherwise the CPU.
    """
    index = slot if device == "auto" else int(device.partition(":")[2] or 0)
    found = process.probe_gpu(None if device == "cpu" else index)
    if found.get("gpu"):
        return f"cuda:{index}", found["gpu"]
    if device.startswith("cuda"):
        raise InputError("--device", found.get("error", f"there is no {device}: torch sees no such GPU here"))
    if "error" in found:
        logger.warning("This worker trains on the CPU. %s", found["error"])
    return "cpu", "CPU"


def _describe_worker(device_option: str, slot: int) -> tuple[Worker, list[str]]:
    """Validate `--device`, and return this worker's description and its devices."""
    requested = [part.strip() for part in device_option.lower().split(",")]
    if not re.fullmatch(r"auto|cuda|cpu(,cpu)*|cuda:[0-9]+(,cuda:[0-9]+)*", ",".join(requested)):
        raise InputError("--device", "must be auto, cpu, or such as cuda:0; or several of a kind, as in cuda:0,cuda:1")
    process.prepare()
    resolved = [_resolve_device(device, slot) for device in requested]
    devices = [device for device, _ in resolved]
    _, hardware = resolved[0]
    if devices[0] != "cpu" and len(set(devices)) < len(devices):
        raise InputError("--device", "it names a GPU twice, and each process needs one of its own")
    name = f"{socket.gethostname()}-{os.getpid()}"
    return Worker(name=name, device=devices[0], hardware=hardware, processes=len(devices), run=None), devices


def _await_schema(database: Database) -> None:
    """Wait until the database has this release's schema.

    Only the server migrates, so that a newer worker cannot change the schema under an older server.
    """
    while True:
        try:
            with database.engine.connect() as connection:
                if revision_of(connection) == revisions()[0]:
                    return
            logger.warning("Waiting for `gmooar serve` or `gmooar migrate` to bring the database up to date.")
        except DBAPIError as error:
            logger.warning("Waiting for the database: %s", error.orig)
        time.sleep(2)


def is_connected(settings: Settings) -> bool:
    """Return whether a worker on this machine has lately announced itself in the database that `settings` name."""
    with Database(settings.database_url).read() as session:
        hosts = {worker.name.rpartition("-")[0] for worker in workers.list_connected(session)}
    return socket.gethostname() in hosts


def work(settings: Settings, device: str, slot: int) -> None:
    """Train queued runs, one at a time, until a signal to stop. The current run is then checkpointed and requeued.

    Args:
        settings: The same settings as the server's.
        device: `auto`, `cpu` or such as `cuda:0`; or several of a kind with commas between them, which share a run.
        slot: The worker's number among those that the server started, which is its GPU's with `auto`.

    Raises:
        InputError: If `device` is malformed, or names a GPU that cannot be used.
    """
    remove_abandoned_scratch()
    secure_home(settings.home)
    worker, devices = _describe_worker(device, slot)
    stopping = threading.Event()
    database = Database(settings.database_url)
    files = Files(settings.storage_url)
    _await_schema(database)
    app = create_celery_app(settings.broker_url)
    job = {"cpu_only": device.strip().lower().startswith("cpu"), "checkpoint_seconds": settings.checkpoint_seconds}

    @app.task(name=TASK)
    def train(run_id: str) -> None:
        lease = leases.claim(database, run_id, worker.name, settings.lease_seconds)
        if lease is not None:
            logger.info("Run %s: started attempt %d", run_id, lease.attempt)
            outcome = Supervisor(lease, files, stopping).run_attempt(job | {"devices": devices[: lease.processes]})
            logger.info("Run %s: %s", run_id, outcome)

    @worker_shutting_down.connect(weak=False)
    def stop(**_: Any) -> None:
        stopping.set()  # or Celery would wait for the whole run

    @worker_ready.connect(weak=False)
    def on_ready(**_: Any) -> None:
        stop_on_hangup()  # only now, as Celery has a handler of its own that restarts the worker

    def announce(seconds: float) -> None:
        try:
            workers.announce(database, worker, seconds)
        except DBAPIError as error:
            logger.warning("Cannot reach the database: %s", error.orig)

    def keep_announcing() -> None:
        while not stopping.wait(_ANNOUNCE_SECONDS):
            announce(3 * _ANNOUNCE_SECONDS)

    def keep_sweeping() -> None:
        while not stopping.wait(_SWEEP_SECONDS):
            remove_abandoned_scratch()

    announce(3 * _ANNOUNCE_SECONDS)
    threading.Thread(target=keep_announcing, daemon=True).start()
    threading.Thread(target=keep_sweeping, daemon=True).start()
    options = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True, "redirect_stdouts": False}
    queues = workers.list_queues(worker)
    try:
        app.Worker(hostname=worker.name, queues=queues, pool_cls="solo", concurrency=1, quiet=True, **options).start()
    finally:
        announce(0)
