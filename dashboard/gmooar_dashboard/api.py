"""The dashboard's access to the REST API."""

import base64
import hashlib
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode

import flask
import httpx
from dash import set_props

from gmooar.client import ApiError, Client
from gmooar.schema.service import Page, Run

CLIENT_KEY = "GMOOAR_CLIENT"
"""The key of the client in Flask's config."""
_PAGE_SIZE = 20

T = TypeVar("T")


class OutageError(Exception):
    """The server failed or cannot be reached. This is no ApiError, so that no page shows it as a refusal."""


class DashboardClient(Client):
    """A client that raises OutageError in place of an ApiError with a 5xx status."""

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            return super()._send(method, path, **request)
        except ApiError as error:
            if error.status < 500:
                raise
            unreachable = isinstance(error.__cause__, httpx.TransportError)
            raise OutageError("The server does not answer." if unreachable else str(error)) from error


def add_error_handlers(server: flask.Flask) -> None:
    """Turn errors that escape a callback into the responses that assets/1-requests.js expects.

    The browser retries after an outage, and shows a refusal as a notice.
    """
    server.register_error_handler(OutageError, lambda error: ({"detail": str(error)}, 503))
    server.register_error_handler(ApiError, lambda error: ("", 204, {"Gmooar-Refusal": json.dumps(str(error)[:500])}))


def get_client(thresholds: Mapping[str, float] | None = None) -> Client:
    """Return the application's client.

    Args:
        thresholds: By objective, the decision thresholds that the user has moved. Queries then apply them.
    """
    client = flask.current_app.config[CLIENT_KEY]
    return client.with_threshold(thresholds) if thresholds else client


def make_idempotency_key(visit: str, request: Any) -> str:
    """Make a key by which a double click or a retried request queues nothing more.

    Args:
        visit: The token in the store `visit`, which is new on each visit to a page.
        request: The request's JSON body.
    """
    return f"{visit}-{hashlib.sha256(json.dumps(request).encode()).hexdigest()}"


def fetch_page(pagination_id: str, number: int, fetch: Callable[[int, int], Page[T]]) -> tuple[list[T], int]:
    """Fetch one page of a list. If the list has shrunk below that page, move the pagination to the last one.

    Args:
        pagination_id: The pagination control.
        number: The page, counted from 1.
        fetch: Takes a limit and an offset.

    Returns:
        The page's items, and the number of pages.
    """
    page = fetch(_PAGE_SIZE, (number - 1) * _PAGE_SIZE)
    pages = max(math.ceil(page.total / _PAGE_SIZE), 1)
    if number > pages:
        set_props(pagination_id, {"value": pages})
        return fetch_page(pagination_id, pages, fetch)
    return page.items, pages


def fetch_remaining_runs(run_ids: Iterable[str]) -> list[Run]:
    """Fetch the runs with these ids, without those that have been deleted since the ids were noted in an address."""
    runs: list[Run] = []
    for run_id in dict.fromkeys(run_ids):
        try:
            runs.append(get_client().run(run_id))
        except ApiError as error:
            if error.status != 404:
                raise
    return runs


def make_run_url(run_id: str, route: str, **query: Any) -> str:
    """Make the URL of one of a run's routes, for the browser to fetch directly."""
    url = f"/api/v1/runs/{run_id}/{route}"
    return f"{url}?{urlencode(query, doseq=True)}" if query else url


def decode_upload(contents: str) -> bytes:
    """Decode a `dcc.Upload`'s file, which comes as a data URL."""
    return base64.b64decode(contents.partition(",")[2])
