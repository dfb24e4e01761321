"""Routes for sweeps, and for comparing runs."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from gmooar import limits
from gmooar.errors import InputError
from gmooar.schema.comparison import Comparison
from gmooar.schema.results import Split
from gmooar.schema.service import Checked, Page, SubmittedSweep
from gmooar.schema.sweep import Sweep
from gmooar_backend.concurrency import COMPUTE_LIMIT
from gmooar_backend.routes.parameters import Backend, IdempotencyKey, IdQuery
from gmooar_backend.routes.shipping import make_download
from gmooar_backend.store.models import torch_import_lock

router = APIRouter(tags=["comparing"])


@router.post("/sweeps", status_code=202, dependencies=COMPUTE_LIMIT)
def submit_sweep(backend: Backend, sweep: Sweep, idempotency_key: IdempotencyKey = None) -> SubmittedSweep:
    """Queue all of the grid's runs, or none."""
    return backend.submit_sweep(sweep, idempotency_key)


@router.post("/sweeps/check", dependencies=COMPUTE_LIMIT)
def check_sweep(backend: Backend, sweep: Sweep) -> Page[Checked]:
    """Return the spec and the warnings of each of the grid's runs. Nothing is queued."""
    runs = backend.check_sweep(sweep)
    return Page[Checked](items=runs, total=len(runs))


@router.post("/sweeps/{sweep_id}/cancel")
def cancel_sweep(backend: Backend, sweep_id: str) -> SubmittedSweep:
    """Cancel those of a sweep's runs that are queued or running."""
    return SubmittedSweep(id=sweep_id, runs=backend.runs.cancel_sweep(sweep_id))


@router.delete("/sweeps/{sweep_id}")
def delete_sweep(backend: Backend, sweep_id: str) -> SubmittedSweep:
    """Delete all of a sweep's runs."""
    return SubmittedSweep(id=sweep_id, runs=backend.runs.delete_sweep(sweep_id))


@router.get("/compare", response_model=Comparison, dependencies=COMPUTE_LIMIT)
def compare(
    backend: Backend,
    runs: Annotated[str, Query(max_length=13 * limits.SWEEP_RUNS, description="Ids, with commas between them.")] = "",
    sweep: IdQuery = None,
    split: Split = "test",
    format: Literal["json", "csv"] = "json",
) -> Comparison | Response:
    """Compare the named runs, a sweep's runs, or both, under one reference point."""
    ids = [run_id.strip() for run_id in runs.split(",") if run_id.strip()]
    if not ids and sweep is None:
        raise InputError("runs", "name some runs, or a sweep")
    with torch_import_lock:
        from gmooar import comparison

    result = comparison.compare(backend.runs.get_entrants(ids, sweep), split)
    if format == "csv":
        return make_download(comparison.format_csv(result), "gmooar-comparison.csv", "text/csv")
    return result
