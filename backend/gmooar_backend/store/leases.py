"""Who owns a run.

    queued --claim--> running --> succeeded | failed
       ^                 |
       +-- released, died fewer than three times in a row, or resumed after it failed or was cancelled

A claim raises the attempt number. Every later write is conditional on that number and on `running`, in the same
transaction as its data, so nothing from a worker that was given up on can land. After a cancel, the attempt has one
more write: a parting checkpoint, until the run is resumed. A worker that wakes before another's claim takes it back.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import case, delete, select, update
from sqlalchemy.orm import Session

from gmooar.registry import PROBLEMS
from gmooar.schema.base import ProblemSpec
from gmooar.schema.comparison import Outcome
from gmooar.schema.results import Snapshot, Summary
from gmooar.storage.manifest import Manifest
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.datasets import embeddings_path, original_path
from gmooar_backend.store.tables import DatasetRow, RunRow, SnapshotRow

TRIES = 3
PARTING_SECONDS = 2
"""How long the worker of a cancelled run has for a checkpoint."""


class LeaseLostError(Exception):
    """The run was cancelled, deleted or given to another worker."""


def logged(line: str) -> Any:
    """The value that adds a line to a run's log."""
    return RunRow.log + f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC  {line.replace(chr(0), '')}\n"


def _ended(status: str, line: str, **values: Any) -> dict[str, Any]:
    return {"status": status, "finished_at": Now(), "log": logged(line), **values}


def requeued(line: str) -> dict[str, Any]:
    return {"status": "queued", "due_at": Now(), "resends": 0, "activity": None, "log": logged(line)}


def cancelled(status: str) -> dict[str, Any]:
    return _ended("cancelled", "Cancelled.", due_at=Now() + PARTING_SECONDS * (status == "running"))


def parting_seconds(database: Database, run_id: str, *conditions: Any) -> float:
    """How much longer a cancelled run's checkpoint is waited for."""
    query = select(RunRow.due_at - Now()).where(RunRow.id == run_id, RunRow.status == "cancelled", *conditions)
    with database.read() as session:
        return min(max(session.scalar(query) or 0, 0), PARTING_SECONDS)


def checkpoint_step(path: str | None) -> int | None:
    """The training process puts the step in the file's name."""
    named = re.search(r"/checkpoint-(\d+)-", path or "")
    return int(named[1]) if named else None


def died(session: Session, row: RunRow, reason: str) -> None:
    """An attempt that left a later checkpoint is no try, and the count starts again."""
    progressed = (checkpoint_step(row.checkpoint_path) or 0) > (row.resumed_from_step or 0)
    deaths = 0 if progressed else row.deaths + 1
    error = "Its script stopped answering." if row.from_script else f"{reason} It was tried {TRIES} times."
    again = deaths < TRIES and not row.from_script
    values = requeued(f"{reason} It is queued again.") if again else _ended("failed", error, error=error)
    session.execute(update(RunRow).where(RunRow.id == row.id).values(**values, deaths=deaths))


def results(summary: Summary) -> dict[str, Any]:
    """What a finished run's row says of its model."""
    return {
        "progress": 1,
        "hypervolume": summary.validation.hypervolume,
        "thumbnail": [summary.description.plotted(point) for point in summary.validation.points],
        "warnings": summary.notes,
        "outcome": Outcome.of(summary).model_dump(),
    }


def _drop_snapshots(session: Session, run_id: str, first: int) -> None:
    session.execute(delete(SnapshotRow).where(SnapshotRow.run_id == run_id, SnapshotRow.seq >= first))


