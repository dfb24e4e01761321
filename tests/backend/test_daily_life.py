"""The store and the broker when things happen at once, go missing, or are set up oddly."""

import contextlib
import gc
import json
import sqlite3
import threading
import time
from unittest import mock

import httpx
import pytest
from fastapi.testclient import TestClient
from kombu.transport.sqlalchemy import Channel

from gmooar import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.schema.run import RunSpec
from gmooar.schema.sweep import Sweep
from gmooar.tabular.preprocessing import design
from gmooar_backend.app import create_app
from gmooar_backend.queue import create_celery_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from gmooar_backend.store import leases, publishing
from gmooar_backend.store.database import NotFoundError
from gmooar_backend.store.files import Files
from tests.support import spellings, tables
from tests.support.commands import gmooar_command
from tests.support.server import QUICK


@pytest.fixture
def services(tmp_path):
    services = Services(Settings(home=tmp_path / "odd::home [1]"))
    yield services
    services.database.engine.dispose()


@pytest.fixture
def api(services):
    return TestClient(create_app(services), "http://127.0.0.1/api/v1")


@pytest.fixture
def dataset(services, loans):
    return services.datasets.create("loans", tables.csv(loans), ReadOptions())


def published(services, model):
    files = model.to_files(include_data=True)
    return publishing.publish(services.database, services.files, files, None, [], services.networks.check_files)


def before_first(owner, name, happening):
    """Lets something happen just before the first call of a method."""
    method, pending = getattr(owner, name), [happening]
    return mock.patch.object(owner, name, lambda *given: (pending and pending.pop()(), method(*given))[1])


@pytest.mark.parametrize("moment", ["read", "write"])
def test_a_dataset_that_is_deleted_while_it_is_read_again_leaves_nothing(services, dataset, moment):
    folder = services.settings.home / "files" / "datasets"
    assert len(list(folder.rglob("*"))) == 3
    deleting = before_first(services.files, moment, lambda: services.datasets.delete(dataset.id))
    with deleting, pytest.raises(NotFoundError):
        services.datasets.reread(dataset.id, ReadOptions())
    assert list(folder.iterdir()) == []


def test_a_check_follows_a_dataset_that_is_read_again_meanwhile(services, dataset):
    again = ReadOptions(kinds={"age": "category"})
    with before_first(services.files, "read", lambda: services.datasets.reread(dataset.id, again)):
        assert services.datasets.table(dataset.id).columns["age"].kind == "category"


@pytest.mark.parametrize(("verb", "route"), [("POST", "predict"), ("GET", "summary"), ("GET", "model")])
def test_a_run_that_is_deleted_during_a_question_is_not_found(services, api, fair_model, verb, route):
    run_id = published(services, fair_model)
    with before_first(services.files, "read", lambda: services.runs.delete(run_id)):
        assert api.request(verb, f"/runs/{run_id}/{route}", json={"preference": [1, 1]}).status_code == 404


def test_lost_files_are_named_and_the_rest_is_backed_up(services, api, dataset, fair_model, tmp_path, monkeypatch):
    whole, *damaged = (published(services, fair_model) for _ in range(3))
    names = zip(damaged, ("model.json", "weights.safetensors"), strict=True)
    lost = [*(f"runs/{run_id}/published/model/{name}" for run_id, name in names), f"datasets/{dataset.id}/original"]
    for path in lost:
        services.files.remove(path)
    refused = api.post(f"/runs/{damaged[1]}/evaluate", json={"preference": [1, 1]})
    assert (refused.status_code, "a file is lost" in refused.text) == (503, True)

    for verb, home in (("backup", services.settings.home), ("restore", tmp_path / "new")):
        monkeypatch.setenv("GMOOAR_HOME", str(home))
        result = gmooar_command(verb, tmp_path / "all.zip")
        assert (result.exit_code, [result.stderr.count(path) for path in lost]) == (0, [1, 1, 1])
    restored = Services(Settings(home=tmp_path / "new"))
    assert sorted(restored.files.list_files("")) == sorted(services.files.list_files(""))
    assert restored.models.get(whole).evaluate([1, 2]) == fair_model.evaluate([1, 2])


