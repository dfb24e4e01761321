"""Who may come in: a known `Host`, no write from another site, and the token if there is one."""

import hmac
import html
import time
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from urllib.parse import parse_qs, urlsplit

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gmooar_backend.errors import refusal

_COOKIE = "gmooar"
_COOKIE_SECONDS = 14 * 86_400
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


def _signed_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(_COOKIE, httponly=True)
    return response


class Gate:
    def __init__(self, app: ASGIApp, token: str, hosts: Iterable[str]) -> None:
        self.app = app
        self._token = token
        self._hosts = {"localhost", "127.0.0.1", "::1", *filter(None, (_host_name(host.strip()) for host in hosts))}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})

        async def unframed(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update({"X-Frame-Options": "DENY", "X-Content-Type-Options": "nosniff"})
            await send(message)

        request = Request(scope, receive)
        answer = self._foreign(request) or await self._anonymous(request)
        return await (answer or self.app)(scope, receive, unframed)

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
            return _signed_out()
        request.state.signed_in = not self._token or self._has_token(request)
        if request.state.signed_in or (request.method, path) == ("GET", "/api/v1/health"):
            return None
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            return _sign_in_page("/" if path == "/sign-in" else f"{path}?{request.url.query}".removesuffix("?"))
        response = refusal(401, "Authorization: give the server's GMOOAR_TOKEN as a bearer token, or sign in.")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def _cookie(self, expiry: str) -> str:
        """It does not hold the token, and a new token ends it."""
        return f"{expiry}.{hmac.new(self._token.encode(), expiry.encode(), 'sha256').hexdigest()}"

    def _has_token(self, request: Request) -> bool:
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return _same(credential, self._token)
        cookie = request.cookies.get(_COOKIE, "")
        expiry = cookie.partition(".")[0]
        return _same(cookie, self._cookie(expiry)) and int(expiry) > time.time()

    async def _sign_in(self, request: Request) -> Response:
        if int(request.headers.get("content-length", _FORM_BYTES)) >= _FORM_BYTES:
            return refusal(413, "body: it is too large for a sign-in")
        form = {name: values[0] for name, values in parse_qs((await request.body()).decode("latin-1")).items()}
        target = "/" + form.get("target", "").lstrip("/\\")  # or it could name another site
        if not _same(form.get("token", "").strip(), self._token):
            return _sign_in_page(target, "That is not the token.")
        response, value = RedirectResponse(target, 303), self._cookie(str(int(time.time()) + _COOKIE_SECONDS))
        secure = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(_COOKIE, value, _COOKIE_SECONDS, httponly=True, samesite="lax", secure=secure)
        return response
