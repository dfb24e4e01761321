"""Runs as callers see them. What workers do to a run is in `leases`."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from gmooar.spec.service import UNFINISHED, Checked, Order, Page, Run, SnapshotPage, Status
from gmooar_backend.store import workers
from gmooar_backend.store.database import ConflictError, Database, Now
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import FIRST_RESEND_SECONDS, logged
from gmooar_backend.store.tables import DatasetRow, RunRow, SnapshotRow, fetch

_ORDERS: dict[Order, Any] = {
    "newest": RunRow.created_at.desc(),
    "oldest": RunRow.created_at,
    "name": RunRow.name,
    "hypervolume": RunRow.hypervolume.desc().nulls_last(),
}


def _records(session: Session, rows: Sequence[RunRow]) -> list[Run]:
    reason = workers.why_runs_wait(session) if any(row.status == "queued" for row in rows) else None
    stored = Run.model_fields.keys() - {"waiting", "resumed_from_step"}
    return [
        Run(
            **{field: getattr(row, field) for field in stored},
            waiting=reason if row.status == "queued" else None,
            resumed_from_step=None,
        )
        for row in rows
    ]


class Runs:
    def __init__(self, database: Database, files: Files) -> None:
        self._database = database
        self._files = files

    def create(self, checked: Checked) -> Run:
        spec = checked.spec
        with self._database.write() as session:
            if dataset := spec.problem.dataset_name:
                fetch(session, DatasetRow, dataset, lock=True)
            row = RunRow(
                name=spec.name,
                spec=spec.model_dump(mode="json"),
                dataset_id=dataset,
                objective_names=spec.problem.describe().objective_names,
                warnings=checked.warnings,
                due_at=Now() + FIRST_RESEND_SECONDS,
            )
            session.add(row)
            session.flush()
            return _records(session, [row])[0]

    def get(self, run_id: str) -> Run:
        with self._database.read() as session:
            return _records(session, [fetch(session, RunRow, run_id)])[0]

    def page(self, status: Status | None, search: str | None, order: Order, limit: int, offset: int) -> Page[Run]:
        filters = [RunRow.status == status] if status else []
        filters += [RunRow.name.icontains(search, autoescape=True)] if search else []
        with self._database.read() as session:
            query = select(RunRow).where(*filters).order_by(_ORDERS[order], RunRow.id).limit(limit).offset(offset)
            total = session.execute(select(func.count()).select_from(RunRow).where(*filters)).scalar_one()
            return Page[Run](items=_records(session, session.scalars(query).all()), total=total)

    def cancel(self, run_id: str) -> Run:
        """The status is the flag: from here on the worker's writes are refused, and it stops."""
        with self._database.write() as session:
            row = fetch(session, RunRow, run_id, lock=True)
            if row.status in UNFINISHED:
                row.status, row.finished_at, row.log = "cancelled", Now(), logged("Cancelled.")
            elif row.status != "cancelled":
                raise ConflictError(f"the run has already {row.status}")
        return self.get(run_id)

    def delete(self, run_id: str) -> Run:
        with self._database.write() as session:
            row = fetch(session, RunRow, run_id, lock=True)
            (record,) = _records(session, [row])
            session.delete(row)
        self._files.remove(f"runs/{run_id}")
        return record

    def log(self, run_id: str) -> str:
        with self._database.read() as session:
            return fetch(session, RunRow, run_id).log

    def snapshots(self, run_id: str, after: int, limit: int, offset: int) -> SnapshotPage:
        wanted = (SnapshotRow.run_id == run_id, SnapshotRow.seq > after)
        with self._database.read() as session:
            row = fetch(session, RunRow, run_id)
            query = select(SnapshotRow.content).where(*wanted).order_by(SnapshotRow.seq).limit(limit).offset(offset)
            return SnapshotPage.model_validate(
                {
                    "items": session.scalars(query).all(),
                    "total": session.scalar(select(func.count()).select_from(SnapshotRow).where(*wanted)),
                    "attempt": row.attempt,
                    "reference_point": row.spec["reference_point"],
                }
            )

    def model_path(self, run_id: str) -> str:
        with self._database.read() as session:
            row = fetch(session, RunRow, run_id)
        if row.model_path is None:
            raise ConflictError(f"the run has no model: its status is {row.status}, and only `succeeded` has one")
        return row.model_path
