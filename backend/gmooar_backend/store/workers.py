"""Workers announce themselves, so that a run goes to the right queue and can say why it waits."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from gmooar.spec.service import Worker
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.tables import RunRow, WorkerRow


def announce(database: Database, worker: Worker, seconds: float) -> None:
    with database.write() as session:
        session.merge(WorkerRow(**worker.model_dump(exclude={"run"}), expires_at=Now() + seconds))


def forget_silent(session: Session) -> None:
    session.execute(delete(WorkerRow).where(WorkerRow.expires_at < Now() - 3_600))


def connected(session: Session) -> list[Worker]:
    busy = session.execute(select(RunRow.worker, RunRow.id).where(RunRow.status == "running"))
    runs = {row.worker: row.id for row in busy}
    rows = session.scalars(select(WorkerRow).where(WorkerRow.expires_at > Now()).order_by(WorkerRow.name))
    return [Worker(name=row.name, device=row.device, hardware=row.hardware, run=runs.get(row.name)) for row in rows]


def queue_for(device: str, workers: Sequence[Worker]) -> str:
    return "gpu" if device == "cuda" or (device == "auto" and any(worker.has_gpu for worker in workers)) else "cpu"


def able(device: str, workers: Sequence[Worker]) -> list[Worker]:
    """Those that can take a run. A GPU worker listens to both queues."""
    return [worker for worker in workers if worker.has_gpu or queue_for(device, workers) == "cpu"]


def why_it_waits(device: str, workers: Sequence[Worker]) -> str:
    on_gpu, candidates = queue_for(device, workers) == "gpu", able(device, workers)
    if not candidates and on_gpu:
        return "No GPU worker is connected. Run `gmooar worker --device cuda:0`, or submit with `device: auto`."
    if not candidates:
        return "No worker is connected. One may be starting; if not, run `gmooar worker`."
    if all(worker.run for worker in candidates):
        return f"Every {'GPU ' * on_gpu}worker is busy with another run."
    return "A worker is free, and takes it when the broker passes it on."
