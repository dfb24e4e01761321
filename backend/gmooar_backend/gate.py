"""Who may come in: a known `Host`, no write from another site, and the token or else this machine's user."""

import hmac
import html
import logging
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from urllib.parse import parse_qs, urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, RedirectResponse
from sqlalchemy.exc import SQLAlchemyError
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gmooar_backend.errors import refusal
from gmooar_backend.socket_owner import is_another_user
from gmooar_backend.store.sessions import SESSION_SECONDS, Sessions

logger = logging.getLogger(__name__)

_COOKIE = "gmooar"
_FORM_BYTES = 16_384
_SIGN_IN_PAGE = Template((files("gmooar_backend") / "sign_in.html").read_text("utf-8"))


def _host_name(authority: str) -> str | None:
    try:
        return urlsplit(f"//{authority}").hostname if "@" not in authority else None
    except ValueError:
        return None


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _sign_in_page(target: str, message: str = "") -> Response:
    page = _SIGN_IN_PAGE.substitute(target=html.escape(target), message=message)
    return HTMLResponse(page, 401, {"WWW-Authenticate": "Bearer"})


class Gate:
    def __init__(self, app: ASGIApp, token: str, hosts: Iterable[str], sessions: Sessions, own_user_only: bool) -> None:
        self.app = app
        self._sessions = sessions
        self._token = token
        self._own_user_only = own_user_only
        self._hosts = {"localhost", "127.0.0.1", "::1", *filter(None, (_host_name(host.strip()) for host in hosts))}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update({"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"})
                # Any answer may hold rows, except the scripts and styles, which say themselves how to cache them.
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        request = Request(scope, receive)
        try:
            answer = self._foreign(request) or await self._anonymous(request)
        except SQLAlchemyError as error:
            logger.warning("A session cannot be looked up or changed: %s", error)
            cause = "The database is not available, so no session can start, go on or end. Try again."
            answer = refusal(503, cause)
        return await (answer or self.app)(scope, receive, send_guarded)

    def _foreign(self, request: Request) -> Response | None:
        """A page elsewhere can point its own name at this machine, or post to it."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if _host_name(host) not in self._hosts:
            return refusal(400, f"Host: this server does not answer to {host[:100]!r}. Add it to GMOOAR_ALLOWED_HOSTS.")
        if request.method not in ("GET", "HEAD") and origin is not None and origin.partition("://")[2] != host:
            return refusal(403, "Origin: another site may not write to this server.")
        return None

    async def _anonymous(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if self._token and (request.method, path) == ("POST", "/sign-in"):
            return await self._sign_in(request)
        if self._token and (request.method, path) == ("POST", "/sign-out"):
            return await self._sign_out(request)
        is_stranger = self._own_user_only and self._is_from_another_user(request)
        request.state.signed_in = await self._is_known(request) if self._token else not is_stranger
        if request.state.signed_in or (request.method, path) == ("GET", "/api/v1/health"):
            return None
        if is_stranger:
            return refusal(403, "This server is another user's. To share it, start it with GMOOAR_TOKEN set.")
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            return _sign_in_page("/" if path == "/sign-in" else f"{path}?{request.url.query}".removesuffix("?"))
        response = refusal(401, "Authorization: give the server's GMOOAR_TOKEN as a bearer token, or sign in.")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    @staticmethod
    def _is_from_another_user(request: Request) -> bool:
        client, server = request.scope.get("client"), request.scope.get("server")
        return bool(client and server and is_another_user(client, server))

    async def _is_known(self, request: Request) -> bool:
        """Whether it has the token, or the cookie of a session that has not ended."""
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _same(credential, self._token)
        return _COOKIE in request.cookies and await run_in_threadpool(self._sessions.is_open, request.cookies[_COOKIE])

    async def _end_session(self, request: Request) -> None:
        if _COOKIE in request.cookies:
            await run_in_threadpool(self._sessions.end, request.cookies[_COOKIE])

    async def _sign_out(self, request: Request) -> Response:
        await self._end_session(request)
        response = RedirectResponse("/", 303)
        response.delete_cookie(_COOKIE, httponly=True)
        return response

    async def _sign_in(self, request: Request) -> Response:
        if int(request.headers.get("content-length", _FORM_BYTES)) >= _FORM_BYTES:
            return refusal(413, "body: it is too large for a sign-in")
        form = {name: values[0] for name, values in parse_qs((await request.body()).decode("latin-1")).items()}
        target = "/" + form.get("target", "").lstrip("/\\")  # or it could name another site
        if not _same(form.get("token", "").strip(), self._token):
            return _sign_in_page(target, "That is not the token.")
        await self._end_session(request)  # its cookie is replaced, so no sign-out could end it later
        response, secret = RedirectResponse(target, 303), await run_in_threadpool(self._sessions.start)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_COOKIE, secret, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
        return response
