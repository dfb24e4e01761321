"""Routes for submitting and following runs."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, Query, UploadFile
from fastapi.responses import PlainTextResponse
from pydantic import Field

from gmooar import limits
from gmooar.schema.base import Name
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar.schema.service import Checked, Order, Page, Run, SnapshotPage, Status
from gmooar.storage.manifest import UpgradedSpec
from gmooar_backend.concurrency import COMPUTE_LIMIT, UPLOAD_LIMIT
from gmooar_backend.routes.parameters import Backend, Body, IdempotencyKey, IdQuery, Limit, Offset
from gmooar_backend.store import live, publishing

router = APIRouter(prefix="/runs", tags=["runs"])


class LiveStart(Body):
    """The spec and recipe of a run that a script has begun to train."""

    spec: UpgradedSpec
    recipe: dict[str, Any]


class LiveReport(Body):
    """A script's progress since its last report."""

    snapshots: list[Snapshot] = Field([], max_length=limits.SNAPSHOTS)
    error: str | None = Field(None, max_length=limits.ERROR_LENGTH, description="What ended the script.")


@router.post("", status_code=202, dependencies=COMPUTE_LIMIT)
def submit(backend: Backend, spec: RunSpec, idempotency_key: IdempotencyKey = None) -> Run:
    """Validate a spec, and queue it as a run."""
    return backend.submit(spec, idempotency_key)


@router.post("/check", dependencies=COMPUTE_LIMIT)
def check(backend: Backend, spec: RunSpec) -> Checked:
    """Return a spec with its defaults filled in, and any warnings. Nothing is queued."""
    return backend.check(spec)


@router.post("/publish", status_code=201, dependencies=UPLOAD_LIMIT)
def publish(
    backend: Backend,
    files: list[UploadFile],
    name: Annotated[Name | None, Form()] = None,
    run: Annotated[str | None, Form(description="A live run, which this model ends.")] = None,
) -> Run:
    """Store a saved model's files as a finished run. They hold weights, JSON, and any exported slider."""
    parts = {file.filename or "": file.file.read() for file in files}
    lease = live.acquire_lease(backend.database, run, backend.settings.lease_seconds) if run else None
    offered, check_slider = backend.settings.offered_models, backend.networks.check_files
    run_id = publishing.publish(backend.database, backend.files, parts, name, offered, check_slider, lease)
    return backend.runs.get(run_id)


@router.post("/live", status_code=201)
def start_live(backend: Backend, body: LiveStart) -> Run:
    """Register a run that a script trains. The run fails if the script makes no report for the length of a lease."""
    run_id = live.start(backend.database, body.spec, body.recipe, backend.settings.lease_seconds)
    return backend.runs.get(run_id)


@router.post("/{run_id}/live")
def report_live(backend: Backend, run_id: str, body: LiveReport) -> Run:
    """Store a script's newest snapshots, if it has any. The returned run's status tells the script of a cancel."""
    live.report(backend.database, run_id, body.snapshots, body.error, backend.settings.lease_seconds)
    return backend.runs.get(run_id)


@router.get("")
def list_runs(
    backend: Backend,
    status: Status | None = None,
    search: Annotated[str | None, Query(max_length=limits.NAME_LENGTH, pattern=r"^[^\x00]*$")] = None,
    order: Order = "newest",
    limit: Limit = 50,
    offset: Offset = 0,
    sweep: IdQuery = None,
) -> Page[Run]:
    """List runs. A search of their names ignores case, accents and spare spaces."""
    return backend.runs.list_page(status, search, order, limit, offset, sweep)


@router.get("/{run_id}")
def get_run(backend: Backend, run_id: str) -> Run:
    """Return a run's status, progress and spec."""
    return backend.runs.get(run_id)


@router.delete("/{run_id}")
def delete_run(backend: Backend, run_id: str) -> Run:
    """Stop a run if it is running, and delete it with its snapshots, pins and model."""
    return backend.runs.delete(run_id)


@router.post("/{run_id}/cancel")
def cancel(backend: Backend, run_id: str) -> Run:
    """Stop a queued or running run."""
    return backend.runs.cancel(run_id)


@router.post("/{run_id}/resume")
def resume(backend: Backend, run_id: str) -> Run:
    """Queue a cancelled or failed run, to go on from its last checkpoint."""
    return backend.runs.resume(run_id)


@router.get("/{run_id}/snapshots")
def snapshots(
    backend: Backend,
    run_id: str,
    after: Annotated[int, Query(ge=-1, le=2**31 - 1)] = -1,
    limit: Limit = limits.SNAPSHOTS,
    offset: Offset = 0,
) -> SnapshotPage:
    """List a run's snapshots in order, from the first whose `seq` is greater than `after`."""
    return backend.runs.snapshots(run_id, after, limit, offset)


@router.get("/{run_id}/recipe")
def recipe(backend: Backend, run_id: str) -> dict[str, Any] | None:
    """Return every setting that the spec does not hold. It is null until training starts, and for a run of format 1."""
    return backend.runs.get_recipe(run_id)


@router.get("/{run_id}/log", response_class=PlainTextResponse)
def log(backend: Backend, run_id: str) -> str:
    """Return a run's log as text."""
    return backend.runs.get_log(run_id)
