"""The Celery worker."""

import logging
import os
import socket
import threading
from typing import Any

from celery.signals import worker_shutting_down
from sqlalchemy.exc import SQLAlchemyError

from gmooar_backend.queue import TASK, celery_app
from gmooar_backend.settings import Settings
from gmooar_backend.store import workers
from gmooar_backend.store.database import Database
from gmooar_worker.supervisor import Supervisor

logger = logging.getLogger(__name__)

_ANNOUNCE_SECONDS = 3


def work(settings: Settings) -> None:
    """Trains queued runs, one at a time, until SIGTERM or Ctrl-C. A run in hand then goes back to the queue."""
    name = f"{socket.gethostname()}-{os.getpid()}"
    database = Database(settings.database_url)
    supervisor = Supervisor(name, settings, database)
    app = celery_app(settings.broker_url)

    @app.task(name=TASK)
    def train(run_id: str) -> None:
        supervisor.take(run_id)

    @worker_shutting_down.connect(weak=False)
    def stop(**_: Any) -> None:
        supervisor.stopping.set()  # or Celery would wait for the whole run

    def announce(seconds: float) -> None:
        try:
            workers.announce(database, name, seconds)
        except SQLAlchemyError as error:
            logger.warning("Cannot reach the database: %s", error)

    def keep_announcing() -> None:
        while not supervisor.stopping.wait(_ANNOUNCE_SECONDS):
            announce(3 * _ANNOUNCE_SECONDS)

    announce(3 * _ANNOUNCE_SECONDS)
    threading.Thread(target=keep_announcing, daemon=True).start()
    options = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True, "redirect_stdouts": False}
    try:
        app.Worker(hostname=name, pool_cls="solo", concurrency=1, quiet=True, **options).start()
    finally:
        supervisor.close()
        announce(0)
