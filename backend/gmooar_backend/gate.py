"""Access control: checks of `Host` and `Origin`, then of the token or, without one, of the local user."""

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

from gmooar_backend.errors import make_error_response
from gmooar_backend.socket_owner import is_another_user
from gmooar_backend.store.sessions import SESSION_SECONDS, Sessions

logger = logging.getLogger(__name__)

_COOKIE = "gmooar"
_FORM_BYTES = 16_384
_SIGN_IN_PAGE = Template((files("gmooar_backend") / "sign_in.html").read_text("utf-8"))


def _parse_host_name(authority: str) -> str | None:
    """Return the host in `host[:port]`, or None if that is malformed or has a user name."""
    if "@" in authority:
        return None
    try:
        return urlsplit(f"//{authority}").hostname
    except ValueError:
        return None


def _is_same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _render_sign_in_page(target: str, message: str = "") -> Response:
    page = _SIGN_IN_PAGE.substitute(target=html.escape(target), message=message)
    return HTMLResponse(page, 401, {"WWW-Authenticate": "Bearer"})


class Gate:
    """ASGI middleware that decides who is served, handles signing in and out, and adds security headers.

    It sets `request.state.signed_in` for the routes. Only the health check is served to a caller who is not signed in.

    Args:
        app: The application to wrap.
        token: The secret that callers must give, or an empty string if none is needed.
        hosts: The names and addresses that the `Host` header may hold, beside loopback's.
        sessions: The sessions of browsers that have signed in.
        own_user_only: Whether to refuse connections from other users of this machine.
    """

    def __init__(self, app: ASGIApp, token: str, hosts: Iterable[str], sessions: Sessions, own_user_only: bool) -> None:
        self.app = app
        self._sessions = sessions
        self._token = token
        self._own_user_only = own_user_only
        names = [_parse_host_name(host.strip()) for host in hosts]
        self._hosts = {"localhost", "127.0.0.1", "::1"} | {name for name in names if name}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on if its caller is allowed in, and refuse it otherwise."""
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update({"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"})
                # Any response may hold rows of data, except scripts and styles, which set their own Cache-Control.
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        request = Request(scope, receive)
        try:
            own_response = self._check_host_and_origin(request) or await self._authenticate(request)
        except SQLAlchemyError as error:
            logger.warning("A session cannot be looked up or changed: %s", error)
            cause = "The database is not available, so no session can start, go on or end. Try again."
            own_response = make_error_response(503, cause)
        responder = own_response or self.app
        return await responder(scope, receive, send_with_headers)

    def _check_host_and_origin(self, request: Request) -> Response | None:
        """Return an error response for an unknown `Host` or a write from another site, and otherwise None.

        A page on another site can point its own name at this machine (DNS rebinding), or post to it.
        """
        host = request.headers.get("host", "")
        origin = request.headers.get("origin")
        if _parse_host_name(host) not in self._hosts:
            return make_error_response(
                400, f"Host: this server does not answer to {host[:100]!r}. Add it to GMOOAR_ALLOWED_HOSTS."
            )
        if request.method not in ("GET", "HEAD") and origin is not None and origin.partition("://")[2] != host:
            return make_error_response(403, "Origin: another site may not write to this server.")
        return None

    async def _authenticate(self, request: Request) -> Response | None:
        """Return None if the request may pass. Otherwise answer it: sign in, sign out, ask for the token, or refuse."""
        path = request.scope["path"]
        if self._token and (request.method, path) == ("POST", "/sign-in"):
            return await self._sign_in(request)
        if self._token and (request.method, path) == ("POST", "/sign-out"):
            return await self._sign_out(request)
        is_stranger = self._own_user_only and self._is_from_another_user(request)
        request.state.signed_in = await self._has_credentials(request) if self._token else not is_stranger
        if request.state.signed_in or (request.method, path) == ("GET", "/api/v1/health"):
            return None
        if is_stranger:
            return make_error_response(
                403, "This server is another user's. To share it, start it with GMOOAR_TOKEN set."
            )
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            target = "/" if path == "/sign-in" else f"{path}?{request.url.query}".removesuffix("?")
            return _render_sign_in_page(target)
        response = make_error_response(
            401, "Authorization: give the server's GMOOAR_TOKEN as a bearer token, or sign in."
        )
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    @staticmethod
    def _is_from_another_user(request: Request) -> bool:
        client, server = request.scope.get("client"), request.scope.get("server")
        return bool(client and server and is_another_user(client, server))

    async def _has_credentials(self, request: Request) -> bool:
        """Return whether the request has the token, or the cookie of a session that has not ended."""
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _is_same_secret(credential, self._token)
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
            return make_error_response(413, "body: it is too large for a sign-in")
        body = await request.body()
        form = {name: values[0] for name, values in parse_qs(body.decode("latin-1")).items()}
        target = "/" + form.get("target", "").lstrip("/\\")  # a second slash would redirect to another site
        if not _is_same_secret(form.get("token", "").strip(), self._token):
            return _render_sign_in_page(target, "That is not the token.")
        await self._end_session(request)  # its cookie is replaced, so no sign-out could end it later
        response = RedirectResponse(target, 303)
        secret = await run_in_threadpool(self._sessions.start)
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_COOKIE, secret, SESSION_SECONDS, httponly=True, samesite="lax", secure=secure)
        return response
