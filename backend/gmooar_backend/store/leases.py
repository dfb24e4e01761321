"""Leases, which say which worker owns a run.

    queued --claim--> running --> succeeded | failed
       ^                 |
       +-- released, died fewer than three times in a row, or resumed after it failed or was cancelled

A claim increments the attempt number. Every later write is conditional on that number and on `running`, in the same
transaction as its data, so a worker that was given up on can write nothing. After a cancel, the attempt may make one
more write, a parting checkpoint, until the run is resumed. A silent worker that comes back before another has claimed
its run takes the run back.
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
from gmooar_backend.store.datasets import get_embeddings_path, get_original_path
from gmooar_backend.store.tables import DatasetRow, RunRow, SnapshotRow

MAX_DEATHS = 3
"""How many attempts in a row may die without a later checkpoint before the run fails."""
PARTING_SECONDS = 2
"""How long the worker of a cancelled run has for a checkpoint."""


class LeaseLostError(Exception):
    """The run was cancelled, deleted or given to another worker."""


def append_to_log(line: str) -> Any:
    """Return the SQL expression for a run's log with `line` added, after the time."""
    text = line.replace("\0", "")
    return RunRow.log + f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC  {text}\n"


def _make_ended_values(status: str, line: str, **values: Any) -> dict[str, Any]:
    return {"status": status, "finished_at": Now(), "log": append_to_log(line), **values}


def make_requeued_values(line: str) -> dict[str, Any]:
    """Return the column values that queue a run again, and add `line` to its log."""
    return {"status": "queued", "due_at": Now(), "resends": 0, "activity": None, "log": append_to_log(line)}


def make_cancelled_values(status: str) -> dict[str, Any]:
    """Return the column values that cancel a run whose status is `status`. A running one gets time for a checkpoint."""
    seconds = PARTING_SECONDS if status == "running" else 0
    return _make_ended_values("cancelled", "Cancelled.", due_at=Now() + seconds)


def read_parting_seconds(database: Database, run_id: str, *conditions: Any) -> float:
    """Return how much longer a cancelled run's worker has to store its parting checkpoint.

    Args:
        database: The database.
        run_id: The run's id.
        *conditions: Further SQL conditions on the run's row.

    Returns:
        Seconds, which are 0 if the time is up, the run is not cancelled, or a condition fails.
    """
    query = select(RunRow.due_at - Now()).where(RunRow.id == run_id, RunRow.status == "cancelled", *conditions)
    with database.read() as session:
        return min(max(session.scalar(query) or 0, 0), PARTING_SECONDS)


def parse_checkpoint_step(path: str | None) -> int | None:
    """Return the step in the file name of the checkpoint at `path`, or None if there is no path or it has no step."""
    match = re.search(r"/checkpoint-(\d+)-", path or "")
    return int(match[1]) if match else None


def record_death(session: Session, row: RunRow, reason: str) -> None:
    """Queue again a run whose attempt has died, or fail it if too many have died in a row or a script trains it.

    An attempt that left a later checkpoint does not count, and resets the count.

    Args:
        session: An open transaction.
        row: The run's row.
        reason: A sentence for the run's log.
    """
    progressed = (parse_checkpoint_step(row.checkpoint_path) or 0) > (row.resumed_from_step or 0)
    deaths = 0 if progressed else row.deaths + 1
    if deaths < MAX_DEATHS and not row.from_script:
        values = make_requeued_values(f"{reason} It is queued again.")
    else:
        error = "Its script stopped answering." if row.from_script else f"{reason} It was tried {MAX_DEATHS} times."
        values = _make_ended_values("failed", error, error=error)
    session.execute(update(RunRow).where(RunRow.id == row.id).values(**values, deaths=deaths))


def make_result_values(summary: Summary) -> dict[str, Any]:
    """Return the column values that a finished run takes from its model's `summary`."""
    return {
        "progress": 1,
        "hypervolume": summary.validation.hypervolume,
        "thumbnail": [summary.description.plotted(point) for point in summary.validation.points],
        "warnings": summary.notes,
        "outcome": Outcome.from_summary(summary).model_dump(),
    }


def _drop_snapshots(session: Session, run_id: str, first: int) -> None:
    session.execute(delete(SnapshotRow).where(SnapshotRow.run_id == run_id, SnapshotRow.seq >= first))


