"""A run that a script trains elsewhere. The script holds its lease, as attempt 0, and no worker ever takes it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import func, select, update

from gmooar import limits
from gmooar.errors import InputError
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar_backend.store.database import ConflictError, Database, Now
from gmooar_backend.store.leases import Lease, LeaseLostError, append_to_log
from gmooar_backend.store.runs import make_run_ids
from gmooar_backend.store.tables import RunRow, SnapshotRow, fetch


def is_storable(content: Any) -> bool:
    """Return whether every database can store `content` as JSON.

    PostgreSQL takes no NaN in JSON, and no database takes half of a surrogate pair.
    """
    try:
        json.dumps(content, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        return False
    return True


def are_valid_snapshots(snapshots: Sequence[Snapshot], objectives: int, first: int = 0) -> bool:
    """Return whether snapshots are numbered consecutively within the limit, have the right width, and can be stored.

    Args:
        snapshots: The snapshots, as a caller sent them.
        objectives: The number of values that each of their rows must have.
        first: The `seq` that the first snapshot must have.
    """
    for expected_seq, snapshot in enumerate(snapshots, first):
        if snapshot.seq != expected_seq or expected_seq >= limits.SNAPSHOTS:
            return False
        rows = (*snapshot.vectors, *snapshot.objectives, *snapshot.plotted, *(snapshot.weights or ()))
        if any(len(row) != objectives for row in rows):
            return False
    return is_storable([snapshot.model_dump() for snapshot in snapshots])


def start(database: Database, spec: RunSpec, recipe: dict[str, Any], lease_seconds: float) -> str:
    """Store a run that a script has begun to train, and return its id.

    Args:
        database: The database.
        spec: The spec, with everything that training fills in.
        recipe: The settings that the spec does not hold.
        lease_seconds: How long the script may stay silent before the run fails.

    Raises:
        InputError: If the spec is incomplete, or it or the recipe cannot be stored.
    """
    try:
        names = spec.problem.describe().objective_names
    except (LookupError, ValueError, AssertionError):
        names = []
    if not (names and spec.name and is_storable([spec.model_dump(), recipe])):
        raise InputError("spec", "it is not one that training has filled in: use `fit(live=...)`")
    with database.write() as session:
        (run_id,) = make_run_ids(session, 1, 1)
        row = RunRow(
            id=run_id,
            name=spec.name,
            spec=spec.model_dump(mode="json"),
            objective_names=names,
            warnings=[],
            status="running",
            device=spec.device,
            recipe=recipe,
            log="Started by a script.\n",
            started_at=Now(),
            due_at=Now() + lease_seconds,
        )
        session.add(row)
    return run_id


def acquire_lease(database: Database, run_id: str, seconds: float) -> Lease:
    """Return a script's lease on its run. A run that failed only because the script was silent is running again.

    Args:
        database: The database.
        run_id: The run's id.
        seconds: How long the lease lasts after each write.

    Raises:
        NotFoundError: If there is no such run.
        ConflictError: If the run is a worker's.
    """
    with database.write() as session:
        row = fetch(session, RunRow, run_id, lock=True)
        if not row.from_script:
            raise ConflictError("the run is a worker's, and no script trains it")
        if row.status == "failed" and row.deaths:
            values = {
                "status": "running",
                "error": None,
                "finished_at": None,
                "deaths": 0,
                "due_at": Now() + seconds,
                "log": append_to_log("The script is back."),
            }
            session.execute(update(RunRow).where(RunRow.id == run_id).values(values))
        return Lease(database, seconds, run_id, attempt=0, spec=row.spec, table_path=None, checkpoint_path=None)


def report(database: Database, run_id: str, snapshots: Sequence[Snapshot], error: str | None, seconds: float) -> None:
    """Store a script's progress, and renew its lease.

    Nothing is stored once the run has ended, which the script learns from the run's status.

    Args:
        database: The database.
        run_id: The run's id.
        snapshots: The new snapshots, which may repeat stored ones but must leave no gap.
        error: What ended the script, if it failed.
        seconds: How long the lease lasts from now.

    Raises:
        InputError: If the snapshots leave a gap, or do not fit the run.
        ConflictError: If the run is a worker's.
    """
    lease = acquire_lease(database, run_id, seconds)
    with database.read() as session:
        objectives = len(fetch(session, RunRow, run_id).objective_names)
        stored = session.execute(select(func.count()).where(SnapshotRow.run_id == run_id)).scalar_one()
    with suppress(LeaseLostError):
        lease.renew()
        first = min(max(snapshots[0].seq, 0), stored) if snapshots else stored
        if not are_valid_snapshots(snapshots, objectives, first):
            raise InputError("snapshots", f"they must go on from number {stored}, with {objectives} finite objectives")
        lease.add(snapshots)
        if error:
            lease.fail(error)
