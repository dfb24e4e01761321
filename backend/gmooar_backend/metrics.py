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


class _Stored(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with self._database.read() as session:
            counts = dict(session.execute(select(RunRow.status, func.count()).group_by(RunRow.status)).tuples().all())
            waited = session.scalar(select(Now() - func.min(RunRow.created_at)).where(RunRow.status == "queued"))
            connected = workers.connected(session)
        runs = GaugeMetricFamily("gmooar_runs", "Stored runs.", labels=["status"])
        for status in get_args(Status):
            runs.add_metric([status], counts.get(status, 0))
        yield runs
        present = GaugeMetricFamily("gmooar_workers", "Connected workers.", labels=["device"])
        for device in ("cpu", "gpu"):
            present.add_metric([device], sum(worker.has_gpu == (device == "gpu") for worker in connected))
        yield present
        yield GaugeMetricFamily("gmooar_oldest_queued_seconds", "The age of the oldest queued run.", waited or 0)


def registry(database: Database) -> CollectorRegistry:
    metrics = CollectorRegistry()
    metrics.register(_Stored(database))
    ProcessCollector(registry=metrics)
    return metrics


class Timing:
    def __init__(self, app: ASGIApp, metrics: CollectorRegistry) -> None:
        self.app = app
        self._seconds = Histogram("gmooar_request_seconds", "API requests.", ["route", "status"], registry=metrics)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noted(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noted)
        finally:
            # By the route's name, since a path would make a series for each run.
            route = getattr(scope.get("endpoint"), "__name__", "unknown")
            self._seconds.labels(route, str(status)).observe(time.perf_counter() - started)
