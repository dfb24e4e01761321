"""How each kind of failure is answered."""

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
from gmooar_backend.store.database import ConflictError, NotFoundError, QueueFullError, is_outage

logger = logging.getLogger(__name__)

_FAULTS_SHOWN = 20
_CONTEXT_KEYS = ("ge", "le", "gt", "lt", "min_length", "max_length", "expected", "error")


def refusal(status: int, detail: Any) -> Response:
    # ASCII, because a caller's field name may be text that UTF-8 cannot hold.
    return Response(json.dumps({"detail": detail}), status, media_type="application/json")


def _serialize_fault(fault: Mapping[str, Any]) -> dict[str, Any]:
    """Converts one of pydantic's errors to JSON, with the rule that was broken under `ctx`.

    The echoed input is left out, since it may be huge, or a NaN that JSON cannot hold.
    """
    entry = {key: fault[key] for key in ("loc", "msg", "type")}
    context = {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in fault.get("ctx", {}).items()
        if key in _CONTEXT_KEYS
    }
    return entry | {"ctx": context} if context else entry


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> Response:
        return refusal(422, [_serialize_fault(fault) for fault in error.errors()[:_FAULTS_SHOWN]])

    @app.exception_handler(InputError)
    def unfit(request: Request, error: InputError) -> Response:
        place = "query" if error.loc[0] in request.query_params else "body"
        entry: dict[str, Any] = {"loc": [place, *error.loc], "msg": error.cause, "type": "value_error"}
        if isinstance(error.__cause__, ValidationError):  # of a spec that was derived from the request
            entry["errors"] = [_serialize_fault(fault) for fault in error.__cause__.errors()[:_FAULTS_SHOWN]]
        return refusal(422, [entry])

    @app.exception_handler(NotFoundError)
    def absent(_: Request, error: NotFoundError) -> Response:
        return refusal(404, str(error))

    @app.exception_handler(ConflictError)
    def conflict(_: Request, error: ConflictError) -> Response:
        return refusal(409, str(error))

    @app.exception_handler(QueueFullError)
    def full(_: Request, error: QueueFullError) -> Response:
        return refusal(429, str(error))

    @app.exception_handler(DBAPIError)
    @app.exception_handler(PoolTimeoutError)
    @app.exception_handler(OSError)
    def outage(request: Request, error: Exception) -> Response:
        if isinstance(error, DBAPIError) and not is_outage(error):
            raise error
        logger.error("%s %s failed", request.method, request.url.path, exc_info=error)
        if request.app.state.services.disk_is_full or getattr(error, "errno", None) == errno.ENOSPC:
            return refusal(503, "The server's disk is full. Delete runs or datasets, or make room on it.")
        part = "file store" if isinstance(error, OSError) else "database"
        lost = ", or a file is lost from it" * isinstance(error, FileNotFoundError)
        return refusal(503, f"The {part} is not available{lost}. Try again, or see the server's log.")
