"""Routes for pins, which are named points of a front."""

from fastapi import APIRouter
from pydantic import Field

from gmooar import limits
from gmooar.schema.base import Name
from gmooar.schema.goal import Goal
from gmooar.schema.service import Page, Pin
from gmooar_backend.concurrency import COMPUTE_LIMIT
from gmooar_backend.routes.parameters import Backend, Body, Limit, Offset, Preference, QueryThresholds

router = APIRouter(prefix="/runs/{run_id}/pins", tags=["pins"])


class PinBody(Body):
    """A name for the model at one preference."""

    name: Name
    preference: Preference
    goal: Goal | None = Field(None, description="What `select` was asked, if it chose this preference.")


@router.post("", status_code=201, dependencies=COMPUTE_LIMIT)
def pin(backend: Backend, run_id: str, thresholds: QueryThresholds, body: PinBody) -> Pin:
    """Save a preference under a name, with the model's metrics there."""
    model = backend.models.get(run_id, thresholds)
    selection = model.selection_at(body.preference, body.goal)
    return backend.pins.create(run_id, body.name, body.goal, selection, model.summary.thresholds)


@router.get("")
def list_pins(backend: Backend, run_id: str, limit: Limit = limits.PINS, offset: Offset = 0) -> Page[Pin]:
    """List a run's pins, oldest first."""
    pins = backend.pins.list_for_run(run_id)
    return Page[Pin](items=pins[offset : offset + limit], total=len(pins))


@router.delete("/{pin_id}", status_code=204)
def unpin(backend: Backend, run_id: str, pin_id: str) -> None:
    """Delete a pin."""
    backend.pins.delete(run_id, pin_id)
