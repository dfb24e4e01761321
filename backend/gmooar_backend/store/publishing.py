"""Takes in a model that was fitted elsewhere, as a finished run."""

import json
from collections.abc import Mapping

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.manifest import MANIFEST_FILE, Manifest
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import results
from gmooar_backend.store.models import importing_torch
from gmooar_backend.store.runs import next_ids
from gmooar_backend.store.tables import RunRow, SnapshotRow


def publish(database: Database, files: Files, parts: Mapping[str, bytes], name: str | None) -> str:
    with importing_torch:
        from gmooar.model import Model

        model = Model.from_files(parts.__getitem__)
    manifest = Manifest.read(parts[MANIFEST_FILE])
    spec, summary, snapshots = (
        model.spec.model_copy(update={"name": name or model.spec.name}),
        model.summary,
        model.snapshots,
    )
    try:
        values, names = results(summary), spec.problem.describe().objective_names
        rows = [row for snapshot in snapshots for row in (*snapshot.vectors, *snapshot.objectives, *snapshot.plotted)]
        rows += [p.preference for p in (*summary.curve, *summary.validation.points, *summary.test.points)]
        stored = [spec.model_dump(), summary.model_dump(), [snapshot.model_dump() for snapshot in snapshots]]
        json.dumps([*stored, manifest.recipe], allow_nan=False, ensure_ascii=False).encode()
        whole = names == summary.description.objective_names and {len(row) for row in rows} == {len(names)}
        whole &= bool(
            spec.name and spec.reference_point and summary.curve and summary.test.points and summary.validation.points
        )
    except (LookupError, ValueError, AssertionError):
        whole = False
    if not whole or [snapshot.seq for snapshot in snapshots] != list(range(min(len(snapshots), limits.SNAPSHOTS))):
        raise InputError("files", "its spec, fronts and snapshots do not fit together: send what `Model.save` wrote")
    with database.read() as session:
        (run_id,) = next_ids(session, 1, 1)
    path = f"runs/{run_id}/published/model"
    with files.removed_on_failure(f"runs/{run_id}"):
        for file in (MANIFEST_FILE, *manifest.files):
            files.write(f"{path}/{file}", parts[file])
        with database.write() as session:
            row = RunRow(id=run_id, name=spec.name, spec=spec.model_dump(mode="json"), objective_names=names, **values)
            row.status, row.device, row.model_path = "succeeded", spec.device, path
            row.recipe = manifest.recipe
            row.log = "Published from elsewhere.\n"
            row.due_at = row.started_at = row.finished_at = Now()
            session.add(row)
            session.flush()
            session.add_all(SnapshotRow(run_id=run_id, seq=s.seq, content=s.model_dump()) for s in snapshots)
    return run_id
