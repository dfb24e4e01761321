"""The server's health, and what it can train."""

from fastapi import APIRouter, Response
from sqlalchemy.exc import SQLAlchemyError

from gmooar.spec.catalog import Catalog, catalog
from gmooar.spec.service import Health
from gmooar_backend.routes.parameters import Backend
from gmooar_backend.store import workers

router = APIRouter(tags=["system"])


@router.get("/health")
def health(backend: Backend, response: Response) -> Health:
    """503 without the database. Without the broker, runs are still accepted and start when it is back."""
    report = Health(database="ok", broker="ok" if backend.queue.declare() else "down", workers=[])
    try:
        with backend.database.read() as session:
            report.workers = workers.connected(session)
    except SQLAlchemyError:
        report.database, response.status_code = "down", 503
    return report


@router.get("/catalog")
def get_catalog() -> Catalog:
    return catalog()
