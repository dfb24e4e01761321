"""Heavy requests wait their turn, and light ones do not."""

import threading
from concurrent.futures import ThreadPoolExecutor

from fastapi.testclient import TestClient

import gmooar
from gmooar_backend.app import create_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from tests.support.server import until


def test_sixty_evaluations_that_last_until_they_are_let_go(tmp_path, fair_model, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    services, let_go = Services(Settings(home=tmp_path, max_waiting=50)), threading.Event()
    monkeypatch.setattr(services.models, "get", lambda *_: let_go.wait(60) and fair_model)
    with TestClient(create_app(services), "http://127.0.0.1/api/v1") as api, ThreadPoolExecutor(61) as pool:
        client = gmooar.Client()
        client._http = api
        asked = [pool.submit(api.post, "/runs/any/evaluate", json={"preference": [1, 2]}) for _ in range(60)]
        try:
            until(lambda: sum(answer.done() for answer in asked) == 8, 30)
            patient = pool.submit(client.evaluate, "any", [1, 2])
            until(lambda: '_count{route="evaluate",status="429"} 9' in api.get("/metrics").text, 30)
            assert (client.health().status, client.runs().total, client.upload("a", b"a,b\n1,2\n").rows) == ("ok", 0, 1)
            assert sum(answer.done() for answer in (*asked, patient)) == 8
        finally:
            let_go.set()
        answers = [(answer.result().status_code, answer.result().headers.get("Retry-After")) for answer in asked]
        assert sorted(answers) == [(200, None)] * 52 + [(429, "2")] * 8
        assert patient.result() == fair_model.evaluate([1, 2])
