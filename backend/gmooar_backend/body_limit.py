"""Refuses a request that is too large before it is read, and JSON that is too deep or no Unicode before a route."""

import json
from contextlib import suppress
from typing import Any

import numpy as np
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gmooar import limits
from gmooar.formatting import SURROGATE
from gmooar_backend.errors import refusal

_FORM_OVERHEAD = 2**20
_UPLOADS = ("/datasets", "/score", "/audit", "/publish")
_SIGNS_OF_A_SURROGATE = (b"\\ud", b"\\uD", b"\xed", b"\0")  # escaped, raw, or in UTF-16
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def json_depth(body: bytes) -> int:
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(bytes.maketrans(b"{}", b"[]"), _NOT_STRUCTURE), np.uint8)
    brackets = marks[~np.logical_xor.accumulate(marks == ord('"'))]
    steps = (brackets == ord("[")).view(np.int8) - (brackets == ord("]")).view(np.int8)
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


def lone_surrogate_at(body: bytes) -> list[str | int] | None:
    """The field, if any, with half of a character, which JSON can spell but no database, answer or table can hold."""
    if any(sign in body for sign in _SIGNS_OF_A_SURROGATE):
        with suppress(ValueError, RecursionError):  # any other fault is the route's to explain
            return _first_surrogate(json.loads(body))
    return None


def _first_surrogate(value: object) -> list[str | int] | None:
    if isinstance(value, str):
        return [] if SURROGATE.search(value) else None
    parts: Any = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, part in parts:
        if _first_surrogate(key) is not None:
            return []
        if (inner := _first_surrogate(part)) is not None:
            return [key, *inner]
    return None


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, in_api = Request(scope).headers, scope["path"].startswith("/api/")
        is_upload = (
            in_api and scope["path"].endswith(_UPLOADS) and "multipart/" in headers.get("content-type", "multipart/")
        )
        stated = limits.FILE_BYTES if is_upload else limits.JSON_BYTES if in_api else limits.PAGE_BYTES
        allowed = stated + _FORM_OVERHEAD * is_upload
        cause = f"{'file' if is_upload else 'body'}: it is larger than {stated >> 20} MiB, which is the limit"
        if int(headers.get("content-length", 0)) > allowed:
            return await refusal(413, cause)(scope, receive, send)
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > allowed:  # a chunked body states no length
                raise HTTPException(413, cause)
            return message

        if is_upload or scope["method"] in ("GET", "HEAD"):
            return await self.app(scope, counted, send)
        try:
            body = await Request(scope, counted).body()
        except HTTPException:
            return await refusal(413, cause)(scope, receive, send)
        except ClientDisconnect:
            return None
        if json_depth(body) > limits.JSON_DEPTH:
            cause = f"body: it is nested deeper than {limits.JSON_DEPTH} levels, which is the limit"
            return await refusal(400, cause)(scope, receive, send)
        if (field := lone_surrogate_at(body)) is not None:
            cause = "it holds half of a character (a lone surrogate, such as \\ud83d): was a text cut short?"
            fault = {"loc": ["body", *field], "msg": cause, "type": "value_error"}
            return await refusal(422, [fault])(scope, receive, send)
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replayed() -> Message:
            return unread.pop() if unread else await receive()

        return await self.app(scope, replayed, send)
