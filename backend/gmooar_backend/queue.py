"""The queue. A message says no more than "look at run X", so it may be lost or come twice."""

import logging
import threading

from celery import Celery
from kombu.transport.sqlalchemy import Transport

TASK = "gmooar.train"
QUEUES = ("cpu", "gpu")

logger = logging.getLogger(__name__)


def celery_app(broker_url: str) -> Celery:
    embedded = broker_url.startswith("sqla+")
    Transport.polling_interval = 0.1  # as a transport option it would reach create_engine, and crash it
    app = Celery("gmooar", broker=broker_url, set_as_current=False)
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
    def __init__(self, broker_url: str) -> None:
        self._app = celery_app(broker_url)
        self._sending = threading.Lock()

    def declare(self) -> bool:
        """Whether the broker answers. Call it before workers start: they race to create the embedded one's tables."""
        try:
            with self._sending, self._app.connection_for_write() as connection:
                for queue in QUEUES:
                    connection.ensure_connection(max_retries=0).default_channel.queue_declare(queue, auto_delete=False)
        except Exception as error:  # each transport raises its own driver's
            logger.warning("The broker does not answer: %s", error)
            return False
        return True

    def send(self, run_id: str, queue: str) -> bool:
        """Never raises: the run is already stored, and the reaper sends its message again."""
        try:
            with self._sending, self._app.connection_for_write() as connection:
                self._app.send_task(TASK, [run_id], queue=queue, connection=connection.ensure_connection(max_retries=0))
        except Exception as error:
            logger.warning("Run %s: could not tell the broker: %s", run_id, error)
            return False
        return True
