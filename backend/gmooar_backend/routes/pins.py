"""Named points of a front."""

from fastapi import APIRouter
from pydantic import Field

from gmooar import limits
from gmooar.schema.base import Name
from gmooar.schema.goal import Goal
from gmooar.schema.service import Page, Pin
from gmooar_backend.routes.parameters import Backend, Body, Limit, Moved, Offset, Preference
from gmooar_backend.turns import COMPUTING

router = APIRouter(prefix="/runs/{run_id}/pins", tags=["pins"])


class PinBody(Body):
    name: Name
    preference: Preference
    goal: Goal | None = Field(None, description="What `select` was asked, if it chose this preference.")


@router.post("", status_code=201, dependencies=COMPUTING)
def pin(backend: Backend, run_id: str, moved: Moved, body: PinBody) -> Pin:
    model = backend.models.get(run_id, moved)
    selection = model.selection_at(body.preference, body.goal)
    return backend.pins.create(run_id, body.name, body.goal, selection, model.summary.thresholds)


@router.get("")
def list_pins(backend: Backend, run_id: str, limit: Limit = limits.PINS, offset: Offset = 0) -> Page[Pin]:
    pins = backend.pins.of(run_id)
    return Page[Pin](items=pins[offset : offset + limit], total=len(pins))


@router.delete("/{pin_id}", status_code=204)
def unpin(backend: Backend, run_id: str, pin_id: str) -> None:
    backend.pins.delete(run_id, pin_id)
