"""One fault a test, on PostgreSQL, Redis and S3, with the API and the workers in homes of their own."""

import contextlib
import os
import signal
import time

import pytest
import redis as redis_client

from gmooar_backend.queue import Queue
from gmooar_backend.store.files import Files
from tests.support.programs import Redis
from tests.support.resuming import LONG, assert_ends_unbroken
from tests.support.server import ENDLESS, QUICK, Server, Worker, alive, trainers_under, until

PACE = {"lease_seconds": 4, "checkpoint_seconds": 0.3}


@pytest.fixture(scope="module")
def redis():
    with Redis() as redis:
        yield redis


@pytest.fixture(scope="module")
def settings(postgres, redis, s3):
    return PACE | {"database_url": postgres.new_database(), "broker_url": redis.url, "storage_url": s3.new_bucket()}


@pytest.fixture(scope="module")
def api(settings, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("api"), "--workers", "0", **settings) as api:
        yield api


@contextlib.contextmanager
def workers(api, settings, home):
    """Whatever a test did to its workers, none of their processes outlives it."""
    processes = []

    def start(**changed):
        worker = stack.enter_context(Worker(home / "unused", **settings | changed))
        until(lambda: worker.name in [connected.name for connected in api.client.health().workers])
        processes.extend(worker.family())
        return worker

    with contextlib.ExitStack() as stack:
        yield start
    until(lambda: not alive(processes))


@pytest.fixture
def new_worker(api, settings, tmp_path):
    with workers(api, settings, tmp_path) as start:
        yield start


@pytest.mark.long
def test_a_killed_worker(api, new_worker):
    worker, run = new_worker(), api.checkpointed(LONG)
    family = worker.family()
    worker.process.kill()
    until(lambda: not alive(family))
    second = new_worker()
    assert assert_ends_unbroken(api.client, run.id).worker == second.name


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP], ids=lambda number: number.name)
@pytest.mark.long
def test_a_worker_that_shuts_down_loses_no_step(api, new_worker, number):
    worker, run = new_worker(checkpoint_seconds=1000), api.started(LONG)
    os.killpg(worker.process.pid, number)
    assert worker.process.wait(60) in (0, 1)
    stopped = api.client.snapshots(run.id).items[-1].step
    assert api.client.run(run.id).status == "queued"
    new_worker()
    assert assert_ends_unbroken(api.client, run.id).resumed_from_step >= stopped


@pytest.mark.long
def test_all_of_serve_killed(tmp_path):
    with Server(tmp_path, **PACE) as server:
        run = server.checkpointed(LONG)
        processes = server.descendants()
        server.process.kill()
        until(lambda: not alive(processes))
    with Server(tmp_path) as server:
        assert_ends_unbroken(server.client, run.id)
        assert "stopped answering" in server.client.log(run.id)


@pytest.mark.long
def test_a_frozen_worker_that_wakes_cannot_write(api, new_worker):
    frozen, run = new_worker(), api.checkpointed(LONG)
    (training,) = trainers_under(frozen.process)
    frozen.process.send_signal(signal.SIGSTOP)
    second = new_worker()
    until(lambda: api.client.run(run.id).resumed_from_step)
    step = api.client.run(run.id).resumed_from_step
    frozen.process.send_signal(signal.SIGCONT)
    until(lambda: not alive([training]))
    assert assert_ends_unbroken(api.client, run.id).worker == second.name
    assert {s.attempt for s in api.client.snapshots(run.id).items if s.step > step} == {2}
    until(lambda: all("/attempt-2/model/" in path for path in api.files(f"runs/{run.id}")))


@pytest.mark.long
def test_a_worker_that_sleeps_five_times_past_its_lease_goes_on(api, new_worker):
    worker, run = (
        new_worker(lease_seconds=1, checkpoint_seconds=1000),
        api.started(LONG | {"training": {"steps": 3000}}),
    )
    family = worker.family()
    for _ in range(5):
        for process in family:
            process.suspend()
        until(lambda: api.client.run(run.id).status != "running")
        for process in family:
            process.resume()
        until(lambda: api.client.run(run.id).status != "queued")
    assert assert_ends_unbroken(api.client, run.id, resumed=False).attempt == 1
    assert api.client.log(run.id).count("stopped answering") >= 5


