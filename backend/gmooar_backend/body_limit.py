"""Refuses a request that is too large before it is read."""

from fastapi import HTTPException
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gmooar.spec import limits
from gmooar_backend.errors import refusal

_FORM_OVERHEAD = 2**20


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = Headers(scope=scope)
        is_upload = scope["path"].endswith(("/datasets", "/score"))
        stated = limits.FILE_BYTES if is_upload else limits.JSON_BYTES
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

        return await self.app(scope, counted, send)
