"""Runs as callers see them. What workers do to a run is in `leases`."""

import time
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import delete, func, select, text, update
from sqlalchemy.orm import Session, undefer

from gmooar.schema.comparison import Outcome
from gmooar.schema.run import RunSpec, with_absent_parts
from gmooar.schema.service import UNFINISHED, Checked, Order, Page, Run, SnapshotPage, Status, Worker
from gmooar_backend.store import workers
from gmooar_backend.store.database import ConflictError, Database, NotFoundError, Now, QueueFullError
from gmooar_backend.store.disk import is_nearly_full, making_room
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import PARTING_SECONDS, cancelled, checkpoint_step, parting_seconds, requeued
from gmooar_backend.store.reaper import FIRST_RESEND_SECONDS
from gmooar_backend.store.removals import finish_removal, note_removal
from gmooar_backend.store.tables import DatasetRow, RunRow, SnapshotRow, fetch, is_id, new_id

if TYPE_CHECKING:
    from gmooar.comparison import Entrant

_ORDERS: dict[Order, Any] = {
    "newest": RunRow.created_at.desc(),
    "oldest": RunRow.created_at,
    "name": RunRow.name,
    "hypervolume": RunRow.hypervolume.desc().nulls_last(),
}
_STROKES = str.maketrans("øłđħ\u0131", "oldhi")
"""Letters whose mark Unicode does not take apart."""


class Once(NamedTuple):
    """A request's Idempotency-Key, and a digest of its body."""

    key: str
    digest: str


def _spec(row: RunRow) -> RunSpec:
    return RunSpec.model_validate(with_absent_parts(row.spec))


def _waiting(row: RunRow, connected: Sequence[Worker]) -> str | None:
    if row.status == "queued":
        return workers.Need.of(row).why_it_waits(connected)
    return row.activity if row.status == "running" else None


def _records(session: Session, rows: Sequence[RunRow]) -> list[Run]:
    connected = workers.connected(session) if any(row.status == "queued" for row in rows) else []
    stored = Run.model_fields.keys() - {"waiting", "spec", "cannot_predict", "checkpoint_step"}
    return [
        Run(
            **{field: getattr(row, field) for field in stored},
            spec=(spec := _spec(row)),
            cannot_predict=spec.cannot_predict,
            checkpoint_step=checkpoint_step(row.checkpoint_path),
            waiting=_waiting(row, connected),
        )
        for row in rows
    ]


def _members(session: Session, sweep: str, *options: Any, lock: bool = False) -> Sequence[RunRow]:
    query = select(RunRow).where(RunRow.sweep == sweep).order_by(RunRow.created_at).options(*options)
    rows = session.scalars(query.with_for_update() if lock else query).all() if is_id(sweep) else []
    if not rows:
        raise NotFoundError(f"there is no sweep with the id {sweep[:40]!r}")
    return rows


def next_ids(session: Session, count: int, variants: int) -> list[str]:
    """Ids whose last digit counts on from the newest run's, and is shared by the seeds of a sweep's variant.

    The dashboard colours a run by that digit, so its colour never changes, and differs from its neighbours'.
    """
    newest = session.scalar(select(RunRow.id).order_by(RunRow.created_at.desc()).limit(1))
    first = int(newest[-1], 16) + 1 if newest else 0
    return [f"{new_id()[:-1]}{(first + index % variants) % 16:x}" for index in range(count)]


def _search_key(text: str) -> str:
    """Without letter case, accents or spare spaces. Neither database can do this for every script."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text.casefold())
        text = "".join(c for c in letters if not unicodedata.combining(c)).translate(_STROKES)
    return " ".join(text.lower().split())


def _cancel(session: Session, row: RunRow) -> None:
    session.execute(update(RunRow).where(RunRow.id == row.id).values(cancelled(row.status)))


def _delete_snapshots_unerased(session: Session, run_ids: Sequence[str]) -> None:
    """Erasing them would take as much room in SQLite's log as they have, and they hold nothing but figures."""
    session.execute(text("PRAGMA secure_delete = FAST"))
    try:
        session.execute(delete(SnapshotRow).where(SnapshotRow.run_id.in_(run_ids)))
    finally:
        session.execute(text("PRAGMA secure_delete = ON"))


