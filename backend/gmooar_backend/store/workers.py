"""Workers announce themselves, so that a waiting run can say why it waits."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from gmooar.spec.service import Worker
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.tables import RunRow, WorkerRow


def announce(database: Database, name: str, seconds: float) -> None:
    with database.write() as session:
        session.execute(delete(WorkerRow).where((WorkerRow.name == name) | (WorkerRow.expires_at < Now())))
        session.add(WorkerRow(name=name, expires_at=Now() + seconds))


def connected(session: Session) -> list[Worker]:
    busy = session.execute(select(RunRow.worker, RunRow.id).where(RunRow.status == "running"))
    runs = {row.worker: row.id for row in busy}
    names = session.scalars(select(WorkerRow.name).where(WorkerRow.expires_at > Now()).order_by(WorkerRow.name))
    return [Worker(name=name, run=runs.get(name)) for name in names]


def why_runs_wait(session: Session) -> str:
    workers = connected(session)
    if not workers:
        return "No worker is connected. One may be starting; if not, run `gmooar worker`."
    return "Every worker is busy with another run." if all(w.run for w in workers) else "A worker is about to take it."
