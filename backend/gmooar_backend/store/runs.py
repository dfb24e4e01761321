"""Runs as callers see them. What workers do to a run is in `leases`."""

import re
import time
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import delete, func, select, text, update
from sqlalchemy.orm import Session, undefer

from gmooar.schema.comparison import Outcome
from gmooar.schema.run import RunSpec, replace_missing_plugins
from gmooar.schema.service import UNFINISHED, Checked, Order, Page, Run, SnapshotPage, Status, Worker
from gmooar_backend.store import workers
from gmooar_backend.store.database import ConflictError, Database, NotFoundError, Now, QueueFullError
from gmooar_backend.store.disk import is_nearly_full, use_disk_reserve
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import (
    PARTING_SECONDS,
    make_cancelled_values,
    make_requeued_values,
    parse_checkpoint_step,
    read_parting_seconds,
)
from gmooar_backend.store.reaper import FIRST_RESEND_SECONDS
from gmooar_backend.store.removals import finish_removal, note_removal
from gmooar_backend.store.tables import DatasetRow, RunRow, SnapshotRow, fetch, is_id, new_id

if TYPE_CHECKING:
    from gmooar.comparison import Entrant

_ORDERS: dict[Order, Any] = {
    "newest": RunRow.created_at.desc(),
    "oldest": RunRow.created_at,
    "name": RunRow.created_at.desc(),  # among equal names: `_make_sort_key` orders the rest
    "hypervolume": RunRow.hypervolume.desc().nulls_last(),
}
_STROKES = str.maketrans("øłđħ\u0131", "oldhi")
"""Maps to plain letters those that Unicode does not decompose into a letter and an accent."""


class StoredModel(NamedTuple):
    """A run's model in the file store.

    Attributes:
        path: Its folder.
        has_slider: Whether that folder also holds its exported slider.
    """

    path: str
    has_slider: bool


class Idempotency(NamedTuple):
    """What identifies a repeated request.

    Attributes:
        key: The request's Idempotency-Key.
        digest: The SHA-256 of its body.
    """

    key: str
    digest: str


def _parse_spec(row: RunRow) -> RunSpec:
    return RunSpec.model_validate(replace_missing_plugins(row.spec))


def _explain_wait(row: RunRow, connected: Sequence[Worker]) -> str | None:
    """Say why a run is not training at the moment, or return None if it trains or has ended."""
    if row.status == "queued":
        return workers.WorkerRequirement.from_row(row).explain_wait(connected)
    return row.activity if row.status == "running" else None


def _to_runs(session: Session, rows: Sequence[RunRow]) -> list[Run]:
    connected = workers.list_connected(session) if any(row.status == "queued" for row in rows) else []
    stored = Run.model_fields.keys() - {"waiting", "spec", "cannot_predict", "checkpoint_step"}
    runs = []
    for row in rows:
        spec = _parse_spec(row)
        run = Run(
            **{field: getattr(row, field) for field in stored},
            spec=spec,
            cannot_predict=None if row.has_slider else spec.cannot_predict,
            checkpoint_step=parse_checkpoint_step(row.checkpoint_path),
            waiting=_explain_wait(row, connected),
        )
        runs.append(run)
    return runs


def _fetch_sweep(session: Session, sweep: str, *options: Any, lock: bool = False) -> Sequence[RunRow]:
    """Return a sweep's runs in order, loaded with SQLAlchemy's `options`. Raise NotFoundError if it has none."""
    query = select(RunRow).where(RunRow.sweep == sweep).order_by(RunRow.created_at).options(*options)
    if lock:
        query = query.with_for_update()
    rows = session.scalars(query).all() if is_id(sweep) else []
    if not rows:
        raise NotFoundError(f"there is no sweep with the id {sweep[:40]!r}")
    return rows


