"""Prometheus metrics: the runs and workers of the whole installation, and this process's requests."""

import time
from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gmooar.schema.service import Status
from gmooar_backend.store import workers
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.tables import RunRow


class _DatabaseCollector(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Yield the numbers of runs by status and of workers by device, and the age of the oldest queued run."""
        with self._database.read() as session:
            count_by_status = select(RunRow.status, func.count()).group_by(RunRow.status)
            counts = dict(session.execute(count_by_status).tuples().all())
            waited = session.scalar(select(Now() - func.min(RunRow.created_at)).where(RunRow.status == "queued"))
            connected = workers.list_connected(session)
        runs = GaugeMetricFamily("gmooar_runs", "Stored runs.", labels=["status"])
        for status in get_args(Status):
            runs.add_metric([status], counts.get(status, 0))
        yield runs
        present = GaugeMetricFamily("gmooar_workers", "Connected workers.", labels=["device"])
        gpu_workers = sum(worker.has_gpu for worker in connected)
        present.add_metric(["cpu"], len(connected) - gpu_workers)
        present.add_metric(["gpu"], gpu_workers)
        yield present
        yield GaugeMetricFamily("gmooar_oldest_queued_seconds", "The age of the oldest queued run.", waited or 0)


def create_registry(database: Database) -> CollectorRegistry:
    """Create a registry with this process's metrics, and those of the runs and workers in `database`."""
    metrics = CollectorRegistry()
    metrics.register(_DatabaseCollector(database))
    ProcessCollector(registry=metrics)
    return metrics


class RequestTimer:
    """ASGI middleware that records each request's duration, by route and status.

    Args:
        app: The application to wrap.
        metrics: The registry that gets the histogram.
    """

    def __init__(self, app: ASGIApp, metrics: CollectorRegistry) -> None:
        self.app = app
        self._seconds = Histogram("gmooar_request_seconds", "API requests.", ["route", "status"], registry=metrics)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, and record its status and duration."""
        started = time.perf_counter()
        status = 500

        async def send_and_record_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_record_status)
        finally:
            # The label is the route's name, since its path would make a series for each run.
            route = getattr(scope.get("endpoint"), "__name__", "unknown")
            self._seconds.labels(route, str(status)).observe(time.perf_counter() - started)
