"""A slow request holds up no other, stops when its caller leaves, and shares its work. Gates stand in for slowness."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest
import torch
import uvicorn

import gmooar
from gmooar.runtime import cancellation
from gmooar.tabular.encoders.column_encoder import get_shared_encoder
from gmooar.tabular.model import TableModel
from gmooar_backend.app import create_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from gmooar_backend.store.models import Models
from tests.support import media, sentences, tables
from tests.support.server import until

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PATIENCE = 20
"""Ends a hang. No test depends on how fast anything is."""
REVIEWS = media.reviews(200)
ROWS = REVIEWS.drop(columns="liked").to_dict("records")
FILE = {"files": {"file": ("later.csv", tables.csv(REVIEWS))}, "params": {"preference": "1,1"}}
SLOW = {
    "predict": {"json": {"preference": [1, 1], "inputs": ROWS}},
    "reasons": {"json": {"preference": [1, 1], "inputs": ROWS}},
    "score": FILE,
    "audit": FILE,
}


class Gate:
    """Holds whoever passes until it is opened, and counts them."""

    def __init__(self):
        self.opened, self.passes = threading.Event(), []

    def wait(self):
        self.passes.append(threading.current_thread())
        self.opened.wait(3 * PATIENCE)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """By run, the files of a model with text. They share one encoder, which one of them fine-tuned."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GMOOAR_HOME", str(home))
        encoders = {"review": str(sentences.hand_written(home / "encoder"))}
        models = {}
        for run, method, fine_tune in (
            ("frozen", "gmooar-u", False),
            ("tuned", "gmooar-u", True),
            ("phn", "phn-ls", False),
        ):
            problem = gmooar.TableProblem(REVIEWS, [media.LIKED, media.BY_AGE], encoders=encoders, fine_tune=fine_tune)
            models[run] = gmooar.fit(problem, method, steps=3, solutions=2, progress=False)
    return models


