"""Routes for the server's health, its metrics, and what it can train."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy.exc import SQLAlchemyError

from gmooar.schema.catalog import Catalog, build_catalog
from gmooar.schema.service import Health
from gmooar_backend.routes.parameters import Backend
from gmooar_backend.store import workers

router = APIRouter(tags=["system"])


@router.get("/health", response_model_exclude_unset=True)
def health(backend: Backend, request: Request, response: Response) -> Health:
    """Report the state of the database, the broker, the disk and the workers.

    The response is a 503 only if the database is down. Without the broker, runs are still accepted and start when it is
    back. With a full disk the status is `degraded`, since the server must stay reachable for something to be deleted.
    """
    try:
        with backend.database.read() as session:
            report = Health(status="ok", database="ok", workers=workers.list_connected(session))
    except SQLAlchemyError:
        report = Health(status="down", database="down", workers=[])
        response.status_code = 503
    disk_is_full = backend.disk_is_full
    if disk_is_full and report.status == "ok":
        report.status = "degraded"
    if not request.state.signed_in:
        return Health(status=report.status)
    report.broker = "ok" if backend.queue.declare() else "down"
    report.disk = "full" if disk_is_full else "ok"
    return report


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    """Return the server's metrics in Prometheus's text format."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


@router.get("/catalog")
def get_catalog(backend: Backend) -> Catalog:
    """List the problems and methods with their JSON Schemas, and the pretrained models on offer."""
    return build_catalog().model_copy(update={"models": backend.settings.offered_models})
