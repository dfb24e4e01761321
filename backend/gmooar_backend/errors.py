"""The HTTP response for each kind of failure."""

import errno
import json
import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from gmooar.errors import InputError
from gmooar_backend.networks.pool import BusyError
from gmooar_backend.store.database import ConflictError, NotFoundError, QueueFullError, is_outage

logger = logging.getLogger(__name__)

_FAULTS_SHOWN = 20
_CONTEXT_KEYS = ("ge", "le", "gt", "lt", "min_length", "max_length", "expected", "error")


def make_error_response(status: int, detail: Any) -> Response:
    """Build a response with the HTTP code `status`, and the JSON body `{"detail": detail}`."""
    # ASCII, because a caller's field name may be text that UTF-8 cannot hold.
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _serialize_fault(fault: Mapping[str, Any]) -> dict[str, Any]:
    """Convert one of pydantic's errors to JSON, with the broken rule under `ctx` and its parts under `fields`.

    The echoed input is left out, since it may be huge, or a NaN that JSON cannot hold.
    """
    entry = {key: fault[key] for key in ("loc", "msg", "type")}
    if fault.get("ctx", {}).get("fields"):
        entry["fields"] = fault["ctx"]["fields"]
    context = {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in fault.get("ctx", {}).items()
        if key in _CONTEXT_KEYS
    }
    return entry | {"ctx": context} if context else entry


def add_error_handlers(app: FastAPI) -> None:
    """Register on `app` the handlers that turn exceptions into 404, 409, 422, 429 and 503 responses."""

    @app.exception_handler(RequestValidationError)
    def handle_invalid_request(_: Request, error: RequestValidationError) -> Response:
        return make_error_response(422, [_serialize_fault(fault) for fault in error.errors()[:_FAULTS_SHOWN]])

    @app.exception_handler(InputError)
    def handle_input_error(request: Request, error: InputError) -> Response:
        place = "query" if error.loc[0] in request.query_params else "body"
        entry: dict[str, Any] = {"loc": [place, *error.loc], "msg": error.cause, "type": error.code}
        if error.fields:
            entry["fields"] = error.fields
        if error.choices:
            entry["choices"] = error.choices
        if isinstance(error.__cause__, ValidationError):  # of a spec that was derived from the request
            entry["errors"] = [_serialize_fault(fault) for fault in error.__cause__.errors()[:_FAULTS_SHOWN]]
        return make_error_response(422, [entry])

    @app.exception_handler(NotFoundError)
    def handle_not_found(_: Request, error: NotFoundError) -> Response:
        return make_error_response(404, str(error))

    @app.exception_handler(ConflictError)
    def handle_conflict(_: Request, error: ConflictError) -> Response:
        return make_error_response(409, str(error))

    @app.exception_handler(QueueFullError)
    def handle_full_queue(_: Request, error: QueueFullError) -> Response:
        return make_error_response(429, str(error))

    @app.exception_handler(BusyError)
    def handle_busy_network(_: Request, error: BusyError) -> Response:
        response = make_error_response(429, str(error))
        response.headers["Retry-After"] = "1"
        return response

    @app.exception_handler(DBAPIError)
    @app.exception_handler(PoolTimeoutError)
    @app.exception_handler(OSError)
    def handle_outage(request: Request, error: Exception) -> Response:
        if isinstance(error, DBAPIError) and not is_outage(error):
            raise error
        logger.error("%s %s failed", request.method, request.url.path, exc_info=error)
        if request.app.state.services.disk_is_full or getattr(error, "errno", None) == errno.ENOSPC:
            return make_error_response(503, "The server's disk is full. Delete runs or datasets, or make room on it.")
        part = "file store" if isinstance(error, OSError) else "database"
        lost = ", or a file is lost from it" if isinstance(error, FileNotFoundError) else ""
        return make_error_response(503, f"The {part} is not available{lost}. Try again, or see the server's log.")