@pytest.fixture(scope="module")
def site(stored, tmp_path_factory):
    """A server on loopback, since a test client's caller cannot leave."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("os.cpu_count", lambda: 2)
        services = Services(Settings(home=tmp_path_factory.mktemp("server")))
        app = create_app(services)
    services.models.get = lambda run, moved=(): stored[run]
    services.networks.needs_slider = lambda run: False
    services.networks.export = lambda run, preference: None
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1"
        with httpx.Client(base_url=address, timeout=PATIENCE, trust_env=False) as api:
            yield api
        server.should_exit = True
        thread.join()


@contextmanager
def slow_encoder(model, is_slow=lambda tokens: len(tokens) > 1):
    """By default a pass over several texts waits at the gate, and one over a single text does not."""
    gate = Gate()
    network = get_shared_encoder(model.summary.encoders["review"]).network
    hook = network.register_forward_pre_hook(lambda _, inputs: gate.wait() if is_slow(inputs[0]) else None)
    with hook, ThreadPoolExecutor(12) as pool:
        try:
            yield gate, pool
        finally:
            gate.opened.set()


def assert_sliders_answer(site, runs):
    for run in runs:
        assert site.post(f"/runs/{run}/evaluate", json={"preference": [0.3, 0.7]}).status_code == 200
        row = ROWS[0] | {"review": f"So warm, {torch.rand(()).item()}"}
        assert site.post(f"/runs/{run}/trace", json={"input": row, "preferences": [[1, 2]]}).status_code == 200


@pytest.mark.parametrize("route", SLOW)
def test_two_slow_requests_hold_up_no_slider_prediction_or_upload(site, stored, route):
    alone = [site.post(f"/runs/{run}/{route}", **SLOW[route]).content for run in ("frozen", "tuned")]
    with slow_encoder(stored["frozen"]) as (gate, pool):
        slow = [pool.submit(site.post, f"/runs/{run}/{route}", **SLOW[route]) for run in ("frozen", "tuned")]
        until(lambda: len(gate.passes) == 2, PATIENCE)
        assert_sliders_answer(site, stored)
        assert site.post("/runs/tuned/predict", json={"preference": [1, 1], "inputs": ROWS[:1]}).status_code == 200
        assert site.post("/datasets", files={"file": ("a.csv", b"a,b\n1,2\n")}).status_code == 201
        assert not any(answer.done() for answer in slow)
    assert [answer.result().content for answer in slow] == alone


def test_more_slow_requests_than_may_run_wait_and_still_hold_up_no_slider(site, stored):
    with slow_encoder(stored["frozen"]) as (gate, pool):
        slow = [pool.submit(site.post, "/runs/frozen/predict", **SLOW["predict"]) for _ in range(9)]
        until(lambda: len(gate.passes) == 6, PATIENCE)
        assert_sliders_answer(site, stored)
        assert len(gate.passes) == 6
    assert {answer.result().status_code for answer in slow} == {200}


def test_an_export_holds_up_no_slider(site, stored):
    with slow_encoder(stored["frozen"], lambda _: torch.jit.is_tracing()) as (gate, pool):
        export = pool.submit(site.get, "/runs/tuned/export", params={"preference": "1,1"})
        until(lambda: gate.passes, PATIENCE)
        assert_sliders_answer(site, stored)
        assert not export.done()
    assert export.result().status_code == 200


@pytest.mark.parametrize("route", SLOW)
def test_work_stops_when_its_caller_leaves(site, stored, route):
    callers = []

    def is_slow(_):
        callers.append(cancellation._current.get())
        return True

    request = site.build_request("POST", f"/runs/frozen/{route}", **SLOW[route])
    head = [f"POST {request.url.raw_path.decode()} HTTP/1.1", *map(": ".join, request.headers.items()), "", ""]
    with slow_encoder(stored["frozen"], is_slow) as (gate, _):
        with socket.create_connection((request.url.host, request.url.port)) as connection:
            connection.sendall("\r\n".join(head).encode() + request.read())
            until(lambda: gate.passes, PATIENCE)
        until(lambda: callers[0].has_left, PATIENCE)
        gate.opened.set()
        until(lambda: f'route="{route}",status="408"' in site.get("/metrics").text, PATIENCE)
    assert len(gate.passes) == 1  # of a dozen


@pytest.fixture
def models(fair_model, tmp_path):
    """The cache, over two runs' files."""
    services = Services(Settings(home=tmp_path))
    for run in "ab":
        for name, content in fair_model.to_files(include_data=True).items():
            services.files.write(f"runs/{run}/model/{name}", content)
    return Models(SimpleNamespace(model_path=lambda run: f"runs/{run}/model"), services.files)


def test_four_requests_for_one_threshold_compute_it_once_and_hold_up_no_other(models, monkeypatch):
    gate, with_threshold = Gate(), TableModel.with_threshold

    def slowly(model, threshold):
        if threshold == 0.7:
            gate.wait()
        return with_threshold(model, threshold)

    monkeypatch.setattr(TableModel, "with_threshold", slowly)
    with ThreadPoolExecutor(5) as pool:
        try:
            asked = [pool.submit(models.get, "a", (text,)) for text in ("0.7", "0.7", "0.70", ".7")]
            until(lambda: gate.passes and all(answer.running() for answer in asked), PATIENCE)
            assert pool.submit(models.get, "a", ("0.6",)).result(PATIENCE).summary.thresholds == {"approved": 0.6}
        finally:
            gate.opened.set()
    assert len(gate.passes) == len({id(answer.result()) for answer in asked}) == 1


def test_a_model_is_loaded_once_and_its_load_holds_up_no_other(models, monkeypatch):
    gate, read = Gate(), models._files.read

    def slowly(path):
        if path == "runs/a/model/weights.safetensors":
            gate.wait()
        return read(path)

    monkeypatch.setattr(models._files, "read", slowly)
    with ThreadPoolExecutor(4) as pool:
        try:
            asked = [pool.submit(models.get, "a") for _ in range(3)]
            until(lambda: gate.passes, PATIENCE)
            assert pool.submit(models.get, "b").result(PATIENCE).summary
        finally:
            gate.opened.set()
    assert len(gate.passes) == len({id(answer.result()) for answer in asked}) == 1
    models.forget("a")
    assert models.list_cached_runs() == {"b"}
