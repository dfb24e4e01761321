"""Stores a model that was trained elsewhere as a finished run."""

from collections.abc import Callable, Mapping, Sequence

from gmooar.errors import InputError
from gmooar.runtime.hub import fetch_model_files
from gmooar.schema.pretrained import require_offered
from gmooar.schema.results import Snapshot, Summary
from gmooar.schema.run import RunSpec, replace_missing_plugins
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.pretrained import match_files
from gmooar.storage.slider_files import SLIDER_FILE
from gmooar_backend.store.database import ConflictError, Database, Now
from gmooar_backend.store.files import Files
from gmooar_backend.store.leases import Lease, LeaseLostError, make_result_values
from gmooar_backend.store.live import are_valid_snapshots, is_storable
from gmooar_backend.store.models import open_model
from gmooar_backend.store.removals import remove_unless_kept
from gmooar_backend.store.runs import make_run_ids
from gmooar_backend.store.tables import RunRow, SnapshotRow, new_id


def publish(
    database: Database,
    files: Files,
    parts: Mapping[str, bytes],
    name: str | None,
    offered: Sequence[str],
    check_slider: Callable[[Mapping[str, bytes], Summary], Mapping[str, bytes]],
    live: Lease | None = None,
) -> str:
    """Validate a saved model, and store it as a finished run.

    Args:
        database: The database.
        files: The file store.
        parts: The contents of the model's files, by name.
        name: A name for a new run, in place of the spec's.
        offered: The pretrained models that this server will load.
        check_slider: Tries any exported slider among the parts, and returns its files to store.
        live: The lease of the live run that showed the model's training. If given, the model finishes that run.

    Returns:
        The run's id.

    Raises:
        InputError: If the files are incomplete or inconsistent, lack the model's rows, need a pretrained model that
            this server does not offer, have a slider that is refused, or have other objectives than the live run.
        ConflictError: If the live run has already ended.
    """
    model = open_model(parts.__getitem__)
    if model.can_run and not model.has_data:
        raise InputError("files", "the server's pages need the model's rows: save it with `include_data=True`")
    for used in model.summary.pretrained_models:
        require_offered(used.model, offered, "files")
        if not match_files(fetch_model_files(used.model), used.checksum, used.revision):
            raise InputError("files", f"it learned from another revision of {used.model} than this server has")
    manifest = Manifest.read(parts[MANIFEST_FILE])
    spec = model.spec.model_copy(update={"name": name or model.spec.name})
    summary = model.summary
    snapshots = model.snapshots
    try:
        values = make_result_values(summary)
        names = spec.problem.describe().objective_names
        is_valid = (
            _is_complete(spec, summary)
            and _has_objectives(summary, names)
            and are_valid_snapshots(snapshots, len(names))
            and is_storable([spec.model_dump(), summary.model_dump(), manifest.recipe])
        )
    except (LookupError, ValueError, AssertionError):
        is_valid = False
    if not is_valid:
        raise InputError("files", "its spec, fronts and snapshots do not fit together: send what `Model.save` wrote")
    slider_files = check_slider(parts, summary)
    stored = {file: parts[file] for file in (MANIFEST_FILE, *manifest.files)} | dict(slider_files)
    if live is not None:
        return _finish_live_run(live, files, stored, manifest, snapshots)
    with database.read() as session:
        (run_id,) = make_run_ids(session, 1, 1)
    path = f"runs/{run_id}/published/model"
    with remove_unless_kept(database, files, f"runs/{run_id}") as keep:
        _write_model(files, path, stored)
        with database.write() as session:
            row = RunRow(
                id=run_id,
                name=spec.name,
                spec=spec.model_dump(mode="json"),
                objective_names=names,
                status="succeeded",
                device=spec.device,
                model_path=path,
                has_slider=SLIDER_FILE in stored,
                recipe=manifest.recipe,
                log="Published from elsewhere.\n",
                due_at=Now(),
                started_at=Now(),
                finished_at=Now(),
                **values,
            )
            keep(session)
            session.add(row)
            session.flush()
            for snapshot in snapshots:
                session.add(SnapshotRow(run_id=run_id, seq=snapshot.seq, content=snapshot.model_dump()))
    return run_id


def _is_complete(spec: RunSpec, summary: Summary) -> bool:
    """Return whether a model has the name, the reference point, the curve and the fronts that training gives it."""
    return bool(spec.name and spec.reference_point and summary.curve and all(front.points for front in summary.fronts))


def _has_objectives(summary: Summary, names: list[str]) -> bool:
    """Return whether a summary has the objectives `names`, and each of its preferences has one weight for each."""
    points = list(summary.curve)
    for front in summary.fronts:
        points.extend(front.points)
    widths = {len(point.preference) for point in points}
    return names == summary.description.objective_names and widths == {len(names)}


def _write_model(files: Files, path: str, parts: Mapping[str, bytes]) -> None:
    for file, content in parts.items():
        files.write(f"{path}/{file}", content)


def _finish_live_run(
    live: Lease, files: Files, parts: Mapping[str, bytes], manifest: Manifest, snapshots: list[Snapshot]
) -> str:
    started = RunSpec.model_validate(replace_missing_plugins(live.spec))
    if started.problem.describe().objective_names != manifest.summary.description.objective_names:
        raise InputError("run", "its objectives are not this model's")
    # Each request gets a new folder, so that a repeated one cannot touch the first one's files.
    folder = f"runs/{live.run_id}/published-{new_id()}"
    try:
        with files.remove_on_failure(folder):
            _write_model(files, f"{folder}/model", parts)
            live.add(snapshots)
            live.succeed(f"{folder}/model", manifest, SLIDER_FILE in parts)
    except LeaseLostError:
        raise ConflictError("the run has ended: publish the model as a new one") from None
    return live.run_id