def make_run_ids(session: Session, count: int, variants: int) -> list[str]:
    """Make random ids for new runs, whose last hexadecimal digit counts on from the newest run's.

    The dashboard colours a run by that digit, so its colour never changes, and differs from its neighbours'.

    Args:
        session: An open session.
        count: How many ids to make.
        variants: After how many ids the digits repeat, so that the seeds of a sweep's variant share one.
    """
    newest = session.scalar(select(RunRow.id).order_by(RunRow.created_at.desc()).limit(1))
    first = int(newest[-1], 16) + 1 if newest else 0
    last_digits = [(first + index % variants) % 16 for index in range(count)]
    return [f"{new_id()[:-1]}{digit:x}" for digit in last_digits]


def _normalize_for_search(text: str) -> str:
    """Remove letter case, accents and spare spaces. Neither database can do this for every script."""
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text.casefold())
        text = "".join(letter for letter in letters if not unicodedata.combining(letter)).translate(_STROKES)
    return " ".join(text.lower().split())


def _make_sort_key(name: str) -> str:
    """Make the key that sorts names as people do: whatever their case and accents, and "seed 2" before "seed 10"."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(20), _normalize_for_search(name))


def _cancel(session: Session, row: RunRow) -> None:
    session.execute(update(RunRow).where(RunRow.id == row.id).values(make_cancelled_values(row.status)))


def _delete_snapshots_unerased(session: Session, run_ids: Sequence[str]) -> None:
    """Delete runs' snapshots from SQLite without overwriting their pages.

    Overwriting would take as much room in SQLite's log as the snapshots have, and they hold nothing but metrics.
    """
    session.execute(text("PRAGMA secure_delete = FAST"))
    try:
        session.execute(delete(SnapshotRow).where(SnapshotRow.run_id.in_(run_ids)))
    finally:
        session.execute(text("PRAGMA secure_delete = ON"))


class Runs:
    """The stored runs. A method that takes the id of one run or sweep raises NotFoundError if there is none.

    Args:
        database: The database with their rows.
        files: The file store with their checkpoints and models.
        max_queued: How many runs may be queued.
        on_delete: Called when runs have been deleted, to drop what is cached of them.
    """

    def __init__(self, database: Database, files: Files, max_queued: int, on_delete: Callable[[], None]) -> None:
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

    def find_submitted(self, idempotency: Idempotency) -> list[Run]:
        """Return the runs that an earlier request with the key in `idempotency` made, or an empty list.

        Raises:
            ConflictError: If the key was used for a request with another body.
        """
        with self._database.read() as session:
            row = session.scalar(select(RunRow).where(RunRow.idempotency_key == idempotency.key))
            if row is None:
                return []
            if row.request_digest != idempotency.digest:
                raise ConflictError(f"Idempotency-Key: it was used for another request, which made the run {row.id}")
            return _to_runs(session, _fetch_sweep(session, row.sweep) if row.sweep else [row])

    def create(
        self, specs: Sequence[Checked], sweep: str | None = None, idempotency: Idempotency | None = None
    ) -> list[Run]:
        """Store new runs as queued, in one transaction. The caller then tells the broker.

        Args:
            specs: The validated specs. For a sweep, all variants of one seed come before those of the next.
            sweep: The id of their sweep, if they are one.
            idempotency: The request's key and digest, which are stored with the first run.

        Raises:
            QueueFullError: If too many runs would be queued.
            NotFoundError: If one of their datasets has been deleted.
            IntegrityError: If a run already has the idempotency key.
        """
        with self._database.write() as session:
            self._require_room(session, len(specs))
            problems = [checked.spec.problem for checked in specs]
            dataset_ids = {problem.dataset_name for problem in problems}
            dataset_ids |= {problem.test_dataset_name for problem in problems}
            for dataset_id in sorted(each for each in dataset_ids if each):
                fetch(session, DatasetRow, dataset_id, lock=True)
            now = session.execute(select(Now())).scalar_one()
            variants = sum(checked.spec.seed == specs[0].spec.seed for checked in specs)
            ids = make_run_ids(session, len(specs), variants)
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
            if idempotency:
                rows[0].idempotency_key = idempotency.key
                rows[0].request_digest = idempotency.digest
            session.add_all(rows)
            session.flush()
            return _to_runs(session, rows)

    def get(self, run_id: str) -> Run:
        """Return the run `run_id`."""
        with self._database.read() as session:
            return _to_runs(session, [fetch(session, RunRow, run_id)])[0]

    def list_page(
        self, status: Status | None, search: str | None, order: Order, limit: int, offset: int, sweep: str | None = None
    ) -> Page[Run]:
        """Return one page of the runs that match the filters.

        Args:
            status: The status that they must have, or None for any.
            search: Text that their names must contain, ignoring case, accents and spare spaces.
            order: How to sort them.
            limit: The most runs to return.
            offset: How many to skip.
            sweep: The sweep that they must belong to, or None for any.
        """
        filters = [RunRow.status == status] if status else []
        if sweep:
            filters.append(RunRow.sweep == sweep)
        key = _normalize_for_search(search or "")
        with self._database.read() as session:
            query = select(RunRow).where(*filters).order_by(_ORDERS[order], RunRow.id)
            if key or order == "name":
                names = session.execute(query.with_only_columns(RunRow.id, RunRow.name))
                found = [(run_id, name) for run_id, name in names if key in _normalize_for_search(name)]
                if order == "name":
                    found.sort(key=lambda pair: _make_sort_key(pair[1]))
                ids = [run_id for run_id, _ in found[offset : offset + limit]]
                rows = sorted(session.scalars(query.where(RunRow.id.in_(ids))), key=lambda row: ids.index(row.id))
                total = len(found)
            else:
                rows = list(session.scalars(query.limit(limit).offset(offset)))
                total = session.execute(select(func.count()).select_from(RunRow).where(*filters)).scalar_one()
            return Page[Run](items=_to_runs(session, rows), total=total)

    def cancel(self, run_id: str) -> Run:
        """Cancel the run `run_id`, and return it.

        Only its status changes. Its worker's next write is then refused, so the worker leaves a checkpoint and stops.

        Raises:
            ConflictError: If the run has already succeeded or failed.
        """
        with self._database.write() as session:
            row = fetch(session, RunRow, run_id, lock=True)
            if row.status in UNFINISHED:
                _cancel(session, row)
            elif row.status != "cancelled":
                raise ConflictError(f"the run has already {row.status}")
        return self.get(run_id)

    def resume(self, run_id: str) -> Run:
        """Queue the run `run_id` again, and return it. If it was only just cancelled, wait for its checkpoint first.

        Raises:
            ConflictError: If the run is neither cancelled nor failed, or a script trains it.
            QueueFullError: If too many runs are queued.
        """
        deadline = time.monotonic() + PARTING_SECONDS
        while is_id(run_id) and read_parting_seconds(self._database, run_id) and time.monotonic() < deadline:
            time.sleep(0.05)
        with self._database.write() as session:
            row = fetch(session, RunRow, run_id, lock=True)
            if row.from_script:
                raise ConflictError("a script trains it, and no worker can: run the script again")
            if row.status not in ("cancelled", "failed"):
                raise ConflictError(f"only a cancelled or failed run can be resumed, and its status is {row.status}")
            self._require_room(session, 1)
            values = make_requeued_values("Queued again on request.") | {
                "deaths": 0,
                "error": None,
                "finished_at": None,
            }
            session.execute(update(RunRow).where(RunRow.id == run_id).values(values))
        return self.get(run_id)

    def delete(self, run_id: str) -> Run:
        """Delete the run `run_id` with its snapshots, pins and files, and return it as it was."""
        return self._delete(lambda session: [fetch(session, RunRow, run_id, lock=True)])[0]

    def _delete(self, find: Callable[[Session], Sequence[RunRow]]) -> list[Run]:
        with use_disk_reserve(self._database.file):
            with self._database.write() as session:
                records = _to_runs(session, find(session))
                ids = [record.id for record in records]
                if is_nearly_full(self._database.file):
                    _delete_snapshots_unerased(session, ids)
                session.execute(delete(RunRow).where(RunRow.id.in_(ids)))
                notes = note_removal(session, [f"runs/{run_id}" for run_id in ids])
            self._on_delete()
            finish_removal(self._database, self._files, notes)
        return records

    def filter_existing(self, run_ids: Collection[str]) -> set[str]:
        """Return those of `run_ids` that have not been deleted."""
        with self._database.read() as session:
            return set(session.scalars(select(RunRow.id).where(RunRow.id.in_(run_ids))))

    def cancel_sweep(self, sweep: str) -> list[Run]:
        """Cancel the unfinished runs of `sweep`, and return all of its runs.

        This is one transaction, so that no worker goes on to the sweep's next run.
        """
        with self._database.write() as session:
            for row in _fetch_sweep(session, sweep, lock=True):
                if row.status in UNFINISHED:
                    _cancel(session, row)
        with self._database.read() as session:
            return _to_runs(session, _fetch_sweep(session, sweep))

    def delete_sweep(self, sweep: str) -> list[Run]:
        """Delete all runs of `sweep`, and return them as they were."""
        return self._delete(lambda session: _fetch_sweep(session, sweep, lock=True))

    def get_recipe(self, run_id: str) -> dict[str, Any] | None:
        """Return the recipe of the run `run_id`. It is None until training starts, and for a run of format 1."""
        with self._database.read() as session:
            return fetch(session, RunRow, run_id).recipe

    def get_log(self, run_id: str) -> str:
        """Return the log of the run `run_id`."""
        with self._database.read() as session:
            return fetch(session, RunRow, run_id).log

    def snapshots(self, run_id: str, after: int, limit: int, offset: int) -> SnapshotPage:
        """Return one page of a run's snapshots, in order.

        Args:
            run_id: The run's id.
            after: Only snapshots with a greater `seq` count.
            limit: The most snapshots to return.
            offset: How many to skip.
        """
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

    def get_entrants(self, run_ids: Sequence[str], sweep: str | None) -> list["Entrant"]:
        """Return the runs of `sweep`, if given, and then `run_ids`, each once and in the form that `compare` takes."""
        from gmooar.comparison import Entrant

        with self._database.read() as session:
            members = _fetch_sweep(session, sweep, undefer(RunRow.outcome), undefer(RunRow.recipe)) if sweep else []
            named = [fetch(session, RunRow, run_id) for run_id in run_ids]
            entrants = []
            for row in dict.fromkeys([*members, *named]):
                outcome = row.read_outcome()
                entrant = Entrant(
                    row.id,
                    _parse_spec(row),
                    Outcome(**outcome) if outcome else None,
                    sweep=row.sweep,
                    published=row.from_script,
                    ended=(row.error or "It was cancelled.") if row.status in ("failed", "cancelled") else None,
                )
                entrants.append(entrant)
            return entrants

    def any_started(self) -> bool:
        """Return whether any run is running or has succeeded."""
        with self._database.read() as session:
            return bool(session.scalar(select(RunRow.id).where(RunRow.status.in_(("running", "succeeded"))).limit(1)))

    def model_path(self, run_id: str) -> str:
        """Return the folder with the model of the run `run_id`. The errors are those of `find_model`."""
        return self.find_model(run_id).path

    def find_model(self, run_id: str) -> StoredModel:
        """Return where the model of the run `run_id` is in the file store.

        Raises:
            ConflictError: If the run has not succeeded.
        """
        with self._database.read() as session:
            row = fetch(session, RunRow, run_id)
        if row.model_path is None:
            raise ConflictError(f"the run has no model: its status is {row.status}, and only `succeeded` has one")
        return StoredModel(row.model_path, row.has_slider)
