"""Finds the runs that nobody would otherwise take: those of silent workers, and those whose message was lost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from gmooar_backend.store import workers
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.leases import record_death
from gmooar_backend.store.tables import RunRow
from gmooar_backend.store.workers import WorkerRequirement

FIRST_RESEND_SECONDS = 10
_LONGEST_RESEND_SECONDS = 600
_DELIVERY_SECONDS = 3


class Message(NamedTuple):
    """A message for the broker.

    Attributes:
        run_id: The run that a worker should claim.
        queue: The name of the queue to send it to.
    """

    run_id: str
    queue: str


def _lock_runs(session: Session, *conditions: Any, limit: int | None = None) -> Sequence[RunRow]:
    """Lock and return the runs that meet `conditions`, oldest first, skipping those that another server has locked."""
    query = select(RunRow).where(*conditions).order_by(RunRow.created_at).limit(limit)
    return session.scalars(query.with_for_update(skip_locked=True)).all()


def reap(database: Database, expire: bool = True) -> list[Message]:
    """Requeue or fail the runs of silent workers, and find the queued runs whose message should be sent again.

    Args:
        database: The database.
        expire: Whether to take back the runs whose lease has ended.

    Returns:
        The messages to send.
    """
    with database.write() as session:
        if expire:
            for row in _lock_runs(session, RunRow.status == "running", RunRow.due_at <= Now()):
                record_death(session, row, f"Worker {row.worker} stopped answering.")
        workers.forget_silent(session)
        connected = workers.list_connected(session)
        queued = RunRow.status == "queued"
        rows = list(_lock_runs(session, queued, RunRow.due_at <= Now()))
        for row in rows:
            backoff_seconds = FIRST_RESEND_SECONDS * 2 ** min(row.resends, 16)
            row.due_at = Now() + min(backoff_seconds, _LONGEST_RESEND_SECONDS)
            row.resends += 1
        # An idle worker beside a waiting run shows that the message was lost, or lies in a queue that nobody reads.
        now = session.execute(select(Now())).scalar_one()
        columns = (RunRow.device, RunRow.processes, RunRow.checkpoint_path.is_not(None))
        for values in session.execute(select(*columns).where(queued).distinct()).all():
            requirement = WorkerRequirement._make(values)
            idle_workers = sum(worker.run is None for worker in requirement.filter_eligible(connected))
            if idle_workers:
                same_requirement = [column == value for column, value in zip(columns, requirement, strict=True)]
                oldest = _lock_runs(session, queued, *same_requirement, limit=idle_workers)
                rows += [row for row in oldest if row.sent_at < now - _DELIVERY_SECONDS and row not in rows]
        for row in rows:
            row.sent_at = now
        return [Message(row.id, WorkerRequirement.from_row(row).choose_queue(connected)) for row in rows]
