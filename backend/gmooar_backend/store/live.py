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
from gmooar_backend.store.leases import Lease, LeaseLostError, logged
from gmooar_backend.store.runs import next_ids
from gmooar_backend.store.tables import RunRow, SnapshotRow, fetch


def is_storable(content: Any) -> bool:
    """PostgreSQL takes no NaN in JSON, and no database takes half of a surrogate pair."""
    try:
        json.dumps(content, allow_nan=False, ensure_ascii=False).encode()
    except ValueError:
        return False
    return True


def are_whole(snapshots: Sequence[Snapshot], objectives: int, first: int = 0) -> bool:
    rows = (row for snapshot in snapshots for row in (*snapshot.vectors, *snapshot.objectives, *snapshot.plotted))
    in_order = [snapshot.seq for snapshot in snapshots] == list(range(first, limits.SNAPSHOTS))[: len(snapshots)]
    return in_order and all(len(row) == objectives for row in rows) and is_storable([s.model_dump() for s in snapshots])


def start(database: Database, spec: RunSpec, recipe: dict[str, Any], lease_seconds: float) -> str:
    try:
        names = spec.problem.describe().objective_names
    except (LookupError, ValueError, AssertionError):
        names = []
    if not (names and spec.name and is_storable([spec.model_dump(), recipe])):
        raise InputError("spec", "it is not one that training has filled in: use `fit(live=...)`")
    with database.write() as session:
        (run_id,) = next_ids(session, 1, 1)
        row = RunRow(id=run_id, name=spec.name, spec=spec.model_dump(mode="json"), objective_names=names, warnings=[])
        row.status, row.device, row.recipe, row.log = "running", spec.device, recipe, "Started by a script.\n"
        row.started_at, row.due_at = Now(), Now() + lease_seconds
        session.add(row)
    return run_id


def lease_of(database: Database, run_id: str, seconds: float) -> Lease:
    """A script that was given up for its silence has its run back."""
    with database.write() as session:
        row = fetch(session, RunRow, run_id, lock=True)
        if not row.from_script:
            raise ConflictError("the run is a worker's, and no script trains it")
        if row.status == "failed" and row.deaths:
            back = {"status": "running", "error": None, "finished_at": None, "deaths": 0, "due_at": Now() + seconds}
            session.execute(update(RunRow).where(RunRow.id == run_id).values(**back, log=logged("The script is back.")))
        return Lease(database, seconds, run_id, 0, row.spec, None, None)


def report(database: Database, run_id: str, snapshots: Sequence[Snapshot], error: str | None, seconds: float) -> None:
    """Nothing is taken in once the run has ended, which the script learns from its status."""
    lease = lease_of(database, run_id, seconds)
    with database.read() as session:
        objectives = len(fetch(session, RunRow, run_id).objective_names)
        stored = session.execute(select(func.count()).where(SnapshotRow.run_id == run_id)).scalar_one()
    with suppress(LeaseLostError):
        lease.renew()
        if snapshots and not are_whole(snapshots, objectives, min(max(snapshots[0].seq, 0), stored)):
            raise InputError("snapshots", f"they must go on from number {stored}, with {objectives} finite objectives")
        lease.add(snapshots)
        if error:
            lease.fail(error)
