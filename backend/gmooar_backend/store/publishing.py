"""Takes in a model that was fitted elsewhere, as a finished run."""

from collections.abc import Mapping, Sequence

from gmooar.errors import InputError
from gmooar.runtime.hub import model_files
from gmooar.schema.pretrained import require_offered
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec, with_absent_parts
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.pretrained import match_files
from gmooar_backend.store.database import ConflictError, Database, Now
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import Lease, LeaseLostError, results
from gmooar_backend.store.live import are_whole, is_storable
from gmooar_backend.store.models import open_model
from gmooar_backend.store.removals import removed_unless_kept
from gmooar_backend.store.runs import next_ids
from gmooar_backend.store.tables import RunRow, SnapshotRow, new_id


def publish(
    database: Database,
    files: Files,
    parts: Mapping[str, bytes],
    name: str | None,
    offered: Sequence[str],
    live: Lease | None = None,
) -> str:
    """With `live`, it ends the run that has shown its training. `offered` are the models that this server will load."""
    model = open_model(parts.__getitem__)
    if model.can_run and not model.has_data:
        raise InputError("files", "the server's pages need the model's rows: save it with `include_data=True`")
    for used in model.summary.pretrained_models:
        require_offered(used.model, offered, "files")
        if not match_files(model_files(used.model), used.checksum, used.revision):
            raise InputError("files", f"it learned from another revision of {used.model} than this server has")
    manifest = Manifest.read(parts[MANIFEST_FILE])
    spec, summary, snapshots = (
        model.spec.model_copy(update={"name": name or model.spec.name}),
        model.summary,
        model.snapshots,
    )
    try:
        values, names = results(summary), spec.problem.describe().objective_names
        points = [*summary.curve, *(point for front in summary.fronts for point in front.points)]
        whole = names == summary.description.objective_names and {len(p.preference) for p in points} == {len(names)}
        whole &= are_whole(snapshots, len(names)) and is_storable(
            [spec.model_dump(), summary.model_dump(), manifest.recipe]
        )
        whole &= bool(spec.name and spec.reference_point and summary.curve and all(f.points for f in summary.fronts))
    except (LookupError, ValueError, AssertionError):
        whole = False
    if not whole:
        raise InputError("files", "its spec, fronts and snapshots do not fit together: send what `Model.save` wrote")
    if live is not None:
        return _finish(live, files, parts, manifest, snapshots)
    with database.read() as session:
        (run_id,) = next_ids(session, 1, 1)
    path = f"runs/{run_id}/published/model"
    with removed_unless_kept(database, files, f"runs/{run_id}") as keep:
        _write(files, path, parts, manifest)
        with database.write() as session:
            row = RunRow(id=run_id, name=spec.name, spec=spec.model_dump(mode="json"), objective_names=names, **values)
            row.status, row.device, row.model_path = "succeeded", spec.device, path
            row.recipe = manifest.recipe
            row.log = "Published from elsewhere.\n"
            row.due_at = row.started_at = row.finished_at = Now()
            keep(session)
            session.add(row)
            session.flush()
            session.add_all(SnapshotRow(run_id=run_id, seq=s.seq, content=s.model_dump()) for s in snapshots)
    return run_id


def _write(files: Files, path: str, parts: Mapping[str, bytes], manifest: Manifest) -> None:
    for file in (MANIFEST_FILE, *manifest.files):
        files.write(f"{path}/{file}", parts[file])


def _finish(
    live: Lease, files: Files, parts: Mapping[str, bytes], manifest: Manifest, snapshots: list[Snapshot]
) -> str:
    started = RunSpec.model_validate(with_absent_parts(live.spec))
    if started.problem.describe().objective_names != manifest.summary.description.objective_names:
        raise InputError("run", "its objectives are not this model's")
    folder = f"runs/{live.run_id}/published-{new_id()}"  # its own, so that a repeat cannot touch the first one's files
    try:
        with files.removed_on_failure(folder):
            _write(files, f"{folder}/model", parts, manifest)
            live.add(snapshots)
            live.succeed(f"{folder}/model", manifest)
    except LeaseLostError:
        raise ConflictError("the run has ended: publish the model as a new one") from None
    return live.run_id
