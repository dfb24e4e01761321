"""The server's health, and what it can train."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy.exc import SQLAlchemyError

from gmooar.schema.catalog import Catalog, catalog
from gmooar.schema.service import Health
from gmooar_backend.routes.parameters import Backend
from gmooar_backend.store import workers

router = APIRouter(tags=["system"])


@router.get("/health", response_model_exclude_unset=True)
def health(backend: Backend, request: Request, response: Response) -> Health:
    """503 without the database. Without the broker, runs are still accepted and start when it is back.

    With a full disk it is `degraded`, and no 503: the server must stay in reach, to have something deleted.
    """
    try:
        with backend.database.read() as session:
            report = Health(status="ok", database="ok", workers=workers.connected(session))
    except SQLAlchemyError:
        report, response.status_code = Health(status="down", database="down", workers=[]), 503
    if full := backend.disk_is_full:
        report.status = "degraded" if report.status == "ok" else report.status
    if not request.state.signed_in:
        return Health(status=report.status)
    report.broker = "ok" if backend.queue.declare() else "down"
    report.disk = "full" if full else "ok"
    return report


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)


@router.get("/catalog")
def get_catalog(backend: Backend) -> Catalog:
    return catalog().model_copy(update={"models": backend.settings.offered_models})
