"""A stream holds its turn while it is written, and stops when its caller leaves."""

import itertools
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from fastapi import FastAPI

from gmooar.language.messages import Written
from gmooar_backend import concurrency
from gmooar_backend.body_limit import BodyLimit
from gmooar_backend.routes import generation
from tests.support.programs import free_port
from tests.support.server import until


@pytest.fixture
def endless():
    """A client of the route, and the texts that its model has not stopped writing."""
    unfinished = set()

    def pieces(request, _):
        unfinished.add(request.seed)
        try:
            for _ in itertools.repeat(None, 20_000):
                time.sleep(0.01)
                yield Written(text="a", ended=None)
        finally:
            unfinished.remove(request.seed)

    app = FastAPI()
    app.include_router(generation.router)
    app.add_middleware(BodyLimit)
    app.state.limiters = concurrency.create_limiters(most_waiting=0)
    app.state.services = SimpleNamespace(models=SimpleNamespace(get=lambda _: SimpleNamespace(stream=pieces)))
    server = uvicorn.Server(uvicorn.Config(app, port=free_port(), log_config=None))
    (thread := threading.Thread(target=server.run)).start()
    until(lambda: server.started)
    with httpx.Client(base_url=f"http://127.0.0.1:{server.config.port}/runs/any", trust_env=False) as client:
        yield client, unfinished
    server.should_exit = True
    thread.join()


def test_two_texts_are_written_at_once_until_their_callers_leave(endless):
    (client, unfinished), asked = endless, {"preference": [1, 1], "stream": True}
    with ExitStack() as streams:
        for seed in (0, 1):
            streams.enter_context(client.stream("POST", "/generate", json=asked | {"seed": seed}))
        until(lambda: unfinished == {0, 1}, 20)
        assert client.post("/generate", json=asked).status_code == 429
    until(lambda: not unfinished, 20)
    with pytest.raises(httpx.ReadTimeout):
        client.post("/generate", json=asked | {"stream": False}, timeout=1)
    until(lambda: not unfinished, 20)
