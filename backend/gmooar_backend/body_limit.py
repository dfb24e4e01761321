"""Middleware that refuses an oversized body before reading it, and JSON that is too deep or not valid Unicode."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gmooar import limits
from gmooar.formatting import SURROGATE
from gmooar_backend.errors import make_error_response

_FORM_OVERHEAD = 2**20
_UPLOADS = ("/datasets", "/score", "/audit", "/publish")
_SIGNS_OF_A_SURROGATE = (b"\\ud", b"\\uD", b"\xed", b"\0")  # escaped, raw, or in UTF-16
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def measure_json_depth(body: bytes) -> int:
    """Return how deeply the arrays and objects of the JSON text `body` are nested, without parsing it."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    quotes_and_brackets = unescaped.translate(bytes.maketrans(b"{}", b"[]"), _NOT_STRUCTURE)
    marks = np.frombuffer(quotes_and_brackets, np.uint8)
    in_string = np.logical_xor.accumulate(marks == ord('"'))
    brackets = marks[~in_string]
    steps = (brackets == ord("[")).view(np.int8) - (brackets == ord("]")).view(np.int8)
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def find_lone_surrogate(body: bytes) -> list[str | int] | None:
    """Find a string with half of a surrogate pair, which JSON can escape but no database, response or table can hold.

    Args:
        body: A request's JSON text.

    Returns:
        The keys and indices that lead to the first such string, or None if there is none or `body` is not JSON.
    """
    if any(sign in body for sign in _SIGNS_OF_A_SURROGATE):
        with suppress(ValueError, RecursionError):  # the route reports any other fault
            return _find_surrogate(json.loads(body))
    return None


def _find_surrogate(value: object) -> list[str | int] | None:
    """Return the path to the first lone surrogate in `value`. For one in a key, the path ends at that key's object."""
    if isinstance(value, str):
        return [] if SURROGATE.search(value) else None
    if not isinstance(value, dict | list):
        return None
    children: Any = value.items() if isinstance(value, dict) else enumerate(value)
    for key, child in children:
        if _find_surrogate(key) is not None:
            return []
        inner_path = _find_surrogate(child)
        if inner_path is not None:
            return [key, *inner_path]
    return None


def _choose_limit(scope: Scope) -> tuple[int, bool]:
    """Return the limit on a request's body in bytes, and whether the request uploads a file."""
    if not scope["path"].startswith("/api/"):
        return limits.PAGE_BYTES, False
    may_be_multipart = "multipart/" in Request(scope).headers.get("content-type", "multipart/")
    if may_be_multipart and scope["path"].endswith(_UPLOADS):
        return limits.FILE_BYTES, True
    return limits.JSON_BYTES, False


class BodyLimit:
    """ASGI middleware that checks a request's body before a route sees it.

    A body that is too large gets a 413, JSON that is nested too deeply a 400, and a lone surrogate a 422.

    Args:
        app: The application to wrap.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, unless its body is past the limit of its route."""
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        limit, is_upload = _choose_limit(scope)
        allowed = limit + _FORM_OVERHEAD if is_upload else limit
        subject = "file" if is_upload else "body"
        cause = f"{subject}: it is larger than {limit // 2**20} MiB, which is the limit"
        if int(Request(scope).headers.get("content-length", 0)) > allowed:
            return await make_error_response(413, cause)(scope, receive, send)
        received = 0

        async def receive_and_count() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > allowed:  # a chunked body states no length
                raise HTTPException(413, cause)
            return message

        if is_upload or scope["method"] in ("GET", "HEAD"):
            return await self.app(scope, receive_and_count, send)
        try:
            body = await Request(scope, receive_and_count).body()
        except HTTPException:
            return await make_error_response(413, cause)(scope, receive, send)
        except ClientDisconnect:
            return None
        if measure_json_depth(body) > limits.JSON_DEPTH:
            cause = f"body: it is nested deeper than {limits.JSON_DEPTH} levels, which is the limit"
            return await make_error_response(400, cause)(scope, receive, send)
        field = find_lone_surrogate(body)
        if field is not None:
            cause = "it holds half of a character (a lone surrogate, such as \\ud83d): was a text cut short?"
            fault = {"loc": ["body", *field], "msg": cause, "type": "value_error"}
            return await make_error_response(422, [fault])(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        return await self.app(scope, replay_body, send)
