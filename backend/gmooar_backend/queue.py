"""The Celery queue. A message holds only a run's id, so no harm is done if it is lost or delivered twice."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from queue import Empty
from typing import Any

from celery import Celery
from kombu.connection import Connection
from kombu.transport.sqlalchemy import Channel, Transport
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.exc import DBAPIError

from gmooar_backend.store.database import make_sqlite_private

TASK = "gmooar.train"
QUEUES = ("cpu", "gpu")

_ANY_WAITING = text(
    "SELECT 1 FROM kombu_message JOIN kombu_queue ON kombu_queue.id = queue_id WHERE visible AND name = :queue LIMIT 1"
)
_DELETE_DELIVERED_AND_DUPLICATES = """
    DELETE FROM kombu_message WHERE id NOT IN (
        SELECT min(id) FROM kombu_message WHERE visible GROUP BY queue_id, json_extract(payload, '$.headers.argsrepr')
    )"""
_SPARE_PAGES = 1_000

logger = logging.getLogger(__name__)


class _ReadFirstChannel(Channel):
    """An SQL channel that checks for a message with a plain read before it polls.

    Kombu's own poll goes through the ORM and takes the write lock, which costs an idle worker 3% of a core.
    """

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        engine, _ = self._open()
        with engine.connect() as connection:
            if connection.execute(_ANY_WAITING, {"queue": queue}).first() is None:
                raise Empty
        return super()._get(queue)


def create_celery_app(broker_url: str) -> Celery:
    """Create a Celery application for the broker at `broker_url`.

    It also removes every `CELERY_*` variable from this process's environment.
    """
    # Such variables are meant for another application, and Celery would let them override our configuration.
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    embedded = broker_url.startswith("sqla+")
    if broker_url.startswith("sqla+sqlite"):
        file = make_url(broker_url.removeprefix("sqla+")).database
        if file:
            make_sqlite_private(Path(file))
    Transport.Channel = _ReadFirstChannel
    Transport.polling_interval = 0.1  # as a transport option it would reach create_engine, and crash it
    app = Celery("gmooar", broker=broker_url, set_as_current=False, fixups=[])
    app.conf.update(
        task_default_queue=QUEUES[0],
        task_ignore_result=True,
        task_publish_retry=False,
        # Late acknowledgement would hand a long run to a second worker; the lease does that job instead.
        task_acks_late=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={} if embedded else {"socket_timeout": 3, "socket_connect_timeout": 3},
    )
    return app


class Queue:
    """The server's side of the queue, which tells workers about runs.

    Args:
        broker_url: A Celery broker's address. One that starts with `sqla+sqlite` is the embedded broker.
    """

    def __init__(self, broker_url: str) -> None:
        self._app = create_celery_app(broker_url)
        self._send_lock = threading.Lock()
        self._sqlite_engine = None
        if broker_url.startswith("sqla+sqlite"):
            self._sqlite_engine = create_engine(broker_url.removeprefix("sqla+"), isolation_level="AUTOCOMMIT")

    @property
    def is_local(self) -> bool:
        """Whether every worker must be on this machine."""
        return self._sqlite_engine is not None

    def prune(self) -> None:
        """Delete delivered and duplicate messages from an SQLite broker.

        That broker would keep every message for good, and reads through all of them at each poll.
        """
        if self._sqlite_engine is None:
            return
        try:
            with self._send_lock, self._sqlite_engine.connect() as connection:
                connection.exec_driver_sql(_DELETE_DELIVERED_AND_DUPLICATES)
                if connection.exec_driver_sql("PRAGMA freelist_count").scalar_one() > _SPARE_PAGES:
                    connection.exec_driver_sql("VACUUM")
        except DBAPIError as error:
            logger.warning("The broker could not be pruned: %s", error.orig)

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        with self._send_lock, self._app.connection_for_write() as connection:
            channel = connection.ensure_connection(max_retries=0).default_channel
            # An SQL channel never closes its session, and its pool would run dry before they are collected.
            with channel.session if isinstance(channel, Channel) else nullcontext():
                yield connection

    def declare(self) -> bool:
        """Create the broker's queues, and return whether the broker answers.

        Call this before workers start, or they race to create the embedded broker's tables.
        """
        try:
            with self._connect() as connection:
                for queue in QUEUES:
                    connection.default_channel.queue_declare(queue, auto_delete=False)
        except Exception as error:  # each transport raises its own driver's errors
            logger.warning("The broker does not answer: %s", error)
            return False
        return True

    def send(self, run_id: str, queue: str) -> bool:
        """Tell the workers about a run.

        Args:
            run_id: The run's id.
            queue: The name of the broker's queue.

        Returns:
            Whether the broker took the message. A failure is only logged, since the run is already stored and the
            reaper sends its message again.
        """
        try:
            with self._connect() as connection:
                self._app.send_task(TASK, [run_id], queue=queue, connection=connection)
        except Exception as error:
            logger.warning("Run %s: could not tell the broker: %s", run_id, error)
            return False
        return True
