"""The dashboard's way to the server."""

import base64
import hashlib
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode

import flask
import httpx
from dash import set_props

from gmooar.client import ApiError, Client
from gmooar.schema.service import Page

CLIENT = "GMOOAR_CLIENT"
_PAGE_SIZE = 20

T = TypeVar("T")


class OutageError(Exception):
    """The server failed. This is no ApiError, so that no page takes it for an answer."""


class PagesClient(Client):
    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            return super()._send(method, path, **request)
        except ApiError as error:
            if error.status < 500:
                raise
            unreachable = isinstance(error.__cause__, httpx.TransportError)
            raise OutageError("The server does not answer." if unreachable else str(error)) from error


def report_failures(server: flask.Flask) -> None:
    """As assets/1-requests.js takes them: it asks again after an outage, and shows a refusal as a notice."""
    server.register_error_handler(OutageError, lambda error: ({"detail": str(error)}, 503))
    server.register_error_handler(ApiError, lambda error: ("", 204, {"Gmooar-Refusal": json.dumps(str(error)[:500])}))


def client(cut_offs: Mapping[str, float] | None = None) -> Client:
    """`cut_offs` are those that a person has moved."""
    usual = flask.current_app.config[CLIENT]
    return usual.with_threshold(cut_offs) if cut_offs else usual


def once(visit: str, request: Any) -> str:
    """An idempotency key, by which a double click or a repeated request queues nothing more."""
    return f"{visit}-{hashlib.sha256(json.dumps(request).encode()).hexdigest()}"


def paged(pagination_id: str, number: int, fetch: Callable[[int, int], Page[T]]) -> tuple[list[T], int]:
    """A page's items, and the number of pages. If the list has shrunk, the pagination moves to its last page."""
    page = fetch(_PAGE_SIZE, (number - 1) * _PAGE_SIZE)
    pages = max(math.ceil(page.total / _PAGE_SIZE), 1)
    if number > pages:
        set_props(pagination_id, {"value": pages})
        return paged(pagination_id, pages, fetch)
    return page.items, pages


def run_url(run_id: str, route: str, **query: Any) -> str:
    """A download's address, which the browser fetches itself."""
    return f"/api/v1/runs/{run_id}/{route}" + (f"?{urlencode(query, doseq=True)}" if query else "")


def uploaded_bytes(contents: str) -> bytes:
    """A `dcc.Upload`'s file, which comes as a data URL."""
    return base64.b64decode(contents.partition(",")[2])