class Runs:
    def __init__(self, database: Database, files: Files, max_queued: int, on_delete: Callable[[], None]) -> None:
        """`on_delete` is called when runs have been deleted, to drop what is cached of them."""
        self._on_delete = on_delete
        self._database = database
        self._files = files
        self._max_queued = max_queued

    def _require_room(self, session: Session, count: int) -> None:
        queued = session.execute(select(func.count()).where(RunRow.status == "queued")).scalar_one()
        if queued + count > self._max_queued:
            raise QueueFullError(
                f"{queued:,} runs are queued, and {count:,} more would pass the limit of {self._max_queued:,}: "
                "wait, cancel some, or raise GMOOAR_MAX_QUEUED"
            )

    def submitted_before(self, once: Once) -> list[Run]:
        with self._database.read() as session:
            row = session.scalar(select(RunRow).where(RunRow.idempotency_key == once.key))
            if row is None:
                return []
            if row.request_digest != once.digest:
                raise ConflictError(f"Idempotency-Key: it was used for another request, which made the run {row.id}")
            return _records(session, _members(session, row.sweep) if row.sweep else [row])

    def create(self, specs: Sequence[Checked], sweep: str | None = None, once: Once | None = None) -> list[Run]:
        with self._database.write() as session:
            self._require_room(session, len(specs))
            problems = [checked.spec.problem for checked in specs]
            for dataset in sorted({name for p in problems for name in (p.dataset_name, p.test_dataset_name) if name}):
                fetch(session, DatasetRow, dataset, lock=True)
            now = session.execute(select(Now())).scalar_one()
            ids = next_ids(session, len(specs), sum(checked.spec.seed == specs[0].spec.seed for checked in specs))
            rows = [
                RunRow(
                    id=ids[index],
                    name=checked.spec.name,
                    created_at=now + index * 1e-6,  # so that a sweep keeps its order
                    spec=checked.spec.model_dump(mode="json"),
                    dataset_id=checked.spec.problem.dataset_name,
                    test_dataset_id=checked.spec.problem.test_dataset_name,
                    sweep=sweep,
                    objective_names=checked.spec.problem.describe().objective_names,
                    warnings=checked.warnings,
                    device=checked.spec.device,
                    processes=checked.spec.training.processes or 1,
                    due_at=now + FIRST_RESEND_SECONDS,
                )
                for index, checked in enumerate(specs)
            ]
            if once:
                rows[0].idempotency_key, rows[0].request_digest = once
            session.add_all(rows)
            session.flush()
            return _records(session, rows)

    def get(self, run_id: str) -> Run:
        with self._database.read() as session:
            return _records(session, [fetch(session, RunRow, run_id)])[0]

    def page(
        self, status: Status | None, search: str | None, order: Order, limit: int, offset: int, sweep: str | None = None
    ) -> Page[Run]:
        filters = [RunRow.status == status] if status else []
        filters += [RunRow.sweep == sweep] if sweep else []
        with self._database.read() as session:
            query = select(RunRow).where(*filters).order_by(_ORDERS[order], RunRow.id)
            if key := _search_key(search or ""):
                names = session.execute(query.with_only_columns(RunRow.id, RunRow.name))
                found = [run_id for run_id, name in names if key in _search_key(name)]
                query, total = query.where(RunRow.id.in_(found[offset : offset + limit])), len(found)
            else:
                query = query.limit(limit).offset(offset)
                total = session.execute(select(func.count()).select_from(RunRow).where(*filters)).scalar_one()
            return Page[Run](items=_records(session, session.scalars(query).all()), total=total)

    def cancel(self, run_id: str) -> Run:
        """The status is the flag: the worker's next write is refused, and it leaves a checkpoint and stops."""
        with self._database.write() as session:
            row = fetch(session, RunRow, run_id, lock=True)
            if row.status in UNFINISHED:
                _cancel(session, row)
            elif row.status != "cancelled":
                raise ConflictError(f"the run has already {row.status}")
        return self.get(run_id)

    def resume(self, run_id: str) -> Run:
        """Waits for the checkpoint of a run that has only just been cancelled."""
        deadline = time.monotonic() + PARTING_SECONDS
        while is_id(run_id) and parting_seconds(self._database, run_id) and time.monotonic() < deadline:
            time.sleep(0.05)
        with self._database.write() as session:
            row = fetch(session, RunRow, run_id, lock=True)
            if row.from_script:
                raise ConflictError("a script trains it, and no worker can: run the script again")
            if row.status not in ("cancelled", "failed"):
                raise ConflictError(f"only a cancelled or failed run can be resumed, and its status is {row.status}")
            self._require_room(session, 1)
            values = requeued("Queued again on request.") | {"deaths": 0, "error": None, "finished_at": None}
            session.execute(update(RunRow).where(RunRow.id == run_id).values(values))
        return self.get(run_id)

    def delete(self, run_id: str) -> Run:
        return self._delete(lambda session: [fetch(session, RunRow, run_id, lock=True)])[0]

    def _delete(self, find: Callable[[Session], Sequence[RunRow]]) -> list[Run]:
        with making_room(self._database.file):
            with self._database.write() as session:
                records = _records(session, find(session))
                ids = [record.id for record in records]
                if is_nearly_full(self._database.file):
                    _delete_snapshots_unerased(session, ids)
                session.execute(delete(RunRow).where(RunRow.id.in_(ids)))
                notes = note_removal(session, [f"runs/{run_id}" for run_id in ids])
            self._on_delete()
            finish_removal(self._database, self._files, notes)
        return records

    def existing(self, run_ids: Collection[str]) -> set[str]:
        """Return those of `run_ids` that have not been deleted."""
        with self._database.read() as session:
            return set(session.scalars(select(RunRow.id).where(RunRow.id.in_(run_ids))))

    def cancel_sweep(self, sweep: str) -> list[Run]:
        """In one transaction, so that no worker goes on to the next of its runs."""
        with self._database.write() as session:
            for row in _members(session, sweep, lock=True):
                if row.status in UNFINISHED:
                    _cancel(session, row)
        with self._database.read() as session:
            return _records(session, _members(session, sweep))

    def delete_sweep(self, sweep: str) -> list[Run]:
        return self._delete(lambda session: _members(session, sweep, lock=True))

    def recipe(self, run_id: str) -> dict[str, Any] | None:
        with self._database.read() as session:
            return fetch(session, RunRow, run_id).recipe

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

    def entrants(self, run_ids: Sequence[str], sweep: str | None) -> list["Entrant"]:
        from gmooar.comparison import Entrant

        with self._database.read() as session:
            members = _members(session, sweep, undefer(RunRow.outcome), undefer(RunRow.recipe)) if sweep else []
            return [
                Entrant(
                    row.id,
                    _spec(row),
                    Outcome(**outcome) if (outcome := row.read_outcome()) else None,
                    sweep=row.sweep,
                    published=row.from_script,
                    ended=(row.error or "It was cancelled.") if row.status in ("failed", "cancelled") else None,
                )
                for row in dict.fromkeys([*members, *(fetch(session, RunRow, run_id) for run_id in run_ids)])
            ]

    def any_started(self) -> bool:
        with self._database.read() as session:
            return bool(session.scalar(select(RunRow.id).where(RunRow.status.in_(("running", "succeeded"))).limit(1)))

    def model_path(self, run_id: str) -> str:
        with self._database.read() as session:
            row = fetch(session, RunRow, run_id)
        if row.model_path is None:
            raise ConflictError(f"the run has no model: its status is {row.status}, and only `succeeded` has one")
        return row.model_path
