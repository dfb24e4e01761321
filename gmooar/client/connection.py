"""Sends requests to a server, and turns its refusals into errors."""

import copy
import json
import os
import random
import time
from collections.abc import Mapping
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from gmooar.errors import InputError, format_loc
from gmooar.io.datasets import OptionsLike, ReadOptions
from gmooar.schema.catalog import Catalog
from gmooar.schema.goal import GoalLike
from gmooar.schema.preference import Preference, format_preference
from gmooar.schema.service import Health
from gmooar.tabular import thresholds

M = TypeVar("M", bound=BaseModel)

LOCAL_ADDRESS = "http://127.0.0.1:8050"
"""Where `gmooar serve` listens by default."""
_TIMEOUT_SECONDS = 600


class ApiError(Exception):
    """An error response from the server, or a failure to reach it.

    Args:
        status: The HTTP status.
        detail: The response's `detail`: a list of validation errors, or a sentence.

    Attributes:
        status: The HTTP status, which is 503 if the server could not be reached.
        faults: The message for each field at fault, such as "training.epochs". The key "" stands for the whole request.
        details: A 422 response's entries, each with `loc`, `msg` and `type`. It is empty for other errors.
    """

    def __init__(self, status: int, detail: Any) -> None:
        self.status = status
        self.details: list[dict[str, Any]] = detail if isinstance(detail, list) else []
        if isinstance(detail, list):
            self.faults = {format_loc(fault["loc"][1:]): fault["msg"] for fault in detail}
        else:
            self.faults = {"": str(detail)}
        super().__init__("; ".join(f"{field}: {cause}" if field else cause for field, cause in self.faults.items()))


def get_id(record: object) -> str:
    """Return the id of a `record`, such as a run or a dataset. An id itself is returned as it is.

    Raises:
        InputError: If it is neither.
    """
    found = getattr(record, "id", record)
    if not isinstance(found, str):
        raise InputError("id", f"give the id that the server returned, such as `run.id`, not a {type(record).__name__}")
    return found


def make_path(*parts: str) -> str:
    """Join `parts` into a URL's path, escaping each. A record stands for its id."""
    return "".join(f"/{quote(get_id(part), safe='')}" for part in parts)


def make_options_form(options: OptionsLike | None) -> dict[str, str]:
    """Return the form field that carries a file's read `options`, if there are any."""
    return {"options": ReadOptions.model_validate(options).model_dump_json()} if options else {}


def make_choice_query(preference: Preference | None, goal: GoalLike | None) -> dict[str, str]:
    """Return the query parameters for a `preference` and a `goal`, leaving out one that is None."""
    query = {}
    if preference is not None:
        query["preference"] = format_preference(preference)
    if goal is not None:
        query["goal"] = json.dumps(dict(goal))
    return query


class Connection:
    """The HTTP connection that all routes share. `Client` documents its arguments."""

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self.address = (address or os.environ.get("GMOOAR_SERVER") or LOCAL_ADDRESS).rstrip("/")
        self.token = token = token or os.environ.get("GMOOAR_TOKEN")
        # No proxy from the environment: it would come between the dashboard and its own server.
        self._http = httpx.Client(
            base_url=f"{self.address}/api/v1",
            timeout=httpx.Timeout(_TIMEOUT_SECONDS, connect=10),
            trust_env=False,
            headers={"Authorization": f"Bearer {token}"} if token else None,
        )
        self._thresholds: list[str] = []

    def with_threshold(self, threshold: thresholds.Thresholds) -> Self:
        """Return a client that moves the decision threshold of a table's model, as `TableModel.with_threshold` does.

        Args:
            threshold: A probability, or one for each classification objective's name.
        """
        client = copy.copy(self)
        client._thresholds = thresholds.format_thresholds(threshold)
        return client

    def _request_with_retry(self, method: str, path: str, request: dict[str, Any]) -> httpx.Response:
        """Send a request, and repeat it after each 429 with `Retry-After`, for up to `_TIMEOUT_SECONDS`."""
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            response = self._http.request(method, path, **request)
            pause = response.headers.get("Retry-After", "")
            if response.status_code != 429 or not pause.isdecimal() or time.monotonic() + int(pause) > deadline:
                return response
            # The jitter keeps clients that were refused together from retrying together.
            time.sleep(int(pause) + random.SystemRandom().random())

    def _send(self, method: str, path: str, **request: Any) -> httpx.Response:
        if self._thresholds:
            request["params"] = request.get("params", {}) | {"threshold": self._thresholds}
        try:
            response = self._request_with_retry(method, path, request)
        except httpx.TransportError as error:
            raise ApiError(503, f"No answer from {self.address}: is `gmooar serve` running? ({error})") from error
        if response.is_error:
            is_json = response.headers.get("content-type") == "application/json"
            detail = response.json().get("detail", response.text) if is_json else response.text
            raise ApiError(response.status_code, detail)
        return response

    def _get(self, record: type[M], path: str, **query: Any) -> M:
        given = {name: value for name, value in query.items() if value is not None}
        return record.model_validate_json(self._send("GET", path, params=given).content)

    def _post(self, record: type[M], path: str, body: Mapping[str, Any], idempotency_key: str | None = None) -> M:
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else None
        return record.model_validate_json(self._send("POST", path, json=body, headers=headers).content)

    def _send_file(
        self, path: str, content: bytes, options: OptionsLike | None, query: dict[str, Any]
    ) -> httpx.Response:
        return self._send(
            "POST", path, params=query, files={"file": ("rows", content)}, data=make_options_form(options)
        )

    def health(self) -> Health:
        """Return the state of the server's database, broker, disk and workers."""
        return self._get(Health, "/health")

    def catalog(self) -> Catalog:
        """Return the problems, methods and pretrained models that the server offers."""
        return self._get(Catalog, "/catalog")