@dataclass(frozen=True)
class Lease:
    """One attempt's right to write to a run.

    Each write renews the lease, and raises LeaseLostError if the attempt no longer owns the run.

    Attributes:
        database: The database.
        seconds: How long the lease lasts after each write.
        run_id: The run's id.
        attempt: The attempt's number, which is 0 for a script.
        spec: The run's spec, as JSON.
        table_path: The stored table of the run's dataset, if it has one.
        checkpoint_path: The checkpoint to resume from, if there is one.
        test_path: The original file of the run's test dataset, if it has one.
        test_options: The `ReadOptions` of that file, as JSON.
        upload_path: The dataset's original file, where the stored table lacks its images or its exact cells.
        dataset_ids: The ids of the run's dataset and test dataset.
    """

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
    dataset_ids: tuple[str, ...] = ()

    @property
    def embeddings_path(self) -> str | None:
        """The folder with the embeddings that runs on the same datasets have cached, or None if the run needs none."""
        if self.dataset_ids and self.spec["problem"].get("encoders"):
            return get_embeddings_path(self.dataset_ids)
        return None

    @property
    def processes(self) -> int:
        """The number of training processes that the run asks for."""
        return self.spec["training"].get("processes") or 1

    @contextmanager
    def _transact(self, values: dict[str, Any], status: str = "running") -> Iterator[Session]:
        """Write `values` to the run if this attempt owns it and it has `status`, and yield the same transaction."""
        is_owned = (RunRow.id == self.run_id, RunRow.attempt == self.attempt, RunRow.status == status)
        with self.database.write() as session:
            change = update(RunRow).where(*is_owned).values({"due_at": Now() + self.seconds, **values})
            if session.scalar(change.returning(RunRow.id)) is None:
                raise LeaseLostError
            yield session

    def _write(self, **values: Any) -> None:
        with self._transact(values):
            pass

    def renew(self) -> None:
        """Extend the lease, and write nothing else."""
        self._write()

    def log(self, line: str) -> None:
        """Add `line` to the run's log."""
        self._write(log=append_to_log(line))

    def start(self, spec: dict[str, Any], recipe: dict[str, Any], step: int, processes: int = 1) -> None:
        """Record that training has started or resumed.

        Args:
            spec: The spec, now with the reference point that training derived.
            recipe: The settings that the spec does not hold.
            step: The step from which training goes on.
            processes: How many processes train, which after a resume may be fewer than the spec asks for.
        """
        values: dict[str, Any] = {"spec": spec, "recipe": recipe, "activity": None}
        if self.checkpoint_path:
            line = f"Resumed from step {step:,}"
            if processes < self.processes:
                line += f", in {processes} of the {self.processes} processes that it asks for"
            values["log"] = append_to_log(f"{line}.")
        self._write(**values)

    def point_to_checkpoint(self, path: str, snapshots: int) -> None:
        """Make the stored file at `path` the run's checkpoint. `snapshots` is how many snapshots came before it."""
        self._write(checkpoint_path=path, checkpoint_snapshots=snapshots)

    def discard_checkpoint(self, cause: str) -> None:
        """Drop a checkpoint that is unusable because of `cause`, and queue the run to start from its first step."""
        line = f"Its checkpoint is of no use, as {cause}. It is queued again, to start from its first step."
        self._write(**make_requeued_values(line), checkpoint_path=None, checkpoint_snapshots=0, resumed_from_step=None)

    def set_activity(self, activity: str) -> None:
        """Show `activity` as what the run does while it is not training."""
        self._write(activity=activity)

    def add(self, snapshots: Sequence[Snapshot]) -> None:
        """Store `snapshots`, and take the run's progress, hypervolume and thumbnail from the last of them."""
        self._write_with_snapshots(snapshots, {}, "running")

    def _write_with_snapshots(self, snapshots: Sequence[Snapshot], values: dict[str, Any], status: str) -> None:
        if snapshots:
            last = snapshots[-1]
            values = values | {"progress": last.progress, "hypervolume": last.hypervolume, "thumbnail": last.plotted}
        with self._transact(values, status) as session:
            if snapshots:  # they may be stored already, if the reply to an earlier commit was lost
                _drop_snapshots(session, self.run_id, snapshots[0].seq)
            for snapshot in snapshots:
                content = snapshot.model_dump() | {"attempt": self.attempt or 1}
                session.add(SnapshotRow(run_id=self.run_id, seq=snapshot.seq, content=content))

    def get_parting_seconds(self) -> float:
        """Return the time left for a parting checkpoint, which is 0 unless this attempt has just been cancelled."""
        return read_parting_seconds(self.database, self.run_id, RunRow.attempt == self.attempt)

    def record_parting_checkpoint(self, unstored: Sequence[Snapshot], path: str, snapshots: int) -> None:
        """Point a cancelled run to its parting checkpoint.

        Args:
            unstored: The snapshots before the checkpoint that the database does not have yet.
            path: The checkpoint's path in the file store.
            snapshots: How many snapshots came before the checkpoint in all.
        """
        line = append_to_log(f"Kept a checkpoint of step {parse_checkpoint_step(path):,}.")
        values = {"checkpoint_path": path, "checkpoint_snapshots": snapshots, "due_at": Now(), "log": line}
        self._write_with_snapshots(unstored, values, "cancelled")

    def succeed(self, model_path: str, manifest: Manifest, has_slider: bool) -> None:
        """Finish the run with a model.

        Args:
            model_path: The model's folder in the file store.
            manifest: Its manifest.
            has_slider: Whether that folder also holds its exported slider.
        """
        spec = manifest.spec.model_dump(mode="json")
        summary = manifest.summary
        line = (
            f"Finished {summary.steps:,} steps on {summary.hardware}, and kept the state of step {summary.best_step:,}."
        )
        values = make_result_values(summary) | {"spec": spec, "model_path": model_path, "checkpoint_path": None}
        self._write(**_make_ended_values("succeeded", line, has_slider=has_slider, **values))

    def fail(self, error: str) -> None:
        """End the run as failed, with the message `error`."""
        self._write(**_make_ended_values("failed", f"Failed: {error}", error=error.replace("\0", "")))

    def report_death(self, reason: str) -> None:
        """Report that a training process died for `reason`. The run is queued again unless too many attempts died."""
        with self._transact({}) as session:
            record_death(session, session.get_one(RunRow, self.run_id), reason)

    def retake(self) -> bool:
        """Take back a run that was requeued while this worker was silent, and return whether it was still unclaimed."""
        unclaimed = (RunRow.id == self.run_id, RunRow.attempt == self.attempt, RunRow.status == "queued")
        values = {
            "status": "running",
            "due_at": Now() + self.seconds,
            "log": append_to_log("The worker is back, and goes on."),
            "deaths": case((RunRow.deaths > 0, RunRow.deaths - 1), else_=0),
        }
        with self.database.write() as session:
            return bool(session.scalar(update(RunRow).where(*unclaimed).values(values).returning(RunRow.id)))

    def release(self) -> None:
        """Queue the run again because its worker shuts down cleanly, which does not count as a death."""
        self._write(**make_requeued_values("The worker shut down. It is queued again."))


