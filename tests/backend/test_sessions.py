"""Signing out, as every server that shares the database sees it."""

import pytest
from fastapi.testclient import TestClient

from gmooar_backend.app import create_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from gmooar_backend.store.backup import back_up, restore
from gmooar_backend.store.database import Database
from tests.support.planted import find_planted

TOKEN = "a-token-for-the-tests"


@pytest.fixture
def start(tmp_path):
    started = []

    def server(home="home", token=TOKEN, **settings):
        started.append(services := Services(Settings(home=tmp_path / home, token=token, **settings)))
        browser = TestClient(create_app(services), "http://127.0.0.1", follow_redirects=False)
        browser.services = services
        return browser

    yield server
    for services in started:
        services.database.engine.dispose()


def sign_in(server):
    cookie = server.post("/sign-in", data={"token": TOKEN}).cookies["gmooar"]
    server.cookies.clear()
    return {"Cookie": f"gmooar={cookie}"}


def status(server, cookie):
    return server.get("/api/v1/datasets", headers=cookie).status_code


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_signing_out_ends_that_session_alone_on_every_server(request, start, database):
    url = request.getfixturevalue("postgres").new_database() if database == "postgresql" else ""
    first, second = start(database_url=url), start(database_url=url)
    leaving, staying = sign_in(first), sign_in(first)
    assert status(second, leaving) == 200
    assert first.post("/sign-out", headers=leaving).status_code == 303
    for server in (first, second, start(database_url=url)):
        assert (status(server, leaving), status(server, staying)) == (401, 200)


def test_a_new_token_or_a_new_sign_in_ends_a_session_and_the_database_holds_no_cookie(start, tmp_path):
    cookie = sign_in(server := start())
    assert status(start(token="another-token"), cookie) == 401
    assert find_planted(tmp_path, [cookie["Cookie"].removeprefix("gmooar=")]) == set()
    server.post("/sign-in", data={"token": TOKEN}, headers=cookie)
    assert status(server, cookie) == 401


def test_a_restore_does_not_bring_a_session_back(start, tmp_path):
    cookie = sign_in(server := start())
    back_up(server.services.database, server.services.files, tmp_path / "backup.zip")
    restored = start("restored")
    restore(restored.services.database, restored.services.files, tmp_path / "backup.zip")
    assert status(restored, cookie) == 401


def test_without_the_database_nobody_is_let_in_or_told_that_they_have_signed_out(start, tmp_path):
    cookie = sign_in(server := start())
    server.services.database.engine = Database(f"sqlite:///{tmp_path}/unmounted/gmooar.db").engine
    assert (status(server, cookie), server.post("/sign-out", headers=cookie).status_code) == (503, 503)


def test_no_answer_of_the_api_may_be_cached(start):
    answer = start(token="").get("/api/v1/datasets")
    assert (answer.status_code, answer.headers.get("cache-control")) == (200, "no-store")
