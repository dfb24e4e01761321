"""Who owns a run, on both databases."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import update

from gmooar import InputError
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar.schema.service import Worker
from gmooar_backend.queue import create_celery_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from gmooar_backend.store import leases, workers
from gmooar_backend.store.leases import LeaseLostError
from gmooar_backend.store.reaper import reap
from gmooar_backend.store.tables import Base, RunRow
from tests.support.server import QUICK, environment_with

EXPIRED, LONG = -1, 1000


@pytest.fixture(params=["sqlite", "postgresql"])
def services(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else ""
    services = Services(Settings(home=tmp_path / "a home::100% odd? [#1]", database_url=url))
    yield services
    services.database.engine.dispose()


@pytest.fixture
def run_id(services):
    return services.submit(RunSpec(**QUICK)).id


def snapshot(seq):
    points = [[0.0, 1.0], [1.0, 0.0]]
    return Snapshot(
        seq=seq, step=seq, progress=0.5, vectors=points, objectives=points, plotted=points, hypervolume=3, spread=0
    )


def test_the_migrations_match_the_models(services):
    with services.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_of_many_workers_one_claims_a_run(services, run_id):
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda name: leases.claim(services.database, run_id, str(name), LONG), range(16)))
    assert [claim.attempt for claim in claims if claim] == [1]


def test_a_live_lease_is_left_alone(services, run_id):
    leases.claim(services.database, run_id, "a", LONG).renew()
    assert reap(services.database) == []
    assert services.runs.get(run_id).status == "running"


def test_a_worker_that_was_given_up_on_cannot_write(services, run_id):
    stale = leases.claim(services.database, run_id, "a", EXPIRED)
    stale.add([snapshot(0), snapshot(1)])
    assert reap(services.database) == [(run_id, "cpu")]
    leases.claim(services.database, run_id, "b", LONG).add([snapshot(0)])
    for write in (stale.renew, stale.release, lambda: stale.add([snapshot(2)]), lambda: stale.fail("late")):
        with pytest.raises(LeaseLostError):
            write()
    page = services.runs.snapshots(run_id, -1, 500, 0)
    assert (page.attempt, [(item.seq, item.attempt) for item in page.items]) == (2, [(0, 2)])
    assert services.runs.get(run_id).status == "running"


def test_a_run_fails_at_its_third_death_and_a_clean_shutdown_is_none(services, run_id):
    for expected in ("queued", "queued", "failed"):
        leases.claim(services.database, run_id, "a", LONG).release()
        leases.claim(services.database, run_id, "a", EXPIRED)
        reap(services.database)
        assert services.runs.get(run_id).status == expected
    assert services.runs.get(run_id).error == "Worker a stopped answering. It was tried 3 times."


def test_an_attempt_that_left_a_later_checkpoint_is_no_try(services, run_id):
    def status_after_dying(step=None):
        lease = leases.claim(services.database, run_id, "a", LONG)
        if step:
            lease.point_to_checkpoint(f"attempt-{lease.attempt}/checkpoint-{step}-0.safetensors", 0)
        lease.report_death("It died.")
        return services.runs.get(run_id).status

    steps = (None, None, 10, 20, 30, 40, 40, None, None)
    assert [status_after_dying(step) for step in steps] == ["queued"] * 8 + ["failed"]


def test_a_worker_takes_its_run_back_only_if_nobody_else_has_it(services, run_id):
    lease = leases.claim(services.database, run_id, "a", EXPIRED)
    for _ in range(5):
        reap(services.database)
        assert (services.runs.get(run_id).status, lease.retake()) == ("queued", True)
    reap(services.database)
    other = leases.claim(services.database, run_id, "b", EXPIRED)
    reap(services.database)
    assert not lease.retake()
    services.runs.cancel(run_id)
    assert not other.retake()


def test_a_message_is_sent_again_only_after_a_pause(services, run_id):
    leases.claim(services.database, run_id, "a", LONG).release()
    assert [reap(services.database) for _ in range(2)] == [[(run_id, "cpu")], []]


def test_cancel_ends_a_queued_run_and_a_running_one(services, run_id):
    lease = leases.claim(services.database, services.submit(RunSpec(**QUICK)).id, "a", LONG)
    assert [services.runs.cancel(one).status for one in (run_id, lease.run_id)] == ["cancelled"] * 2
    assert leases.claim(services.database, run_id, "b", LONG) is None
    with pytest.raises(LeaseLostError):
        lease.renew()


def test_a_waiting_run_says_why(services, run_id):
    assert "No worker is connected" in services.runs.get(run_id).waiting


def test_no_lease_ends_while_the_reaper_is_patient(services, run_id):
    leases.claim(services.database, run_id, "a", EXPIRED)
    reap(services.database, expire=False)
    assert services.runs.get(run_id).status == "running"


def test_a_claim_drops_the_snapshots_past_the_checkpoint_and_a_repeated_write_adds_none(services, run_id):
    lease = leases.claim(services.database, run_id, "a", LONG)
    for _ in range(2):
        lease.add([snapshot(seq) for seq in range(4)])
    lease.point_to_checkpoint("there", 2)
    lease.report_death("It died.")
    assert leases.claim(services.database, run_id, "b", LONG).checkpoint_path == "there"
    assert [item.seq for item in services.runs.snapshots(run_id, -1, 500, 0).items] == [0, 1]


def test_runs_go_to_the_queue_of_their_device_and_auto_follows_the_workers(services):
    def queues():
        with services.database.write() as session:
            session.execute(update(RunRow).values(sent_at=0))
        return {ids[message.run_id]: message.queue for message in reap(services.database)}

    def in_broker():
        with create_celery_app(services.settings.broker_url).connection_for_read() as connection:
            return [connection.default_channel.queue_declare(name).message_count for name in ("cpu", "gpu")]

    gpu = Worker(name="g", device="cuda:0", hardware="a GPU", run=None)
    workers.announce(services.database, Worker(name="c", device="cpu", hardware="CPU", run=None), LONG)
    workers.announce(services.database, gpu, LONG)
    ids = {services.submit(RunSpec(**QUICK, device=device)).id: device for device in ("auto", "cpu", "cuda")}
    assert in_broker() == [1, 2]
    assert queues() == {"auto": "gpu", "cpu": "cpu", "cuda": "gpu"}
    workers.announce(services.database, gpu, EXPIRED)
    assert queues() == {"auto": "cpu", "cpu": "cpu"}


def test_a_newer_database_is_refused_untouched(services, run_id):
    with services.database.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="newer than this gmooar"):
        Services(services.settings)
    with services.database.engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == "9999"
    assert services.runs.get(run_id).status == "queued"


def test_servers_that_start_together_migrate_once(postgres, tmp_path):
    settings = {"home": tmp_path, "database_url": postgres.new_database()}
    command = [sys.executable, "-m", "gmooar_cli", "migrate"]
    started = [subprocess.Popen(command, env=environment_with(settings)) for _ in range(3)]
    assert [process.wait(120) for process in started] == [0, 0, 0]


def test_a_cancelled_attempt_may_leave_a_checkpoint_until_the_run_is_resumed(services, run_id):
    lease = leases.claim(services.database, run_id, "a", LONG)
    lease.add([snapshot(0)])
    assert lease.get_parting_seconds() == 0
    services.runs.cancel(run_id)
    lease.record_parting_checkpoint([snapshot(1), snapshot(2)], "attempt-1/checkpoint-17-2.safetensors", 2)
    assert (lease.get_parting_seconds(), services.runs.resume(run_id).checkpoint_step) == (0, 17)
    with pytest.raises(LeaseLostError):
        lease.record_parting_checkpoint([], "attempt-1/checkpoint-18-2.safetensors", 2)
    leases.claim(services.database, run_id, "b", LONG)
    assert services.runs.get(run_id).resumed_from_step == 17
    assert [item.seq for item in services.runs.snapshots(run_id, -1, 500, 0).items] == [0, 1]

    services.runs.cancel(run_id)
    with pytest.raises(LeaseLostError):
        lease.record_parting_checkpoint([], "attempt-1/checkpoint-18-2.safetensors", 2)


def test_the_order_by_name_ignores_case_and_accents_and_counts_numbers(services):
    names = ["apple", "Banana", "cherry 2", "Cherry 10", "Éclair", "fig"]
    for name in sorted(names):
        services.submit(RunSpec(**QUICK, name=name))
    pages = [services.runs.list_page(None, None, "name", 4, offset) for offset in (0, 4)]
    assert [run.name for page in pages for run in page.items] == names


def test_a_search_ignores_spaces_case_and_accents_in_any_script(services):
    names = ["Crédit  ZÜRICH", "Straße in Łódź", "ΚΌΣΜΟΣ 100%", "credit_1"]
    for name in names:
        services.submit(RunSpec(**QUICK, name=name))

    def found(search, offset=0):
        page = services.runs.list_page(None, search, "oldest", 1, offset)
        return [run.name for run in page.items], page.total

    for search, name in zip((" credit zu\u0308rich ", "STRASSE in lodz", "κοσμος", "T_"), names, strict=True):
        assert found(search) == ([name], 1)
    assert (found("crÉdit", 1), found("%"), found("  ")[1]) == (([names[3]], 2), ([names[2]], 1), 4)