@pytest.mark.long
def test_redis_flushed_restarted_and_down_at_submit(api, new_worker, redis):
    flushed = api.client.submit(QUICK)
    with redis_client.from_url(redis.url) as connection:
        assert connection.llen("cpu") > 0
        connection.flushall()
    new_worker()
    assert flushed.wait(120).status == "succeeded"

    running = api.started(LONG)
    redis.stop()
    try:
        assert api.client.health().broker == "down"
        unannounced = api.client.submit(QUICK)
    finally:
        redis.start()
    assert assert_ends_unbroken(api.client, running.id, resumed=False).attempt == 1
    assert unannounced.wait(120).status == "succeeded"


@pytest.mark.parametrize("spec", [QUICK, ENDLESS], ids=["the model", "checkpoints"])
@pytest.mark.long
def test_a_store_that_refuses_writes(tmp_path, spec):
    (tmp_path / "files").write_text("a file, where a folder should be")
    with Server(tmp_path, **PACE) as server:
        failed = server.client.submit(spec).wait(120)
        assert (failed.status, "file store failed" in failed.error) == ("failed", True)
        assert server.http.post("/datasets", files={"file": ("a.csv", b"a,b\n1,2\n3,4\n")}).status_code == 503
        (tmp_path / "files").unlink()
        server.client.resume(failed.id)
        assert until(lambda: server.files(f"runs/{failed.id}/attempt-2"))


@pytest.mark.long
def test_a_run_that_dies_every_time(api, new_worker):
    worker, run = new_worker(checkpoint_seconds=1000), api.client.submit(ENDLESS)
    for attempt in (1, 2, 3):
        until(lambda: api.client.run(run.id).attempt == attempt and trainers_under(worker.process))[0].kill()  # noqa: B023
    failed = run.wait(120)
    assert (failed.status, failed.attempt) == ("failed", 3)
    assert "exit code -9" in failed.error and "tried 3 times" in failed.error


class TestFaultsThatAWorkerOutlives:
    @pytest.fixture(scope="class")
    @staticmethod
    def worker(api, settings, tmp_path_factory):
        with workers(api, settings, tmp_path_factory.mktemp("worker")) as start:
            yield start()

    def test_a_killed_training_process(self, api, worker):
        run = api.checkpointed(LONG)
        trainers_under(worker.process)[0].kill()
        assert assert_ends_unbroken(api.client, run.id).attempt == 2
        until(lambda: all("/attempt-2/model/" in path for path in api.files(f"runs/{run.id}")))

    @pytest.mark.long
    def test_a_killed_api(self, api, worker, settings, tmp_path):
        with Server(tmp_path, "--workers", "0", **settings) as second:
            run = second.started(LONG)
            second.process.kill()
        assert assert_ends_unbroken(api.client, run.id, resumed=False).attempt == 1

    @pytest.mark.long
    def test_a_half_written_checkpoint(self, api, worker, settings):
        files = Files(settings["storage_url"])
        for pointed_to in (False, True):
            run = api.checkpointed(LONG)
            api.client.cancel(run.id)
            api.client.submit(QUICK).wait(120)  # so the worker has let go of it
            (path,) = api.files(f"runs/{run.id}")
            whole = files.read(path)
            files.write(path if pointed_to else path.replace("checkpoint-", "checkpoint-9"), whole[: len(whole) // 2])
            api.client.resume(run.id)
            assert_ends_unbroken(api.client, run.id, resumed=not pointed_to)
            assert ("not whole" in api.client.log(run.id)) == pointed_to

    @pytest.mark.long
    def test_a_duplicate_message(self, api, worker, new_worker, redis):
        new_worker()
        run = api.client.submit(QUICK)
        assert all(Queue(redis.url).send(run.id, "cpu") for _ in range(4))
        run.wait(120)
        assert Queue(redis.url).send(run.id, "cpu")
        api.client.submit(QUICK).wait(120)
        assert (api.client.run(run.id).attempt, api.client.log(run.id).count("Finished")) == (1, 1)

    @pytest.mark.long
    def test_postgresql_down_for_longer_than_a_lease(self, api, worker, postgres):
        run = api.started(LONG)
        postgres.stop()
        try:
            assert [api.http.get(path).status_code for path in ("/health", f"/runs/{run.id}")] == [503, 503]
            time.sleep(PACE["lease_seconds"] + 1)
        finally:
            postgres.start()
        assert assert_ends_unbroken(api.client, run.id, resumed=False).attempt == 1
