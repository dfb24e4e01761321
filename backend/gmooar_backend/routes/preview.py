"""Routes that draw a network's outputs on its sample inputs."""

from fastapi import APIRouter, Response
from pydantic import Field

from gmooar import limits
from gmooar.schema.preview import Preview, PreviewLayout, View
from gmooar_backend.concurrency import EXPLORE_LIMIT
from gmooar_backend.routes.parameters import Backend, Body, Preference

router = APIRouter(prefix="/runs/{run_id}", tags=["models"])


class PreviewBody(Body):
    """A preference, and which samples to draw how."""

    preference: Preference
    first: int = Field(0, ge=0, le=limits.SAMPLE_ROWS, description="The number of the page's first sample.")
    views: dict[str, View] = Field({}, max_length=limits.NETWORK_TENSORS, description="By name, in place of defaults.")
    with_inputs: bool = False


@router.get("/preview", dependencies=EXPLORE_LIMIT)
def preview_layout(backend: Backend, run_id: str) -> PreviewLayout:
    """Describe your own network's samples, inputs and outputs, or say why this server cannot run it."""
    return backend.networks.describe(run_id)


@router.post("/preview", dependencies=EXPLORE_LIMIT, response_model=Preview)
def preview(backend: Backend, run_id: str, body: PreviewBody) -> Response:
    """Draw your own network's outputs on one page of its samples: as images, classes, curves or numbers."""
    drawn = backend.networks.preview(run_id, body.preference, body.first, body.views, body.with_inputs)
    # As a record, it would be validated again in another thread, on every slide.
    return Response(drawn.model_dump_json(exclude_none=True), media_type="application/json")