def _needs_original_file(dataset: DatasetRow, spec: dict[str, Any]) -> bool:
    """Return whether a run needs images or exact cells, which the dataset's stored table lacks."""
    has_images = any(column["kind"] == "image" for column in dataset.profile["columns"])
    reads_verbatim = PROBLEMS.get(spec["problem"]["kind"], ProblemSpec).verbatim
    return has_images or reads_verbatim


def claim(database: Database, run_id: str, worker: str, seconds: float) -> Lease | None:
    """Take a queued run for a worker, and drop the snapshots that came after its checkpoint.

    Args:
        database: The database.
        run_id: The run's id.
        worker: The worker's name.
        seconds: How long the lease lasts after each write.

    Returns:
        The new attempt's lease, or None if the run is not queued, so that a duplicate message does no harm.
    """
    values: dict[str, Any] = {
        "status": "running",
        "attempt": RunRow.attempt + 1,
        "worker": worker,
        "activity": None,
        "started_at": Now(),
        "due_at": Now() + seconds,
        "log": append_to_log(f"Taken by worker {worker}."),
    }
    with database.write() as session:
        change = update(RunRow).where(RunRow.id == run_id, RunRow.status == "queued").values(values)
        row = session.scalar(change.returning(RunRow))
        if row is None:
            return None
        _drop_snapshots(session, run_id, row.checkpoint_snapshots)
        last = session.get(SnapshotRow, (run_id, row.checkpoint_snapshots - 1))
        row.progress = last.content["progress"] if last else 0
        row.resumed_from_step = parse_checkpoint_step(row.checkpoint_path)
        dataset = session.get(DatasetRow, row.dataset_id) if row.dataset_id else None
        test = session.get(DatasetRow, row.test_dataset_id) if row.test_dataset_id else None
        return Lease(
            database,
            seconds,
            run_id,
            attempt=row.attempt,
            spec=row.spec,
            table_path=dataset.table_path if dataset else None,
            checkpoint_path=row.checkpoint_path,
            test_path=get_original_path(test.id) if test else None,
            test_options=test.profile["options"] if test else None,
            upload_path=get_original_path(dataset.id) if dataset and _needs_original_file(dataset, row.spec) else None,
            dataset_ids=tuple(each.id for each in (dataset, test) if each),
        )
