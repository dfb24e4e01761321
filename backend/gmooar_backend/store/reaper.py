"""Finds the runs that nobody would otherwise take: those of silent workers, and those whose message was lost."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from gmooar_backend.store import workers
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.leases import died
from gmooar_backend.store.tables import RunRow
from gmooar_backend.store.workers import Need

FIRST_RESEND_SECONDS = 10
_LONGEST_RESEND_SECONDS = 600
_DELIVERY_SECONDS = 3


class Message(NamedTuple):
    run_id: str
    queue: str


def _locked(session: Session, *conditions: Any, limit: int | None = None) -> Sequence[RunRow]:
    query = select(RunRow).where(*conditions).order_by(RunRow.created_at).limit(limit)
    return session.scalars(query.with_for_update(skip_locked=True)).all()


def reap(database: Database, expire: bool = True) -> list[Message]:
    """Takes back the runs whose lease has ended, if `expire`, and returns the messages to send."""
    with database.write() as session:
        for row in _locked(session, RunRow.status == "running", RunRow.due_at <= Now()) if expire else []:
            died(session, row, f"Worker {row.worker} stopped answering.")
        workers.forget_silent(session)
        connected, queued = workers.connected(session), RunRow.status == "queued"
        rows = list(_locked(session, queued, RunRow.due_at <= Now()))
        for row in rows:
            row.due_at = Now() + min(FIRST_RESEND_SECONDS * 2 ** min(row.resends, 16), _LONGEST_RESEND_SECONDS)
            row.resends += 1
        # An idle worker beside a waiting run shows that the message was lost, or lies in a queue that nobody reads.
        now = session.execute(select(Now())).scalar_one()
        asked = RunRow.device, RunRow.processes, RunRow.checkpoint_path.is_not(None)
        for need in map(Need._make, session.execute(select(*asked).where(queued).distinct()).all()):
            if idle := sum(worker.run is None for worker in need.able(connected)):
                alike = (column == value for column, value in zip(asked, need, strict=True))
                oldest = _locked(session, queued, *alike, limit=idle)
                rows += [row for row in oldest if row.sent_at < now - _DELIVERY_SECONDS and row not in rows]
        for row in rows:
            row.sent_at = now
        return [Message(row.id, Need.of(row).queue(connected)) for row in rows]
