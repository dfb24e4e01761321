"""The FastAPI application."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from starlette.types import ASGIApp

from gmooar_backend.body_limit import BodyLimit
from gmooar_backend.errors import add_error_handlers
from gmooar_backend.routes import comparing, datasets, pins, queries, runs, shipping, system
from gmooar_backend.services import Services


def create_app(services: Services, pages: ASGIApp | None = None) -> FastAPI:
    """The API under /api/v1, and `pages` at every path outside /api."""

    @asynccontextmanager
    async def reaping(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=services.reap_until, args=[stop], daemon=True).start()
        yield
        stop.set()

    # No /docs page: it would load its scripts from another host.
    api = FastAPI(
        title="gmooar", version=version("gmooar"), openapi_url="/v1/openapi.json", docs_url=None, redoc_url=None
    )
    api.state.services = services
    api.add_middleware(BodyLimit)
    add_error_handlers(api)
    for module in (system, datasets, runs, queries, pins, shipping, comparing):
        api.include_router(module.router, prefix="/v1")

    app = FastAPI(lifespan=reaping, openapi_url=None)
    app.mount("/api", api)
    if pages is not None:
        app.mount("/", pages)
    return app
