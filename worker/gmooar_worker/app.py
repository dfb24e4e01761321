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
from gmooar.spec.service import Worker
from gmooar_backend.queue import QUEUES, TASK, celery_app
from gmooar_backend.settings import Settings
from gmooar_backend.store import leases, workers
from gmooar_backend.store.database import Database
from gmooar_backend.store.files import Files
from gmooar_migrations import revision_of, revisions
from gmooar_worker import process
from gmooar_worker.supervisor import Supervisor
from gmooar_worker.systems import stop_on_hangup

logger = logging.getLogger(__name__)

_ANNOUNCE_SECONDS = 3


def _identity(device: str, slot: int) -> Worker:
    """With `auto`, the worker in each slot takes the GPU of that number, if there is one."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise InputError("--device", "must be auto, cpu, or such as cuda:0")
    process.prepare()
    name = f"{socket.gethostname()}-{os.getpid()}"
    index = slot if device == "auto" else int(device.partition(":")[2] or 0)
    found = process.look_at_gpu(None if device == "cpu" else index)
    if found.get("gpu"):
        return Worker(name=name, device=f"cuda:{index}", hardware=found["gpu"], run=None)
    if device.startswith("cuda"):
        raise InputError("--device", found.get("error", f"there is no {device}: torch sees no such GPU here"))
    if "error" in found:
        logger.warning("This worker trains on the CPU. %s", found["error"])
    return Worker(name=name, device="cpu", hardware="CPU", run=None)


def _await_schema(database: Database) -> None:
    """Only the server migrates, so that a newer worker cannot change the schema under an older server."""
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
    """Whether a worker of this machine has announced itself lately."""
    with Database(settings.database_url).read() as session:
        return any(w.name.rpartition("-")[0] == socket.gethostname() for w in workers.connected(session))


def work(settings: Settings, device: str, slot: int) -> None:
    """Trains queued runs, one at a time, until a signal to stop. A run in hand is then checkpointed and queued."""
    worker, stopping = _identity(device, slot), threading.Event()
    database, files = Database(settings.database_url), Files(settings.storage_url)
    _await_schema(database)
    app = celery_app(settings.broker_url)
    job = {"device": worker.device, "cpu_only": device == "cpu", "checkpoint_seconds": settings.checkpoint_seconds}

    @app.task(name=TASK)
    def train(run_id: str) -> None:
        if lease := leases.claim(database, run_id, worker.name, settings.lease_seconds):
            logger.info("Run %s: started attempt %d", run_id, lease.attempt)
            outcome = Supervisor(lease, files, stopping).see_through(job)
            logger.info("Run %s: %s", run_id, outcome)

    @worker_shutting_down.connect(weak=False)
    def stop(**_: Any) -> None:
        stopping.set()  # or Celery would wait for the whole run

    @worker_ready.connect(weak=False)
    def ready(**_: Any) -> None:
        stop_on_hangup()  # only now, as Celery has a handler of its own that restarts the worker

    def announce(seconds: float) -> None:
        try:
            workers.announce(database, worker, seconds)
        except DBAPIError as error:
            logger.warning("Cannot reach the database: %s", error.orig)

    def keep_announcing() -> None:
        while not stopping.wait(_ANNOUNCE_SECONDS):
            announce(3 * _ANNOUNCE_SECONDS)

    announce(3 * _ANNOUNCE_SECONDS)
    threading.Thread(target=keep_announcing, daemon=True).start()
    options = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True, "redirect_stdouts": False}
    queues = list(QUEUES) if worker.has_gpu else ["cpu"]
    try:
        app.Worker(hostname=worker.name, queues=queues, pool_cls="solo", concurrency=1, quiet=True, **options).start()
    finally:
        announce(0)
