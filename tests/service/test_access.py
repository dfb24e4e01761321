"""The token, and requests that another site makes a browser send."""

import contextlib
import http.client
import json
import re

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import update

from gmooar import ApiError, Client, limits
from gmooar_backend.body_limit import measure_json_depth
from gmooar_backend.store.database import Database
from gmooar_backend.store.tables import SessionRow
from gmooar_dashboard.app import create_dashboard
from tests.support.server import QUICK, Server

TOKEN = "a-token-for-the-tests"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(
        tmp_path_factory.mktemp("home"), "--workers", "0", token=TOKEN, allowed_hosts="Team.test, b.test:80"
    ) as s:
        yield s


@pytest.fixture
def web(server):
    with httpx.Client(base_url=server.address, trust_env=False) as web:
        yield web


def test_no_route_is_open_without_the_token(server, web):
    run = server.client.submit(QUICK)
    paths = web.get("/api/v1/openapi.json", headers=BEARER).json()["paths"]
    routes = {(method.upper(), f"/api{path}") for path, methods in paths.items() for method in methods}
    pages = create_dashboard(server.client).server.url_map.iter_rules()
    routes |= {(method, rule.rule) for rule in pages for method in rule.methods} | {("GET", "/api/v1/openapi.json")}
    assert {("POST", "/_dash-update-component"), ("GET", "/api/v1/runs/{run_id}/export")} < routes
    for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}, {"Cookie": "gmooar=99999999999.00"}):
        answers = {
            route: web.request(route[0], re.sub(r"[{<].*?[}>]", run.id, route[1]), headers=headers) for route in routes
        }
        assert {route for route, answer in answers.items() if answer.status_code != 401} == {("GET", "/api/v1/health")}
        assert answers["GET", "/api/v1/health"].json() == {"status": "ok"}
    assert server.client.run(run.id).status == "queued"
    with pytest.raises(ApiError, match="GMOOAR_TOKEN"):
        Client(server.address).runs()


def test_signing_in_gives_a_cookie_and_never_leads_elsewhere(web):
    assert web.post("/sign-in", data={"token": "wröng", "target": '/"><script>'}).text.count("<script") == 0
    assert not web.cookies
    answer = web.post("/sign-in", data={"token": TOKEN, "target": "//elsewhere.test/"})
    assert (answer.status_code, answer.headers["location"]) == (303, "/elsewhere.test/")
    assert "HttpOnly" in answer.headers["set-cookie"] and TOKEN not in answer.headers["set-cookie"]
    assert web.get("/api/v1/runs").status_code == 200


@pytest.mark.parametrize(("seconds_left", "status"), [(60, 200), (-60, 401)])
def test_a_cookie_ends_at_its_expiry(server, web, seconds_left, status):
    web.post("/sign-in", data={"token": TOKEN})
    database, passed = Database(f"sqlite:///{server.home}/gmooar.db"), 14 * 86_400 - seconds_left
    with database.write() as session:
        session.execute(update(SessionRow).values(expires_at=SessionRow.expires_at - passed))
    database.engine.dispose()
    assert web.get("/api/v1/runs").status_code == status


@pytest.mark.parametrize("token", [TOKEN, None])
def test_a_foreign_host_or_origin_is_refused(server, tmp_path, token):
    with contextlib.nullcontext(server) if token else Server(tmp_path, "--workers", "0") as own:
        before = own.client.runs().total
        for host in ("evil.test", "127.0.0.1.evil.test", "evil.test@127.0.0.1", "["):
            assert own.http.get("/runs", headers=BEARER | {"Host": host}).status_code == 400
        for origin in ("http://evil.test", "null", "http://127.0.0.1:1"):
            for url in ("/runs", f"{own.address}/_dash-update-component"):
                assert own.http.post(url, json=QUICK, headers=BEARER | {"Origin": origin}).status_code == 403
        assert own.http.post("/runs", json=QUICK, headers=BEARER | {"Origin": own.address}).status_code == 202
        assert own.http.get("/runs", headers=BEARER | {"Host": "team.test:443"}).status_code == (200 if token else 400)
        assert own.client.runs().total == before + 1


@pytest.mark.parametrize(
    ("path", "limit"), [("/api/v1/runs", limits.JSON_BYTES), ("/_dash-update-component", limits.PAGE_BYTES)]
)
def test_a_large_or_deep_body_is_refused(server, web, path, limit):
    connection = http.client.HTTPConnection(server.address.removeprefix("http://"))
    connection.request("POST", path, headers=BEARER | {"Content-Length": limit + 1})
    assert connection.getresponse().status == 413
    connection.close()
    deep = web.post(path, content="[" * 65 + "]" * 65, headers=BEARER | {"Content-Type": "application/json"})
    assert (deep.status_code, "64 levels" in deep.text) == (400, True)


TEXT = st.text('[]{}"\\a', max_size=6)


@given(st.recursive(TEXT, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3)))
def test_depth_is_counted_outside_strings(value):
    def depth(part):
        return (
            0
            if isinstance(part, str)
            else 1 + max(map(depth, part.values() if isinstance(part, dict) else part), default=0)
        )

    assert measure_json_depth(json.dumps(value).encode()) == depth(value)
