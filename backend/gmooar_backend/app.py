"""The FastAPI application."""

import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.types import ASGIApp

from gmooar.runtime.version import find_version
from gmooar_backend import concurrency, metrics
from gmooar_backend.body_limit import BodyLimit
from gmooar_backend.errors import add_error_handlers
from gmooar_backend.gate import Gate
from gmooar_backend.routes import comparing, datasets, generation, pins, preview, queries, runs, shipping, system
from gmooar_backend.services import Services


def create_app(services: Services, pages: ASGIApp | None = None, own_hosts: Sequence[str] = ()) -> FastAPI:
    """Build the application, with the API under /api/v1.

    Args:
        services: The stores and the queue that the routes use.
        pages: The dashboard, which is served at every path outside /api.
        own_hosts: Names and addresses that the server answers to, beside loopback and `GMOOAR_ALLOWED_HOSTS`.
    """

    @asynccontextmanager
    async def run_background_threads(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=services.reap_until, args=[stop], daemon=True).start()
        threading.Thread(target=services.tidy_until, args=[stop], daemon=True).start()
        # Not a daemon, since an interpreter that exits in the middle of importing torch can crash.
        threading.Thread(target=services.models.preload_torch, args=[stop]).start()
        try:
            yield
        finally:
            stop.set()
            services.networks.close()

    # No /docs page: it would load its scripts from another host.
    api = FastAPI(title="gmooar", version=find_version(), openapi_url="/v1/openapi.json", docs_url=None, redoc_url=None)
    api.state.services = services
    api.state.limiters = concurrency.create_limiters(services.settings.max_waiting)
    api.state.metrics = metrics.create_registry(services.database)
    api.add_middleware(metrics.RequestTimer, metrics=api.state.metrics)
    add_error_handlers(api)
    for router in (
        system.router,
        datasets.router,
        runs.router,
        queries.router,
        preview.router,
        generation.router,
        pins.router,
        shipping.router,
        comparing.router,
    ):
        api.include_router(router, prefix="/v1")

    app = FastAPI(lifespan=run_background_threads, openapi_url=None)
    app.add_middleware(BodyLimit)
    settings = services.settings
    hosts = [*own_hosts, *settings.allowed_hosts.split(",")]
    app.add_middleware(Gate, settings.token, hosts, services.sessions, own_user_only=settings.is_personal)
    app.mount("/api", api)
    if pages is not None:
        app.mount("/", pages)
    return app