@dataclass(frozen=True)
class Lease:
    database: Database
    seconds: float
    run_id: str
    attempt: int
    spec: dict[str, Any]
    table_path: str | None
    checkpoint_path: str | None
    test_path: str | None = None
    test_options: dict[str, Any] | None = None
    upload_path: str | None = None
    """The file as it came, where the stored table lacks its images or its exact cells."""
    dataset_ids: tuple[str, ...] = ()
    """Its dataset, and its test dataset."""

    @property
    def embeddings_path(self) -> str | None:
        """The folder with the embeddings that runs on its datasets have cached, if it needs any."""
        return embeddings_path(self.dataset_ids) if self.dataset_ids and self.spec["problem"].get("encoders") else None

    @property
    def processes(self) -> int:
        return self.spec["training"].get("processes") or 1

    @contextmanager
    def _writing(self, values: dict[str, Any], status: str = "running") -> Iterator[Session]:
        mine = RunRow.id == self.run_id, RunRow.attempt == self.attempt, RunRow.status == status
        with self.database.write() as session:
            change = update(RunRow).where(*mine).values({"due_at": Now() + self.seconds, **values})
            if session.scalar(change.returning(RunRow.id)) is None:
                raise LeaseLostError
            yield session

    def _write(self, **values: Any) -> None:
        with self._writing(values):
            pass

    def renew(self) -> None:
        self._write()

    def log(self, line: str) -> None:
        self._write(log=logged(line))

    def start(self, spec: dict[str, Any], recipe: dict[str, Any], step: int, processes: int = 1) -> None:
        """Stores the spec again, now with the reference point that training derived."""
        fewer = f", in {processes} of the {self.processes} processes that it asks for" * (processes < self.processes)
        resumed = {"log": logged(f"Resumed from step {step:,}{fewer}.")}
        self._write(spec=spec, recipe=recipe, activity=None, **(resumed if self.checkpoint_path else {}))

    def point_to_checkpoint(self, path: str, snapshots: int) -> None:
        self._write(checkpoint_path=path, checkpoint_snapshots=snapshots)

    def give_up_checkpoint(self, cause: str) -> None:
        line = f"Its checkpoint is of no use, as {cause}. It is queued again, to start from its first step."
        self._write(**requeued(line), checkpoint_path=None, checkpoint_snapshots=0, resumed_from_step=None)

    def busy_with(self, activity: str) -> None:
        self._write(activity=activity)

    def add(self, snapshots: Sequence[Snapshot]) -> None:
        self._write_with(snapshots, {}, "running")

    def _write_with(self, snapshots: Sequence[Snapshot], values: dict[str, Any], status: str) -> None:
        if snapshots:
            last = snapshots[-1]
            values = values | {"progress": last.progress, "hypervolume": last.hypervolume, "thumbnail": last.plotted}
        with self._writing(values, status) as session:
            if snapshots:  # they may be there already, if the answer to a commit was lost
                _drop_snapshots(session, self.run_id, snapshots[0].seq)
            session.add_all(
                SnapshotRow(run_id=self.run_id, seq=s.seq, content=s.model_dump() | {"attempt": self.attempt or 1})
                for s in snapshots
            )

    def parting_seconds(self) -> float:
        """0 unless this attempt has just been cancelled."""
        return parting_seconds(self.database, self.run_id, RunRow.attempt == self.attempt)

    def part(self, unstored: Sequence[Snapshot], path: str, snapshots: int) -> None:
        """Points a cancelled run to a checkpoint, together with the snapshots that led up to it."""
        line = logged(f"Kept a checkpoint of step {checkpoint_step(path):,}.")
        values = {"checkpoint_path": path, "checkpoint_snapshots": snapshots, "due_at": Now(), "log": line}
        self._write_with(unstored, values, "cancelled")

    def succeed(self, model_path: str, manifest: Manifest) -> None:
        spec, summary = manifest.spec.model_dump(mode="json"), manifest.summary
        line = (
            f"Finished {summary.steps:,} steps on {summary.hardware}, and kept the state of step {summary.best_step:,}."
        )
        values = results(summary) | {"spec": spec, "model_path": model_path, "checkpoint_path": None}
        self._write(**_ended("succeeded", line, **values))

    def fail(self, error: str) -> None:
        self._write(**_ended("failed", f"Failed: {error}", error=error.replace("\0", "")))

    def die(self, reason: str) -> None:
        with self._writing({}) as session:
            died(session, session.get_one(RunRow, self.run_id), reason)

    def retake(self) -> bool:
        """Whether the run was waiting for a worker since this one fell silent. It is then this one's again."""
        unclaimed = RunRow.id == self.run_id, RunRow.attempt == self.attempt, RunRow.status == "queued"
        line, deaths = logged("The worker is back, and goes on."), case((RunRow.deaths > 0, RunRow.deaths - 1), else_=0)
        values = {"status": "running", "due_at": Now() + self.seconds, "log": line, "deaths": deaths}
        with self.database.write() as session:
            return bool(session.scalar(update(RunRow).where(*unclaimed).values(values).returning(RunRow.id)))

    def release(self) -> None:
        """A clean shutdown, which is not a try."""
        self._write(**requeued("The worker shut down. It is queued again."))


def claim(database: Database, run_id: str, worker: str, seconds: float) -> Lease | None:
    """None unless the run is queued, so a duplicate message does no harm."""
    values: dict[str, Any] = {"status": "running", "attempt": RunRow.attempt + 1, "worker": worker, "activity": None}
    values |= {"started_at": Now(), "due_at": Now() + seconds, "log": logged(f"Taken by worker {worker}.")}
    with database.write() as session:
        change = update(RunRow).where(RunRow.id == run_id, RunRow.status == "queued").values(values)
        row = session.scalar(change.returning(RunRow))
        if row is None:
            return None
        _drop_snapshots(session, run_id, row.checkpoint_snapshots)
        last = session.get(SnapshotRow, (run_id, row.checkpoint_snapshots - 1))
        row.progress = last.content["progress"] if last else 0
        row.resumed_from_step = checkpoint_step(row.checkpoint_path)
        dataset = session.get(DatasetRow, row.dataset_id) if row.dataset_id else None
        pictured = dataset and any(column["kind"] == "image" for column in dataset.profile["columns"])
        verbatim = dataset and PROBLEMS.get(row.spec["problem"]["kind"], ProblemSpec).verbatim
        table_path, upload_path = (
            dataset.table_path if dataset else None,
            original_path(dataset.id) if dataset and (pictured or verbatim) else None,
        )
        test = session.get(DatasetRow, row.test_dataset_id) if row.test_dataset_id else None
        test_path, options = (original_path(test.id), test.profile["options"]) if test else (None, None)
        return Lease(
            database,
            seconds,
            run_id,
            row.attempt,
            row.spec,
            table_path,
            row.checkpoint_path,
            test_path,
            options,
            upload_path,
            tuple(each.id for each in (dataset, test) if each),
        )