def test_the_sqlite_broker_keeps_one_waiting_message_a_run_and_shrinks(services):
    first, second = (services.submit(RunSpec(**QUICK)).id for _ in range(2))
    services.queue.send(first, "cpu")
    file = services.settings.home / "broker.db"
    with contextlib.closing(sqlite3.connect(file)) as broker:
        used = "INSERT INTO kombu_message (visible, payload, version, queue_id) VALUES (0, ?, 2, 1)"
        broker.executemany(used, [["x" * 1000]] * 10_000)
        broker.commit()
        services.queue.prune()
        left = [json.loads(payload) for (payload,) in broker.execute("SELECT payload FROM kombu_message ORDER BY id")]
    assert [message["headers"]["argsrepr"] for message in left] == [repr([first]), repr([second])]
    assert file.stat().st_size < 100_000


def test_a_server_that_slept_gives_its_workers_a_lease_to_wake_in(services, monkeypatch):
    run_id = services.submit(RunSpec(**QUICK)).id
    leases.claim(services.database, run_id, "a", -1)
    clock = [time.time()]
    monkeypatch.setattr("gmooar_backend.services.time.time", lambda: clock[0])

    def status_after_waiting(seconds):
        stop = mock.Mock(threading.Event)
        stop.wait.side_effect = lambda _: clock.__setitem__(0, clock[0] + seconds) or stop.wait.call_count > 1
        services.reap_until(stop)
        return services.runs.get(run_id).status

    assert [status_after_waiting(3600), status_after_waiting(1)] == ["running", "queued"]


def test_another_applications_celery_settings_are_not_ours(services, monkeypatch):
    for name in ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND"):
        monkeypatch.setenv(f"CELERY_{name}", "memory://")
    conf = create_celery_app(url := services.settings.broker_url).conf
    assert (conf.broker_read_url, conf.broker_write_url, conf.result_backend) == (url, url, None)


def test_a_mistyped_bucket_is_not_created(s3):
    with pytest.raises(OSError, match="bucket does not exist"):
        Files("s3://mistyped/gmooar").write("runs/a/b", b"")
    assert httpx.head(f"{s3.environment['AWS_ENDPOINT_URL']}/mistyped", trust_env=False).status_code == 404


def test_a_sweep_lays_each_problem_over_its_table_once(services, dataset):
    values = {"training.learning_rate": [0.001 * k for k in range(1, 21)], "problem.split.seed": [0, 1]}
    sweep = Sweep(spec={"problem": tables.problem(dataset=dataset.id)}, values=values)
    with mock.patch.object(design, "build_design", wraps=design.build_design) as designing:
        runs = services.submit_sweep(sweep).runs
    assert (designing.call_count, len({run.spec.model_dump_json() for run in runs})) == (2, 40)


def test_a_step_too_large_for_memory_is_warned_of_or_refused(services, monkeypatch):
    large = RunSpec(problem={"kind": "adult", "protocol": "paper"}, solutions=200, training={"batch_size": 65_536})
    monkeypatch.setattr("gmooar_backend.services.machine_bytes", lambda: 4e9)
    with pytest.raises(InputError, match=r"at least 4.4 GB .* has 4.0 GB: lower `batch_size` or `solutions`"):
        services.submit(large)
    warnings = services.submit(large.model_copy(update={"device": "cuda"})).warnings
    (warning,) = set(warnings) - set(large.problem.warnings(None))
    assert "at least 4.4 GB" in warning
    assert services.check(RunSpec(problem={"kind": "adult"}, solutions=200)).warnings == []


def test_asking_after_the_broker_leaves_no_connection_for_the_garbage_collector(services):
    """With fifteen of them left, the next health check would wait for half a minute."""
    engine, _ = Channel._engines[services.settings.broker_url.removeprefix("sqla+")]
    gc.disable()
    try:
        assert services.queue.declare() and services.queue.send("any", "cpu")
        assert engine.pool.checkedout() == 0
    finally:
        gc.enable()


def test_an_upload_is_asked_for_its_sheet_and_a_stored_one_is_not(api, services):
    book = spellings.workbook(tables.loans(90), later=tables.loans(60, seed=3))
    files = {"file": ("years.xlsx", book)}
    (fault,) = api.post("/datasets", files=files).json()["detail"]
    assert (fault["loc"], fault["type"], fault["choices"]) == (["body", "sheet"], "several_sheets", ["later", "data"])
    assert api.post("/datasets", files=files, data={"options": '{"sheet": "later"}'}).json()["rows"] == 60

    with spellings.reading_the_last_sheet():
        stored = api.post("/datasets", files=files).json()["id"]
    assert len(services.datasets.verbatim(stored).frame) == 90
